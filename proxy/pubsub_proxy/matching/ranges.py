"""Reads the log as batches for a matcher: a stretch in either order, or part of one."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.pins import Pins
from pubsub_proxy.log.positions import next_record, position_of, split
from pubsub_proxy.log.reader import READ_BYTES, LogReader
from pubsub_proxy.log.records import Record
from pubsub_proxy.matching.batch import BATCH_BYTES, EVENTS_MAX, Span, spans_at, spans_of
from pubsub_schemas.errors import Unavailable

Batches = AsyncGenerator[list[Span], None]
_Reads = AsyncIterator[Iterable[Record]]  # Each must be used up before the next is asked for.

_FIRST_STRIDE = 4  # Records, when reading backwards.
_RECORDS_A_BATCH = 32  # Of candidates. Few, so that a query reads little past a full page.
_DENSE = 4  # Records without pins that are at most this far apart are read along with the rest.


class Trimmed(Exception):
    """Retention has dropped records that the reader needs, so it must start again."""


class Candidates(NamedTuple):
    """Which of a stretch's records to read, and which of their events to take."""

    records: list[int]  # In order.
    positions: list[int]  # In order.
    is_narrowed: Callable[[Published], bool]  # Whether its events count only if in `positions`.
    pins: Pins  # Of any of the records.


class Stretch(NamedTuple):
    after: int
    through: int
    is_newest_first: bool = False
    candidates: Candidates | None = None  # None stands for all of its events.

    @classmethod
    def of(cls, positions: list[int]) -> Stretch:
        """The events at these positions, which are in order. There must be some."""
        records = list(dict.fromkeys(split(each)[0] for each in positions))
        chosen = Candidates(records, positions, lambda _: True, {})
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
            found, read = await self._scheduler.run(self._org, self._spans(records, stretch))
            spans += found[::step]
            size, count = size + sum(each.size for each in found), count + read
            if candidates is None or size >= BATCH_BYTES or count >= _RECORDS_A_BATCH:
                for batch in list(_cut(spans[::step]))[::step] or [[]]:
                    yield batch
                spans, size, count = [], 0, 0
        for batch in list(_cut(spans[::step]))[::step]:
            yield batch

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
        step = -1 if stretch.is_newest_first else 1
        numbers, pins = candidates.records, candidates.pins
        for at in range(0, len(numbers), _RECORDS_A_BATCH)[::step]:
            some = numbers[at : at + _RECORDS_A_BATCH]
            is_dense = len(some) == _RECORDS_A_BATCH and some[-1] - some[0] < _DENSE * len(some)
            if is_dense and pins.keys().isdisjoint(some):
                after, through = position_of(some[0] - 1), position_of(some[-1])
                async for records in self._all(stretch._replace(after=after, through=through)):
                    yield records
                continue
            unread = deque(some[::step])
            while unread and (unread[0] > self._log.start.number or not stretch.is_newest_first):
                with self._retained(unread[0]):
                    retained = [each for each in unread if each > self._log.start.number]
                    opened = await self._reader.read_each(self._org, retained, pins)
                yield _ticking_off(opened, unread)

    async def _read(self, first: int, bytes_wanted: int = READ_BYTES) -> list[Record]:
        with self._retained(first):
            return await self._reader.read(self._org, first, bytes_wanted)

    @contextmanager
    def _retained(self, number: int) -> Iterator[None]:
        """For a read from that record on. Raises Trimmed if it is gone, or goes meanwhile."""
        try:
            if number > self._log.start.number:
                yield
                return
        except Unavailable:
            if number > self._log.start.number:
                raise
        raise Trimmed

    def _spans(self, records: Iterable[Record], stretch: Stretch) -> Steps[tuple[list[Span], int]]:
        """The spans in log order, and the number of records."""
        after, through, _, candidates = stretch
        rewinds, spans, count = self._log.rewinds, list[Span](), 0

        def is_wanted(is_narrowed: bool, request: Published) -> bool:
            found = candidates is not None and candidates.is_narrowed(request)
            return found == is_narrowed and self._can_reach(request)

        for record in records:
            count += 1
            for span in spans_of(record, after, partial(is_wanted, False), rewinds):
                if span.last <= through:
                    spans.append(span)
                elif span.run.position <= through:
                    spans.append(span.split(through - span.run.position + 1)[0])
                yield
            if candidates is not None:
                picked = spans_at(record, candidates.positions, partial(is_wanted, True), rewinds)
                spans += yield from picked
            yield
        return sorted(spans, key=attrgetter("last")), count


def _ticking_off(records: Iterable[Record], unread: deque[int]) -> Iterator[Record]:
    for record in records:
        unread.popleft()
        yield record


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
