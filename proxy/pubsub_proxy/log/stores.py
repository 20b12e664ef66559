"""Opens the store that the settings name."""

from __future__ import annotations

from pathlib import Path

from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import Store


async def open_store(settings: LogSettings, sqlite_path: Path, log_id: bytes) -> Store:
    if settings.log is None:
        return SqliteStore(sqlite_path)
    # Only now, so that a broker on SQLite does not load nats-py.
    from pubsub_proxy.log import jetstream

    return await jetstream.open_store(settings, log_id)
