"""The settings of the server's certificate, with those that an enclave restricts."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pubsub_proxy.adapters.selis.settings import SelisSettings
from pubsub_proxy.base.settings import EnclaveSettings, FolderSettings
from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class KeySettings(SelisSettings, EnclaveSettings, FolderSettings):
    server_names: tuple[str, ...] = setting((), "More names and addresses for its certificate")
    server_cert: Path | None = setting(None, "PEM file with your own certificate, chain and key")
