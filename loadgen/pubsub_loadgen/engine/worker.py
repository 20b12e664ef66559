"""The child process of a matcher benchmark. It acts as either the matcher or the plain scan.

It reads frames of the proxy-to-matcher link on standard input. The first frame chooses the role. A
frame of type `call` invokes a method of that role, whose result is printed as one line of JSON. Any
other frame is handled as an ordinary link message.
"""

from __future__ import annotations

import gc
import json
import resource
import signal
import sys
import time
from pathlib import Path
from typing import Any

from pubsub_loadgen.engine.driver import ENVELOPE, Driver
from pubsub_loadgen.scan import Delivery, PlainScan
from pubsub_matcher.session import Session
from pubsub_schemas import link

_SCANNED_MATCHES_MAX = 500_000


class _Matcher:
    def __init__(self, events: list[bytes], batch_events_max: int, batch_bytes_max: int) -> None:
        self._session = Session()
        self._driver = Driver(
            self._session.handle, time.perf_counter, events, batch_events_max, batch_bytes_max
        )
        self._build_s = 0.0
        self._empty_bytes = _resident_bytes()

    def handle(self, header: dict[str, Any], body: bytes) -> None:
        # Count CPU time, not wall time, because the plain scan is being loaded at the same moment.
        started = time.process_time()
        self._session.handle(header, body)
        self._build_s += time.process_time() - started

    def build_stats(self) -> tuple[str, float, int]:
        """The interpreter's name, the seconds spent loading, and the growth in resident bytes."""
        hello = link.decode_header(self._session.hello()[link.PREFIX.size :])
        return hello["interpreter"], self._build_s, max(0, _resident_bytes() - self._empty_bytes)

    def set_changes(self, changes: list[tuple[dict[str, Any], str]]) -> None:
        self._driver.changes = [(header, body.encode()) for header, body in changes]

    def changes_made(self) -> int:
        return self._driver.changes_made

    def timed_pass(self, count: int, seconds_min: float, changes_per_s: float) -> tuple[int, float]:
        return self._driver.timed_pass(count, seconds_min, changes_per_s)

    def collect(
        self, count_min: int, seconds_max: float, sample: list[int]
    ) -> tuple[list[int], list[list[Delivery]]]:
        counts, deliveries = self._driver.collect(count_min, seconds_max, sample)
        return counts, [deliveries[index] for index in sample]


class _Scanner(PlainScan):
    def __init__(self, events: list[bytes]) -> None:
        super().__init__()
        self._events = events

    def ready(self) -> None:
        """Does nothing. The reply tells the parent that all earlier frames have been handled."""

    def scan(self, sample: list[int], seconds_max: float) -> list[list[Delivery]]:
        """The deliveries of as many sampled events as time allows, and of at least one."""
        deadline, found, matches = time.perf_counter() + seconds_max, [], 0
        for index in sample:
            found.append(self.deliveries(json.loads(self._events[index]), ENVELOPE))
            matches += sum(len(delivery.ids) for delivery in found[-1])
            if time.perf_counter() > deadline or matches > _SCANNED_MATCHES_MAX:
                break
        return found


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent kills this process.
    role = _read_role()
    while frame := _read_frame():
        header, body = frame
        if header["type"] == "call":
            print(json.dumps(getattr(role, header["method"])(*header["arguments"])), flush=True)
        else:
            role.handle(header, body)


def _read_role() -> _Matcher | _Scanner:
    """Reads the first frame, whose type names the role and whose body holds the events."""
    header, body = _read_frame() or sys.exit()
    if header["type"] == "scanner":
        return _Scanner(body.split(b"\n"))
    return _Matcher(body.split(b"\n"), header["batch_events_max"], header["batch_bytes_max"])


def _read_frame() -> tuple[dict[str, Any], bytes] | None:
    read = sys.stdin.buffer.read
    prefix = read(link.PREFIX.size)
    if not prefix:
        return None
    header_bytes, body_bytes = link.decode_prefix(prefix)
    return link.decode_header(read(header_bytes)), read(body_bytes)


def _resident_bytes() -> int:
    gc.collect()
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    # Other systems report only the peak: macOS in bytes, and the BSDs in KiB.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
