"""The settings that say where the log is."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class LogSettings:
    log: str | None = setting(None, "nats:// URLs of a JetStream log, instead of SQLite")
