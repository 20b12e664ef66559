"""The connection to NATS: how it stops, and when it gives a server up."""

import asyncio
import itertools
import time
from contextlib import aclosing, suppress

import uvloop

from pubsub_proxy.log.jetstream.access import read_access
from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.jetstream.stream import NatsStream
from pubsub_proxy.log.settings import LogSettings
from support.nats import Nats
from support.stores import asynchronous


@asynchronous
async def test_connecting_can_be_cancelled_at_every_turn_of_the_loop(tmp_path):
    with Nats(tmp_path) as nats:
        servers = read_access(LogSettings(log=nats.url))
        for turns in itertools.count(1):
            async with aclosing(NatsConnection(servers)) as connection:
                opening = asyncio.create_task(connection.open(deadline_s=0))
                for _ in range(turns):
                    time.sleep(0.002)  # noqa: ASYNC251 - The server answers between turns.
                    await asyncio.sleep(0)
                if not opening.cancel():
                    await opening
                    break
                await asyncio.wait([opening])
                assert opening.cancelled(), f"it went on when cancelled after {turns} turns"
    assert turns > 1


@asynchronous
async def test_a_read_that_outlasts_every_ping_on_a_slow_link_is_not_given_up(tmp_path, caplog):
    bodies = [bytes([n]) * 8192 for n in range(100)]  # They take at least five seconds.

    async def copy(reader, writer, pause_s):
        with suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(8192):
                writer.write(data)
                await asyncio.sleep(pause_s if len(data) == 8192 else 0)
        writer.close()

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", nats.nodes[0].port)
        await asyncio.gather(copy(reader, far_writer, 0), copy(far_reader, writer, 0.05))

    with Nats(tmp_path) as nats:
        async with await asyncio.start_server(relay, "127.0.0.1", 0) as listener:
            url = nats.url_at(listener.sockets[0].getsockname()[1])
            async with aclosing(NatsConnection(read_access(LogSettings(log=url)))) as connection:
                await connection.open(deadline_s=10)
                stream = NatsStream(connection, "S")
                await stream.create({"name": "S", "subjects": ["s"], "allow_direct": True})
                for body in bodies:
                    await stream.add("s", body)
                read = await stream.run(1, len(bodies), 1 << 20)
    # A stalled machine may end the read early, but not at the first second's twenty messages.
    assert (read, len(read) > 25) == (bodies[: len(read)], True)
    assert "lost the connection" not in caplog.text


def test_a_client_whose_socket_closed_under_unsent_bytes_leaves_no_task_behind(tmp_path):
    async def close_with_unsent_bytes(url):
        before = asyncio.all_tasks()
        async with aclosing(NatsConnection(read_access(LogSettings(log=url)))) as connection:
            await connection.open(deadline_s=10)
            await asyncio.sleep(0.01)  # Its subscriptions are flushed.
            client = connection._client
            client._pending, client._pending_data_size = [b"PING\r\n"], 6
            client._transport._io_writer.transport.abort()
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)
        return asyncio.all_tasks() - before

    with Nats(tmp_path) as nats:
        assert not uvloop.run(close_with_unsent_bytes(nats.url))
