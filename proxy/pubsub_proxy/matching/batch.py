"""Cuts a stretch of the log into a batch of events that is small enough for the matchers."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Published, Record
from pubsub_proxy.log.rewinds import Rewind, corrected_time
from pubsub_schemas.limits import KIB
from pubsub_schemas.link import Run

EVENTS_MAX = 2000
_BYTES_MAX = 512 * KIB


class MatchBatch:
    """Every event after position `after`, up to and including position `end`."""

    def __init__(
        self, records: list[Record], after: int, events_max: int, rewinds: Sequence[Rewind] = ()
    ) -> None:
        self.after = self.end = after
        self.events: list[bytes] = []
        self.positions: list[int] = []  # Each event's position in the log.
        self.run_numbers: list[int] = []  # Each event's index into `runs`.
        self.runs: list[Run] = []
        self.digests: list[bytes] = []  # The digest of each run's log record.
        self._events_max = events_max
        self._rewinds = rewinds
        self._bytes_free = _BYTES_MAX
        for record in records:
            if not self._take_record(record):
                break
            self.end = position_of(record.number)

    def end_after(self, count: int) -> int:
        """Returns the log position that is reached once its first `count` events are matched."""
        if count == len(self.events):
            return self.end
        return self.positions[count - 1] if count else self.after

    def _take_record(self, record: Record) -> bool:
        """Adds as many of the record's events as fit. Returns whether all did."""
        base = position_of(record.number, 0)
        first = max(0, self.after - base)
        events = self._fitting(record.events, first)
        self.events += events
        self.positions += range(base + first + 1, base + first + 1 + len(events))
        last, stop = first + len(events), 0
        for entry in record.entries:
            if isinstance(entry, Published):
                start, stop = stop, stop + entry.count
                if start < first or stop > last:  # The batch has only part of the request.
                    start, length = max(start, first), min(stop, last) - max(start, first)
                else:
                    length = entry.count
                if length > 0:
                    self.run_numbers += [len(self.runs)] * length
                    time_ns = corrected_time(self._rewinds, record.number, entry.time_ns)
                    self.runs.append(
                        Run(length, base + start + 1, time_ns, entry.org, entry.name, entry.to)
                    )
                    self.digests.append(record.digest)
        if events:
            self.end = self.positions[-1]
        return last >= len(record.events)

    def _fitting(self, events: list[bytes], start: int) -> list[bytes]:
        """Returns the events from `start` that fit. The last may pass the limit on bytes."""
        if self._bytes_free < 0:
            return []
        events = events[start : start + self._events_max - len(self.events)]
        size = sum(map(len, events))
        if size > self._bytes_free:
            del events[bisect_right(list(accumulate(map(len, events))), self._bytes_free) + 1 :]
        self._bytes_free -= size
        return events
