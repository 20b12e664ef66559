"""Checks what the machine offers a broker: PyPy, a clock, SGX and enclave runtimes."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pubsub_cli.doctor.findings import fault_of
from pubsub_cli.interpreters import PYPY_FIX, find_pypy
from pubsub_cli.output import Finding
from pubsub_cli.settings import Settings
from pubsub_proxy.identity.validity import EARLIEST_PLAUSIBLE_S, format_time
from pubsub_schemas.enclaves import SGX_DEVICES
from pubsub_schemas.errors import InvalidSetting

_RUNTIMES = {"Gramine": "gramine-sgx", "SCONE": "scone"}


def check_machine(settings: Settings, now_s: float) -> Iterator[Finding]:
    yield _pypy(settings)
    if now_s < EARLIEST_PLAUSIBLE_S:
        yield Finding("FAULT", f"The clock says {format_time(now_s)}", "set it, such as by NTP")
    yield from _enclaves(settings)


def _pypy(settings: Settings) -> Finding:
    try:
        found = find_pypy(settings.pypy)
    except InvalidSetting as error:
        return fault_of(error)
    if found is None:
        problem = "There is no usable PyPy, so matchers run several times slower"
        return Finding("note", problem, PYPY_FIX)
    return Finding("ok", f"Matchers run on {found}")


def _enclaves(settings: Settings) -> Iterator[Finding]:
    lack: Literal["note", "FAULT"] = "FAULT" if settings.require_enclave else "note"
    device = next((each for each in SGX_DEVICES if Path(each).exists()), None)
    if device is None:
        fix = "use a processor with SGX turned on, Linux 5.11 or later, and pass the device in"
        yield Finding(lack, f"There is no {SGX_DEVICES[0]}, so no enclave can run here", fix)
    elif not os.access(device, os.R_OK | os.W_OK):
        yield Finding(lack, f"You may not use {device}", "join the group that owns it")
    else:
        yield Finding("ok", f"{device} can be used")
    if found := [name for name, command in _RUNTIMES.items() if shutil.which(command)]:
        yield Finding("ok", f"Enclave runtimes on PATH: {', '.join(found)}")
    else:
        fix = "install Gramine, or use SCONE's images"
        yield Finding("note", "Neither gramine-sgx nor scone is on PATH", fix)
