"""The settings that several layers share: the broker's folder, and the enclave around it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pubsub_schemas.enclaves import NATIVE
from pubsub_schemas.limits import setting


@dataclass(frozen=True)
class FolderSettings:
    dir: Path = setting(Path(".pubsub-sgx"), "Folder of the keys, `config.toml` and the log")
    data_dir: Path | None = setting(None, "Folder of `log.sqlite`, if that is not `dir`")


@dataclass(frozen=True)
class EnclaveSettings:
    runtime: str = setting(NATIVE, "Source of keys and trusted settings: native, scone or gramine")
    require_enclave: bool = setting(False, "Refuse to start outside an SGX enclave")
    matcher_mrenclave: tuple[str, ...] = setting((), "Measurements that matchers must prove")
    accept_tcb: tuple[str, ...] = setting((), "States of an attested platform, besides UpToDate")
    allow_debug: bool = setting(False, "Accept a debug enclave, whose host can read all of it")
    pccs: str | None = setting(
        None, "URL of a PCCS with Intel's collateral, instead of Intel's own"
    )
    pccs_ca: Path | None = setting(None, "PEM file with that PCCS's own certificate, or its CA's")
    collateral: Path | None = setting(None, "JSON file with the collateral, instead of a service")
