"""A baseline: the same events through NATS JetStream, with TLS and a sync before each ack.

Each event is one message. JetStream is given every advantage that still keeps an acknowledged
message durable: one replica, no filtering, many messages in flight, and an ordered consumer, which
sends no acks. A single server syncs once for each message unless they come as an atomic batch, so
events are published singly to measure latency, and in atomic batches to measure throughput.
"""

from __future__ import annotations

import asyncio
import json
import logging
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from pubsub_loadgen.broker.connection import HOST
from pubsub_loadgen.broker.deployment import client_tls
from pubsub_loadgen.broker.driver import Route
from pubsub_loadgen.broker.errors import RunFailed, require
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.broker.server_process import find_tool, running, temporary_folder
from pubsub_loadgen.broker.tracker import Arrival
from pubsub_loadgen.broker.usage import Meter
from pubsub_proxy.keys.folder import Folder

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

_SUBJECT = "events"
_READY = r"(?s)Listening for client connections on \S+:(\d+).*Server is ready"


def find_server() -> str:
    found = find_tool("nats-server")
    if found is None:
        fix = "run `python3 scripts/install_tool.py nats-server`, or put one on PATH"
        raise RunFailed("nats-server was not found", fix)
    return found


@asynccontextmanager
async def route(in_flight: int, *, atomic: bool) -> AsyncIterator[Route]:
    """Starts a server, and publishes to it on one connection, with so many batches in flight."""
    require("nats")
    import nats

    logging.getLogger("asyncio").addFilter(_is_worth_logging)
    with (
        temporary_folder() as folder,
        running([find_server(), "--config", _configure(folder)], _READY, folder) as server,
    ):
        url, tls = f"tls://{HOST}:{server.port}", client_tls(folder)
        async with (
            await nats.connect(url, tls=tls, allow_reconnect=False) as publishing,
            await nats.connect(url, tls=tls, allow_reconnect=False) as consuming,
        ):
            jetstream, inbox = consuming.jetstream(), _Inbox()
            await jetstream.add_stream(name=_SUBJECT, subjects=[_SUBJECT], allow_atomic=atomic)
            await jetstream.subscribe(_SUBJECT, cb=inbox.put, ordered_consumer=True)
            publishers = [await _Publisher(publishing).start() for _ in range(in_flight)]
            senders = [each.send_atomic if atomic else each.send_one for each in publishers]
            yield Route(senders, inbox.take, [[]], Meter({"server": server.pid}))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops the harmless warning that each TLS connection of nats-py logs as it closes."""
    return not record.getMessage().startswith("returning true from eof_received()")


def _configure(folder: Folder) -> Path:
    certificate = str(folder.server_certificate([HOST]))
    settings = {
        "host": HOST,
        "port": -1,  # NATS picks a free port.
        "tls": {"cert_file": certificate, "key_file": certificate},
        "jetstream": {"store_dir": str(folder.path), "sync_interval": "always"},
    }
    path = folder.path / "nats.conf"
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False))
    return path


class _Inbox:
    """Buffers consumed messages for the driver, whose limit on unsettled requests bounds it."""

    def __init__(self) -> None:
        self._arrivals: list[Arrival] = []
        self._not_empty = asyncio.Event()

    async def put(self, message: Msg) -> None:
        self._arrivals.append((orjson.loads(message.data)[SEQ], []))
        self._not_empty.set()

    async def take(self) -> list[Arrival]:
        await self._not_empty.wait()
        self._not_empty.clear()
        taken, self._arrivals = self._arrivals, []
        return taken


class _Publisher:
    """Publishes one event or one atomic batch at a time, and waits for its ack."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reply = client.new_inbox()
        self._refusal: bytes | None = None
        self._acked = asyncio.Event()

    async def start(self) -> _Publisher:
        await self._client.subscribe(self._reply, cb=self._on_ack)
        return self

    async def send_one(self, body: bytes) -> None:
        await self._client.publish(_SUBJECT, body, self._reply)
        await self._await_ack()

    async def send_atomic(self, body: bytes) -> None:
        *messages, last = body.split(b"\n")
        headers = {"Nats-Batch-Id": uuid.uuid4().hex[:16]}
        for number, message in enumerate(messages, 1):
            headers["Nats-Batch-Sequence"] = str(number)
            await self._client.publish(_SUBJECT, message, headers=headers)
        headers |= {"Nats-Batch-Sequence": str(len(messages) + 1), "Nats-Batch-Commit": "1"}
        await self._client.publish(_SUBJECT, last, self._reply, headers)
        await self._await_ack()

    async def _await_ack(self) -> None:
        await self._acked.wait()
        self._acked.clear()
        if self._refusal is not None:
            problem = f"JetStream refused a message ({self._refusal.decode()})"
            raise RunFailed(problem, "use the nats-server of scripts/install_tool.py")

    async def _on_ack(self, ack: Msg) -> None:
        if not ack.data or b'"error"' in ack.data:
            self._refusal = ack.data
        self._acked.set()
