"""The same events through NATS JetStream, one message each, with TLS and a sync before each answer.

It gets every advantage that keeps an acknowledged message safe: one replica, no filtering, many
messages in flight, and an ordered consumer, which acknowledges nothing. A single server syncs once
a message, unless messages are sent as an atomic batch, so both ways can be measured.
"""

from __future__ import annotations

import asyncio
import json
import logging
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from pubsub_loadgen.broker.connection import HOST
from pubsub_loadgen.broker.deployment import client_tls
from pubsub_loadgen.broker.driver import Load, Result, Route, drive
from pubsub_loadgen.broker.errors import RunFailed, require
from pubsub_loadgen.broker.server_process import running, temporary_folder
from pubsub_loadgen.broker.tally import Arrival
from pubsub_loadgen.broker.tape import SEQ
from pubsub_loadgen.broker.usage import Meter
from pubsub_loadgen.workloads import Event
from pubsub_proxy.keys.folder import Folder

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

_SUBJECT = "events"
_READY = r"(?s)Listening for client connections on \S+:(\d+).*Server is ready"
_TOOLS = Path(__file__).resolve().parents[3] / ".tools/bin"


def find_server() -> str:
    found = shutil.which("nats-server", path=_TOOLS) or shutil.which("nats-server")
    if found is None:
        fix = "run `python3 scripts/install_tool.py nats-server`, or put one on PATH"
        raise RunFailed("nats-server was not found", fix)
    return found


async def measure(events: Sequence[Event], load: Load, *, atomic: bool) -> Result:
    """One connection publishes, with as many batches in flight as the load has connections."""
    require("nats")
    import nats

    logging.getLogger("asyncio").addFilter(_is_news)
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
            publishers = [await _Publisher(publishing).start() for _ in range(load.connections)]
            senders = [each.send_atomic if atomic else each.send for each in publishers]
            route = Route(senders, inbox.take, [[]], Meter({"server": server.pid}))
            return await drive(route, events, load)


def _is_news(record: logging.LogRecord) -> bool:
    """Each TLS connection of nats-py sets off this harmless warning as it closes."""
    return not record.getMessage().startswith("returning true from eof_received()")


def _configure(folder: Folder) -> Path:
    certificate = str(folder.server_certificate([HOST]))
    settings = {
        "host": HOST,
        "port": -1,  # Any free one.
        "tls": {"cert_file": certificate, "key_file": certificate},
        "jetstream": {"store_dir": str(folder.path), "sync_interval": "always"},
    }
    path = folder.path / "nats.conf"
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False))
    return path


class _Inbox:
    """Holds no more than the driver's backlog."""

    def __init__(self) -> None:
        self._arrivals: list[Arrival] = []
        self._has_some = asyncio.Event()

    async def put(self, message: Msg) -> None:
        self._arrivals.append((orjson.loads(message.data)[SEQ], []))
        self._has_some.set()

    async def take(self) -> list[Arrival]:
        await self._has_some.wait()
        self._has_some.clear()
        taken, self._arrivals = self._arrivals, []
        return taken


class _Publisher:
    """Counts answers a batch at a time, which spares the future that nats-py makes a message."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._reply = client.new_inbox()
        self._unanswered = 0
        self._refusal: bytes | None = None
        self._answered = asyncio.Event()

    async def start(self) -> _Publisher:
        await self._client.subscribe(self._reply, cb=self._on_answer)
        return self

    async def send(self, body: bytes) -> None:
        messages = body.split(b"\n")
        self._unanswered = len(messages)
        for message in messages:
            await self._client.publish(_SUBJECT, message, self._reply)
        await self._await_answers()

    async def send_atomic(self, body: bytes) -> None:
        *messages, last = body.split(b"\n")
        self._unanswered = 1
        headers = {"Nats-Batch-Id": uuid.uuid4().hex[:16]}
        for number, message in enumerate(messages, 1):
            headers["Nats-Batch-Sequence"] = str(number)
            await self._client.publish(_SUBJECT, message, headers=headers)
        headers |= {"Nats-Batch-Sequence": str(len(messages) + 1), "Nats-Batch-Commit": "1"}
        await self._client.publish(_SUBJECT, last, self._reply, headers)
        await self._await_answers()

    async def _await_answers(self) -> None:
        await self._answered.wait()
        self._answered.clear()
        if self._refusal is not None:
            problem = f"JetStream refused a message ({self._refusal.decode()})"
            raise RunFailed(problem, "use the nats-server of scripts/install_tool.py")

    async def _on_answer(self, answer: Msg) -> None:
        self._unanswered -= 1
        if not answer.data or b'"error"' in answer.data:
            self._refusal = answer.data
        if not self._unanswered or self._refusal is not None:
            self._answered.set()
