"""Samples the CPU time and resident memory of the processes in a benchmark."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from pubsub_loadgen.broker.errors import RunFailed, require
from pubsub_schemas.limits import MIB

if TYPE_CHECKING:
    import psutil

GENERATOR = "load generator"


class Usage(NamedTuple):
    process: str
    cpu_percent: float  # Of one core.
    resident_mib: float


class Reading(NamedTuple):
    time_s: float
    cpu_s: dict[str, float]
    resident_bytes: dict[str, int]

    def since(self, earlier: Reading) -> list[Usage]:
        seconds = self.time_s - earlier.time_s
        return [
            Usage(name, 100 * (cpu_s - earlier.cpu_s[name]) / seconds, self.resident_mib(name))
            for name, cpu_s in self.cpu_s.items()
        ]

    def cpu_s_since(self, earlier: Reading) -> dict[str, float]:
        """The CPU time of each server process. The load generator is left out."""
        servers = (name for name in self.cpu_s if name != GENERATOR)
        return {name: self.cpu_s[name] - earlier.cpu_s[name] for name in servers}

    def resident_mib(self, name: str) -> float:
        return self.resident_bytes[name] / MIB


class Meter:
    """Reads the usage of the named processes, and of the load generator itself."""

    def __init__(self, pids: Mapping[str, int]) -> None:
        require("psutil")
        self._pids = {**pids, GENERATOR: os.getpid()}

    def read(self) -> Reading:
        import psutil

        reading = Reading(time.perf_counter(), {}, {})
        for name, pid in self._pids.items():
            try:
                process = psutil.Process(pid)
                cpu_s, memory = _cpu_s(process), process.memory_info()
            except (psutil.NoSuchProcess, OSError):
                raise RunFailed(f"{name} ended during the run", "see if memory ran out") from None
            reading.cpu_s[name] = cpu_s
            reading.resident_bytes[name] = memory.rss
        return reading


def _cpu_s(process: psutil.Process) -> float:
    """The CPU time of all the threads of a process, in user and kernel mode."""
    if sys.platform != "linux":
        return float(sum(process.cpu_times()[:2]))
    # psutil counts in ticks of 10 ms, and the process's CPU clock in nanoseconds. Python lacks
    # clock_getcpuclockid(3), so this computes the clock's id as that function does.
    return time.clock_gettime(~process.pid << 3 | 2)


class Peak(NamedTuple):
    resident_mib: float
    cpu_s: float


class TreeMeter:
    """Keeps the peak memory and the CPU time of some proxies, and of the matchers that they start.

    It finds the matchers anew for each sample, since one that dies or stalls is replaced.
    """

    def __init__(self, proxy_pids: Sequence[int]) -> None:
        require("psutil")
        import psutil

        self._proxies = [psutil.Process(pid) for pid in proxy_pids]
        self._matchers: set[psutil.Process] = set()
        self._peak_bytes = {"proxy": 0, "matcher": 0}
        self._cpu_s: dict[str, dict[int, float]] = {"proxy": {}, "matcher": {}}  # By pid.
        self._cpu_before_s = {"proxy": 0.0, "matcher": 0.0}

    def start(self) -> None:
        """Counts CPU time from now on."""
        self.sample()
        self._cpu_before_s = {kind: sum(each.values()) for kind, each in self._cpu_s.items()}

    def sample(self) -> int:
        """Returns the resident bytes of all the processes together."""
        import psutil

        for proxy in self._proxies:
            with suppress(psutil.NoSuchProcess):
                self._matchers.update(proxy.children())
        total_bytes = 0
        for kind, processes in ("proxy", self._proxies), ("matcher", self._matchers):
            resident_bytes = 0
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    self._cpu_s[kind][process.pid] = sum(process.cpu_times()[:2])
                    resident_bytes += process.memory_info().rss
            self._peak_bytes[kind] = max(self._peak_bytes[kind], resident_bytes)
            total_bytes += resident_bytes
        return total_bytes

    def peaks(self) -> dict[str, Peak]:
        self.sample()
        return {
            kind: Peak(peak / MIB, sum(self._cpu_s[kind].values()) - self._cpu_before_s[kind])
            for kind, peak in self._peak_bytes.items()
        }

    def kill(self) -> None:
        import psutil

        self.sample()
        for process in *self._proxies, *self._matchers:
            with suppress(psutil.NoSuchProcess):
                process.kill()
