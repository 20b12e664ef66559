"""Reads the log as batches for a matcher: a stretch in either order, or part of one."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from typing import NamedTuple

from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.positions import next_record, position_of, split
from pubsub_proxy.log.reader import READ_BYTES, LogReader
from pubsub_proxy.log.records import Record
from pubsub_proxy.matching.batch import BATCH_BYTES, EVENTS_MAX, Span, spans_of
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.link import Run

Batches = AsyncGenerator[list[Span], None]
_Reads = AsyncIterator[list[Record]]

_FIRST_STRIDE = 4  # Records, when reading backwards.
_RECORDS_A_BATCH = 32  # Of candidates. Few, so that a query reads little past a full page.
_DENSE = 4  # Candidates that are at most this many records apart are read along with the rest.


class Trimmed(Exception):
    """Retention has dropped records that the reader needs, so it must start again."""


class Candidates(NamedTuple):
    """Which of a stretch's records to read, and which of their events to take."""

    records: list[int]  # In order.
    positions: list[int]  # In order.
    is_narrowed: Callable[[Run], bool]  # Whether a request's events count only if in `positions`.


class Stretch(NamedTuple):
    after: int
    through: int
    is_newest_first: bool = False
    candidates: Candidates | None = None  # None stands for all of its events.

    @classmethod
    def of(cls, positions: list[int]) -> Stretch:
        """The events at these positions, which are in order. There must be some."""
        records = list(dict.fromkeys(split(each)[0] for each in positions))
        chosen = Candidates(records, positions, lambda _: True)
        return cls(positions[0] - 1, positions[-1], False, chosen)


class Ranges:
    """For one org's reader. Each batch is a list of spans, in log order."""

    def __init__(
        self,
        reader: LogReader,
        scheduler: FairScheduler,
        org: str,
        can_reach: Callable[[Published], bool],
    ) -> None:
        self._reader = reader
        self._log = reader.log
        self._scheduler = scheduler
        self._org = org
        self._can_reach = can_reach

    async def batches(self, stretch: Stretch) -> Batches:
        """A batch may be empty, so that a query sees that its page is full before it reads on."""
        step, candidates = -1 if stretch.is_newest_first else 1, stretch.candidates
        if not stretch.is_newest_first and stretch.after < self._log.start.position:
            raise Trimmed  # An index says nothing of what it has dropped along with the log.
        spans, size, count = list[Span](), 0, 0
        async for records in self._among(stretch, candidates) if candidates else self._all(stretch):
            found = await self._scheduler.run(self._org, self._spans(records, stretch))
            spans += found[::step]
            size, count = size + sum(each.size for each in found), count + len(records)
            if candidates is None or size >= BATCH_BYTES or count >= _RECORDS_A_BATCH:
                for batch in list(_cut(spans[::step]))[::step] or [[]]:
                    yield batch
                spans, size, count = [], 0, 0
        if spans:
            yield spans[::step]

    async def record(self, number: int) -> Record:
        return (await self._read(number, 0))[0]

    def _all(self, stretch: Stretch) -> _Reads:
        read = self._newest_first if stretch.is_newest_first else self._oldest_first
        return read(next_record(stretch.after), split(stretch.through)[0])

    async def _oldest_first(self, first: int, last: int) -> _Reads:
        while first <= last:
            yield (records := (await self._read(first))[: last - first + 1])
            first += len(records)

    async def _newest_first(self, lowest: int, last: int) -> _Reads:
        """The log can only be read forwards, so this guesses how many records one read gives."""
        stride = _FIRST_STRIDE
        while last >= (lowest := max(lowest, self._log.start.number + 1)):
            first = max(lowest, last - stride + 1)
            records = await self._read(first)
            if records[-1].number < last:
                stride = len(records)
                continue
            yield (records := records[: last - first + 1])
            if sum(each.memory_bytes for each in records) < READ_BYTES // 2:
                stride *= 2
            last = first - 1

    async def _among(self, stretch: Stretch, candidates: Candidates) -> _Reads:
        step, numbers = -1 if stretch.is_newest_first else 1, candidates.records
        for at in range(0, len(numbers), _RECORDS_A_BATCH)[::step]:
            some = numbers[at : at + _RECORDS_A_BATCH]
            if len(some) == _RECORDS_A_BATCH and some[-1] - some[0] < _DENSE * len(some):
                after, through = position_of(some[0] - 1), position_of(some[-1])
                async for records in self._all(stretch._replace(after=after, through=through)):
                    yield records
                continue
            for number in some[::step]:
                if number > self._log.start.number or not stretch.is_newest_first:
                    yield [await self.record(number)]

    async def _read(self, first: int, bytes_wanted: int = READ_BYTES) -> list[Record]:
        try:
            if first > self._log.start.number:
                return await self._reader.read(self._org, first, bytes_wanted)
        except Unavailable:
            if first > self._log.start.number:
                raise
        raise Trimmed

    def _spans(self, records: list[Record], stretch: Stretch) -> Steps[list[Span]]:
        after, through, _, candidates = stretch
        spans: list[Span] = []
        for record in records:
            for span in spans_of(record, after, self._can_reach, self._log.rewinds):
                if candidates is not None and candidates.is_narrowed(span.run):
                    spans += _picked(span, candidates.positions)
                elif span.last <= through:
                    spans.append(span)
                elif span.run.position <= through:
                    spans.append(span.split(through - span.run.position + 1)[0])
                yield
            yield
        return spans


def _picked(span: Span, positions: list[int]) -> list[Span]:
    """A span of one event for each of the positions that lie within it."""
    first = span.run.position
    within = positions[bisect_left(positions, first) : bisect_right(positions, span.last)]
    if len(within) == span.run.length:
        return [span]
    lines = span.lines.split(b"\n", within[-1] - first + 1) if within else []
    return [
        Span(span.run._replace(length=1, position=each), span.digest, lines[each - first])
        for each in within
    ]


def _cut(spans: Iterable[Span]) -> Iterator[list[Span]]:
    batch, size, events = list[Span](), 0, 0
    for span in spans:
        batch.append(span)
        size, events = size + span.size, events + span.run.length
        if size >= BATCH_BYTES or events >= EVENTS_MAX:
            yield batch
            batch, size, events = [], 0, 0
    if batch:
        yield batch
