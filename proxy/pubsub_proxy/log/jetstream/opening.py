"""Connects to NATS, finds or makes the log's streams, and checks that they will keep it."""

from __future__ import annotations

import logging
from contextlib import AsyncExitStack

from pubsub_proxy.log.high_water_mark import HighWaterMark
from pubsub_proxy.log.jetstream import durability, layout
from pubsub_proxy.log.jetstream.access import read_access
from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.jetstream.store import JetStreamStore
from pubsub_proxy.log.jetstream.stream import Code, Document, NatsStream, Refused
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.store import Store, retry_at_start
from pubsub_schemas.errors import InvalidSetting

_START_S = 20  # For servers that start along with the proxy.
_REPLICAS = 3

logger = logging.getLogger(__name__)


async def open_store(
    settings: LogSettings, log_id: bytes, mark: HighWaterMark | None = None
) -> Store:
    names = layout.Names(log_id)
    connection = NatsConnection(read_access(settings))
    store = JetStreamStore(connection, names, mark)

    async def start() -> list[str]:
        infos = [await _ensure_stream(connection, config) for config in names.stream_configs()]
        await store.start()
        return await durability.warnings(connection, infos)

    async with AsyncExitStack() as undo:
        undo.push_async_callback(store.aclose)
        await connection.open(_START_S)
        for warning in await retry_at_start(start):
            logger.warning("%s", warning)
        undo.pop_all()
    return store


async def _ensure_stream(connection: NatsConnection, config: Document) -> Document:
    """Creates the stream if it is missing, checks how it is set up, and returns its info."""
    stream = NatsStream(connection, config["name"])
    if not await stream.exists():
        try:
            await stream.create({**config, "num_replicas": _REPLICAS})
        except Refused as refusal:
            if refusal.reason != Code.NOT_CLUSTERED:
                raise
            await stream.create({**config, "num_replicas": 1})
        logger.info("made the NATS stream %s", stream.name)
    info = await stream.info()
    if fault := layout.fault_in(info["config"], config):
        raise InvalidSetting(f"NATS stream {stream.name}", *fault)
    return info
