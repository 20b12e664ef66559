"""Baseline servers, which only parse each event, and perhaps sync it before they answer.

They run on the proxy's own network layer and TLS settings, so each is a floor under the proxy's
cost. `serving` starts one as `python -m pubsub_loadgen.broker.bare_app FOLDER KIND`.
"""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple, NoReturn

import orjson
import uvloop

from pubsub_loadgen.broker.connection import HOST, connections
from pubsub_loadgen.broker.deployment import PUBLISHER, client_tls
from pubsub_loadgen.broker.driver import Load, Result, Route, drive
from pubsub_loadgen.broker.mqtt import split_packets
from pubsub_loadgen.broker.server_process import running, temporary_folder
from pubsub_loadgen.broker.usage import Meter
from pubsub_loadgen.workloads import Event
from pubsub_proxy.adapters.mqtt import encoding, packets
from pubsub_proxy.adapters.mqtt.channels import TlsChannel
from pubsub_proxy.base.addresses import Address
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.base.serial_thread import SerialThread
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.net.acceptor import Acceptor, PortContext, new_connection_limits
from pubsub_proxy.net.http.replies import ok
from pubsub_proxy.net.http.request import Request
from pubsub_proxy.net.http.server import HttpServer, listen, tls_context
from pubsub_proxy.net.settings import NetSettings
from pubsub_schemas.limits import MIB

_REPLY = ok({"accepted": 1})
_CONNACK = encoding.connack(packets.V3, packets.Reason.SUCCESS, False, {})
_CONNECT, _PUBACK = packets.Kind.CONNECT.value, packets.Kind.PUBACK.value
_JOURNAL_BYTES = 1 * MIB


class Kind(StrEnum):
    HTTP = "http"
    HTTP_SYNCED = "http-synced"
    MQTT_SYNCED = "mqtt-synced"  # It takes only QoS 1 of MQTT 3.1.1.


class Baseline(NamedTuple):
    port: int
    meter: Meter
    tls: SSLContext


@contextmanager
def serving(kind: Kind) -> Iterator[Baseline]:
    with temporary_folder() as folder:
        command = [sys.executable, "-m", __name__, str(folder.path), kind]
        with running(command, r"Ready on port (\d+)\n", folder) as up:
            yield Baseline(up.port, Meter({"server": up.pid}), client_tls(folder, PUBLISHER))


async def measure(kind: Kind, events: Sequence[Event], load: Load) -> Result:
    """Loads one that speaks HTTP. It parses one JSON value a request, so `load.batch` must be 1."""
    with serving(kind) as server:
        async with connections(load.connections, server.port, server.tls) as opened:
            senders = [connection.publish for connection in opened]
            return await drive(Route(senders, None, [None], server.meter), events, load)


class _Journal:
    """Group commit at its cheapest: one write and one sync, over a file that does not grow."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_DSYNC)
        self._thread = SerialThread("journal")
        self._unwritten: list[bytes] = []
        self._has_work, self._synced = asyncio.Event(), asyncio.Event()

    async def append(self, data: bytes) -> None:
        self._unwritten.append(data)
        self._has_work.set()
        await self._synced.wait()

    async def run(self) -> NoReturn:
        offset = 0
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            data, synced = b"".join(self._unwritten), self._synced
            self._unwritten, self._synced = [], asyncio.Event()
            offset += await self._thread.run(partial(os.pwrite, self._file, data, offset))
            offset %= _JOURNAL_BYTES
            synced.set()


async def _answer_http(journal: _Journal | None, request: Request) -> None:
    request.connection.charge_to(PUBLISHER.org)
    while not request.is_whole:
        await request.wait_for_body()
    orjson.loads(request.body)
    if journal is not None:
        await journal.append(bytes(request.body))
    request.respond(_REPLY)


async def _answer_mqtt(journal: _Journal, channel: TlsChannel) -> None:
    channel.connection.charge_to(PUBLISHER.org)
    channel.connection.waiting_since_s, unread = None, b""
    while data := await channel.receive():
        arrived, unread = split_packets(unread + data)
        answers = []
        for first, body in arrived:
            if first == _CONNECT:
                answers.append(_CONNACK)
                continue
            topic_end = 2 + int.from_bytes(body[:2])
            orjson.loads(body[topic_end + 2 :])
            answers.append(encoding.ack(_PUBACK, int.from_bytes(body[topic_end : topic_end + 2])))
        await journal.append(data)
        channel.send(b"".join(answers))


async def _serve(folder: Folder, kind: Kind) -> None:
    tls, settings = tls_context(folder.ca, folder.server_certificate([HOST])), NetSettings()
    context = PortContext(tls, settings, new_connection_limits(settings), FairScheduler())
    journal = _Journal(folder.path / "journal")

    def converse(channel: TlsChannel) -> None:
        tasks.create_task(_answer_mqtt(journal, channel))

    with listen(Address(HOST, 0)) as listener:
        print(f"Ready on port {listener.getsockname()[1]}", flush=True)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(journal.run())
            if kind is Kind.MQTT_SYNCED:
                channel = partial(TlsChannel, converse, settings.request_timeout_s)
                Acceptor(listener, context, channel).start()
            else:
                answer = partial(_answer_http, journal if kind is Kind.HTTP_SYNCED else None)
                await HttpServer(answer, context).serve_until(asyncio.Event(), listener)


if __name__ == "__main__":
    uvloop.run(_serve(Folder(Path(sys.argv[1])), Kind(sys.argv[2])))
