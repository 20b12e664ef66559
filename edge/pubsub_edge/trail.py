"""The collector's audit trail: the gateway's blocks as they came, each with its time of arrival.

An entry is its format (1 byte), that time in ns (8), the block's length (4), and the sealed block.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np

from pubsub_edge.dataplane.rules import MEMORY_MAX, VERSION
from pubsub_edge.dataplane.sealing import FormatError, read_header
from pubsub_edge.verifier import Fault, Verifier
from pubsub_pipelines import PipelineError

_ENTRY = struct.Struct("<BqI")


@dataclass
class Report:
    faults: list[str] = field(default_factory=list)
    # How often each time occurred. See `Verified`.
    delays_ms: Counter[int] = field(default_factory=Counter)
    gateway_ms: Counter[int] = field(default_factory=Counter)
    waits_ms: Counter[int] = field(default_factory=Counter)


def missed_deadlines(
    delays_ms: Counter[int], waits_ms: Counter[int], deadline_ns: int | None
) -> Iterator[str]:
    if deadline_ns is None:
        return
    for what, times_ms in (
        ("results that missed the deadline", delays_ms),
        ("times that the gateway kept a sensor waiting beyond the deadline", waits_ms),
    ):
        if count := sum(n for time_ms, n in times_ms.items() if time_ms * 10**6 > deadline_ns):
            yield f"{what}: {count:,}"


def median(delays_ms: Counter[int]) -> int:
    weights = list(delays_ms.values())
    return int(np.quantile(list(delays_ms), 0.5, method="inverted_cdf", weights=weights))


def entry(block: bytes, received_ns: int) -> bytes:
    return _ENTRY.pack(VERSION, received_ns, len(block)) + block


def replay_trail(verifier: Verifier, file: IO[bytes]) -> Report:
    report = Report()
    try:
        for received_ns, sealed in _entries(file):
            try:
                verified = verifier.take(verifier.open(sealed), received_ns)
            except Fault as fault:
                report.faults.append(str(fault))
                continue
            report.faults += verified.findings
            report.delays_ms.update(verified.delays_ms)
            report.gateway_ms.update(verified.gateway_ms)
            report.waits_ms.update(verified.waits_ms)
    except FormatError as error:
        raise PipelineError("the trail", str(error), "give the collector's file, whole") from None
    return report


def _entries(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    while header := file.read(_ENTRY.size):
        received_ns, size = read_header(_ENTRY, header, "entry")
        yield received_ns, file.read(min(size, MEMORY_MAX))
