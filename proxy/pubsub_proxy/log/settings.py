"""The settings that say where the log is, and how to reach it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class LogSettings:
    log: str | None = setting(None, "nats:// URLs of a JetStream log, instead of SQLite")
    log_ca: Path | None = setting(None, "PEM file of the CA that NATS's certificates come from")
    log_cert: Path | None = setting(None, "PEM file with a client certificate for NATS and its key")
    log_user: str | None = setting(None, "User name for NATS")
    log_password: str | None = setting(None, "That user's password")
    log_token: str | None = setting(None, "Token for NATS, instead of a user")
    log_creds: Path | None = setting(None, "A NATS `.creds` file, instead of a user")
