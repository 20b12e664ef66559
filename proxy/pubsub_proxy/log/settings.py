"""The settings that say where the log is, and how to reach it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pubsub_schemas.limits import setting


def _secret_setting(meaning: str) -> Any:
    """A setting that can hold a secret, and so stays out of `repr`."""
    return field(default=None, repr=False, metadata=setting(None, meaning).metadata)


@dataclass(frozen=True)
class LogSettings:
    log: str | None = _secret_setting("nats:// URLs of a JetStream log, instead of SQLite")
    log_ca: Path | None = setting(None, "PEM file of the CA that NATS's certificates come from")
    log_cert: Path | None = setting(None, "PEM file with a client certificate for NATS and its key")
    log_user: str | None = setting(None, "User name for NATS")
    log_password: str | None = _secret_setting("That user's password")
    log_token: str | None = _secret_setting("Token for NATS, instead of a user")
    log_creds: Path | None = setting(None, "A NATS `.creds` file, instead of a user")
