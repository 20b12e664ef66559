"""Reads one org's events from the log, for one page of an access audit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pubsub_proxy.base.workers import Worker
from pubsub_proxy.log.positions import next_record, position_of
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.matching.batch import Span, spans_of
from pubsub_schemas.meter import Meter

_RECORD_BYTES_A_STEP = 128


class OutOfSteps(Exception):
    """The page has done as much work as it may."""


class StepBudget:
    """A `Meter` that raises OutOfSteps."""

    def __init__(self, steps: int, meter: Meter) -> None:
        self._steps_left = steps
        self._meter = meter

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise OutOfSteps
        self._meter.spend(steps)


class Scan:
    """Goes from after `position` through `end`. The caller moves `position` within a span."""

    def __init__(self, reader: LogReader, org: str, position: int, end: int) -> None:
        self._reader = reader
        self._log = reader.log
        self._org = org
        self.position = position
        self.end = end

    def spans(
        self,
        ranges: Sequence[tuple[int, int]],
        rewinds: Sequence[Rewind],
        worker: Worker,
        meter: Meter,
    ) -> Iterator[Span]:
        """`ranges` are the parts of the log that hold the org's events, as (after, through)."""
        for after, through in ranges:
            self.position = max(self.position, min(after, self.end))
            while self.position < min(through, self.end):
                for record in worker.wait(self._read()):
                    yield from self._spans_of(record, rewinds)
                    self.position = max(self.position, min(position_of(record.number), self.end))
                    # Only the org's own bytes may end a page, or pages would measure the others'.
                    worker.spend(record.memory_bytes // _RECORD_BYTES_A_STEP)
                    meter.spend(record.published.get(self._org, (0, 0))[1] // _RECORD_BYTES_A_STEP)
        self.position = self.end

    def _spans_of(self, record: Record, rewinds: Sequence[Rewind]) -> Iterator[Span]:
        for span in spans_of(record, self.position, lambda entry: entry.org == self._org, rewinds):
            if span.run.position <= self.end:  # The end never falls inside a request.
                yield span
                self.position = span.last

    async def _read(self) -> list[Record]:
        """None if retention has dropped them since the scan began. It then moves past them."""
        if self.position < self._log.start.position:
            self.position = min(self._log.start.position, self.end)
            return []
        return await self._reader.read(self._org, next_record(self.position))
