"""Opens the store that the settings name."""

from __future__ import annotations

from pathlib import Path

from pubsub_proxy.log.high_water_mark import HighWaterMark
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.log.store import Store
from pubsub_schemas.enclaves import under_gramine


async def open_store(
    settings: LogSettings, sqlite_path: Path, log_id: bytes, *, marks_shared_log: bool = False
) -> Store:
    """With `marks_shared_log`, a JetStream log gets a `HighWaterMark` too, beside `sqlite_path`."""
    if settings.log is None:
        return SqliteStore(sqlite_path, under_gramine=under_gramine())
    # Imported here, so that a broker on SQLite does not load nats-py.
    from pubsub_proxy.log import jetstream

    mark_path = sqlite_path.with_name(f".log-{log_id.hex()}-mark")
    mark = HighWaterMark(mark_path) if marks_shared_log else None
    return await jetstream.open_store(settings, log_id, mark)
