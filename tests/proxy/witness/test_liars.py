"""What a broken witness can cost a proxy, and a stranger a witness, counted in one process."""

import asyncio
import itertools
import socket
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from unittest.mock import patch

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.service.settings import ServiceSettings
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_proxy.witness import messages
from pubsub_proxy.witness.allowance import HANDSHAKE_BYTES_MAX
from pubsub_proxy.witness.history import History
from pubsub_proxy.witness.ledger import Ledger
from pubsub_proxy.witness.link import Link, NoAnswer
from pubsub_proxy.witness.messages import EMPTY, Head, Voucher, new_epoch, public_key
from pubsub_proxy.witness.server import start_server
from pubsub_proxy.witness.settings import Witness, WitnessSettings
from pubsub_proxy.witness.tracker import WitnessTracker
from support.broker import WAIT_S
from support.clock import following

KEYS = LogKeys.generate()
SIGNER, LIAR = messages.log_signer(KEYS), Ed25519PrivateKey.generate()
FIRST = Voucher.first_of(new_epoch(EMPTY))
INVENTED = Voucher.first_of(new_epoch(Head(10**9, bytes(32))))
PING, MASKED_PING = b"\x89\x00", b"\x89\x80" + bytes(4)


def run(work):
    async def in_time():
        async with asyncio.timeout(WAIT_S):
            return await work

    return asyncio.run(in_time())


def url_of(server):
    return f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@asynccontextmanager
async def honest(folder):
    with closing(Ledger(folder, may_create=True)) as ledger:
        ledger.accept(public_key(SIGNER), FIRST, may_reset=False)
        async with await start_server(ledger, socket.create_server(("127.0.0.1", 0)), 9) as server:
            yield Witness(url_of(server), ledger.key)


@asynccontextmanager
async def liar(lie):
    """It signs whatever the coroutine `lie` returns for the connection."""

    async def converse(connection):
        async for request in connection:
            await connection.send(messages.encode_answer(LIAR, request, await lie(connection)))

    async with serve(converse, "127.0.0.1", 0) as server:
        yield Witness(url_of(server), public_key(LIAR))


class Proxy:
    """A tracker of a log with 20 records, whose first witness repeats what `script` returns.

    `script` gets a true voucher for each record, by its number.
    """

    def __init__(self, script):
        self._script = script
        self.asked = 0

    async def run(self, folder, until_asked=0):
        async with AsyncExitStack() as stack:
            store = await stack.enter_async_context(aclosing(SqliteStore(folder / "log.sqlite")))
            log = Log(store, KEYS)
            writer = LogWriter(log, State(ServiceSettings()), following(lambda: 0))
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            stack.callback(tasks.create_task(writer.run()).cancel)
            true = [FIRST]
            for _ in range(20):
                await writer.append_empty()
                true.append(Voucher(FIRST.epoch, EMPTY, History(log).head).signed(SIGNER))
            self._lies = itertools.cycle(self._script(true))
            servers = liar(self._lie), honest(folder / "a"), honest(folder / "b")
            listed = [await stack.enter_async_context(each) for each in servers]
            entries = tuple({"url": each.url, "key": each.key.hex()} for each in listed)
            tracker = WitnessTracker(WitnessSettings(entries, WAIT_S), log, writer)
            spy = patch.object(tracker, "_read_as_far_as", wraps=tracker._read_as_far_as)
            reads = stack.enter_context(spy)
            stack.callback(tasks.create_task(tracker.run()).cancel)
            await tracker.started.wait()
            self.asked_at_start = self.asked
            while self.asked < until_asked:
                await tracker.require(log.head_number)
                await asyncio.sleep(0.001)
            # The honest witnesses hold record 0, and then 21.
            self.compared = [n for (n,), _ in reads.call_args_list if n not in (0, 21)]
        return self

    async def _lie(self, _):
        self.asked += 1
        return next(self._lies)


def test_a_witness_that_refuses_an_offer_for_no_reason_gets_no_second_in_that_turn(tmp_path):
    assert run(Proxy(lambda true: [true[5]]).run(tmp_path)).asked_at_start <= 3


@pytest.mark.parametrize(
    ("script", "compared"),
    [
        (lambda true: [true[5], true[9]], [5, 9]),
        (lambda true: [true[9], INVENTED, true[5], INVENTED], [9]),
        (lambda true: [true[9], true[9]._replace(previous=true[5].head).signed(SIGNER)], [9]),
        (lambda _: [INVENTED], []),
    ],
)
def test_the_log_is_read_only_for_a_rising_voucher_of_the_majoritys_epoch(
    tmp_path, script, compared
):
    assert run(Proxy(script).run(tmp_path, until_asked=12)).compared == compared


def test_all_offers_of_a_turn_share_one_deadline(tmp_path):
    with patch.object(Link, "ask", autospec=True, side_effect=Link.ask) as ask:
        run(Proxy(lambda true: true[1:]).run(tmp_path))
    asked = [call.args for call in ask.call_args_list]
    deadlines = [deadline for link, deadline, _ in asked if link.witness.key == public_key(LIAR)]
    assert len(deadlines) >= 17
    assert len(set(deadlines[1:17])) == 1


def test_a_proxy_drops_a_witness_that_floods_it_with_pings():
    async def floods(connection):
        connection.transport.write(PING * HANDSHAKE_BYTES_MAX)
        return FIRST

    async def ask():
        async with liar(floods) as witness:
            with closing(Link(witness, public_key(SIGNER))) as link:
                await link.ask(asyncio.get_running_loop().time() + WAIT_S)

    with pytest.raises(NoAnswer, match="ConnectionClosed"):
        run(ask())


def test_a_witness_answers_any_number_of_requests_but_drops_a_flood_of_pings(tmp_path):
    request = messages.encode_request(public_key(SIGNER), FIRST)

    async def ask():
        async with honest(tmp_path) as witness, connect(witness.url, proxy=None) as connection:
            for _ in range(50):
                await connection.send(request)
                await connection.recv()
            connection.transport.write(MASKED_PING * HANDSHAKE_BYTES_MAX)
            with pytest.raises(ConnectionClosed):
                await connection.recv()

    run(ask())
