"""Describes the hardware and the software versions on which a benchmark ran."""

from __future__ import annotations

import os
import platform
import subprocess
from importlib.metadata import version
from pathlib import Path

LOAD_AVERAGE = "Load average before the run"

_VERSION_SCRIPT = """
import platform, sys
print(platform.python_implementation(), ".".join(map(str, sys.implementation.version[:3])))
"""
_VERSION_TIMEOUT_S = 20
_CPU_INFO = Path("/proc/cpuinfo")


def describe(interpreter: str) -> dict[str, str]:
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    matchers = subprocess.check_output(
        [interpreter, "-I", "-S", "-c", _VERSION_SCRIPT], text=True, timeout=_VERSION_TIMEOUT_S
    )
    return {
        "Processor": _processor(),
        "Cores": str(cores),
        "Memory": f"{memory_bytes / 2**30:.0f} GiB",
        "System": f"{platform.system()} {platform.release()} {platform.machine()}",
        "Enclave": "none: every process ran natively",
        LOAD_AVERAGE: f"{os.getloadavg()[0]:.2f}",
        "PubSub-SGX": version("pubsub-sgx"),
        "Matchers": matchers.strip(),
        "Proxy and clients": f"{platform.python_implementation()} {platform.python_version()}",
    }


def _processor() -> str:
    for line in _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else []:
        name, _, value = line.partition(":")
        if name.strip() == "model name":
            return value.strip()
    return platform.processor() or platform.machine()
