"""The settings that say where the log is, and how to reach it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pubsub_schemas.limits import setting


def _about(meaning: str) -> Any:
    """For a setting that can hold a secret, and so stays out of `repr`."""
    return setting(None, meaning).metadata


@dataclass(frozen=True)
class LogSettings:
    log: str | None = field(
        default=None,
        repr=False,
        metadata=_about("nats:// URLs of a JetStream log, instead of SQLite"),
    )
    log_ca: Path | None = setting(None, "PEM file of the CA that NATS's certificates come from")
    log_cert: Path | None = setting(None, "PEM file with a client certificate for NATS and its key")
    log_user: str | None = setting(None, "User name for NATS")
    log_password: str | None = field(
        default=None, repr=False, metadata=_about("That user's password")
    )
    log_token: str | None = field(
        default=None, repr=False, metadata=_about("Token for NATS, instead of a user")
    )
    log_creds: Path | None = setting(None, "A NATS `.creds` file, instead of a user")
