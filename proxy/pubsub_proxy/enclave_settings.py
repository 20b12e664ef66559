"""The settings that matter in an enclave."""

from __future__ import annotations

from dataclasses import dataclass

from pubsub_schemas.enclaves import NATIVE
from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class EnclaveSettings:
    runtime: str = setting(NATIVE, "Source of keys and trusted settings: native, scone or gramine")
    require_enclave: bool = setting(False, "Refuse to start outside an SGX enclave")
