"""Samples the CPU time and resident memory of the processes in a benchmark."""

from __future__ import annotations

import os
from collections.abc import Mapping
from time import perf_counter
from typing import NamedTuple

from pubsub_loadgen.broker.errors import RunFailed, require
from pubsub_schemas.limits import MIB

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

    def resident_mib(self, name: str) -> float:
        return self.resident_bytes[name] / MIB


class Meter:
    """Reads the usage of the named processes, and of the load generator itself."""

    def __init__(self, pids: Mapping[str, int]) -> None:
        require("psutil")
        self._pids = {**pids, GENERATOR: os.getpid()}

    def read(self) -> Reading:
        import psutil

        reading = Reading(perf_counter(), {}, {})
        for name, pid in self._pids.items():
            try:
                process = psutil.Process(pid)
                times, memory = process.cpu_times(), process.memory_info()
            except psutil.NoSuchProcess:
                raise RunFailed(f"{name} ended during the run", "see if memory ran out") from None
            reading.cpu_s[name] = times.user + times.system
            reading.resident_bytes[name] = memory.rss
        return reading
