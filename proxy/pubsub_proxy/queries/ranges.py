"""Reads events from the log as batches for a matcher: a range in either order, or chosen ones."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from itertools import groupby

from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.delivery.lane import BATCH_BYTES, EVENTS_MAX
from pubsub_proxy.log.positions import next_record, position_of, split
from pubsub_proxy.log.reader import READ_BYTES, LogReader
from pubsub_proxy.log.records import Published, Record
from pubsub_proxy.matching.batch import Span, spans_of
from pubsub_schemas.errors import Unavailable

Batches = AsyncGenerator[list[Span], None]

_FIRST_STRIDE = 4  # Records, when reading backwards.


class Trimmed(Exception):
    """Retention has dropped records that the query needs, so it must start again."""


class Ranges:
    """For one org's query. Each batch is a list of spans, in log order."""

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

    async def oldest_first(self, after: int, through: int) -> Batches:
        while after < through:
            records = await self._read(next_record(after))
            for batch in await self._batches(records, after, through):
                yield batch
            after = position_of(records[-1].number)

    async def newest_first(self, after: int, through: int) -> Batches:
        """The log can only be read forwards, so this guesses how many records one read gives."""
        last, stride = split(through)[0], _FIRST_STRIDE
        while last >= (lowest := max(next_record(after), self._log.start.number + 1)):
            first = max(lowest, last - stride + 1)
            records = await self._read(first)
            if records[-1].number < last:
                stride = len(records)
                continue
            records = records[: last - first + 1]
            for batch in reversed(await self._batches(records, after, through)):
                yield batch
            if sum(each.memory_bytes for each in records) < READ_BYTES // 2:
                stride *= 2
            last = first - 1

    async def chosen(self, positions: list[int]) -> Batches:
        """The events at these positions, which are in order."""
        spans: list[Span] = []
        for number, some in groupby(positions, key=lambda position: split(position)[0]):
            record = (await self._read(number, 0))[0]
            spans += await self._scheduler.run(self._org, self._pick(record, list(some)))
            if sum(each.size for each in spans) >= BATCH_BYTES:
                for batch in _cut(spans):
                    yield batch
                spans = []
        if spans:
            yield spans

    async def _read(self, first: int, bytes_wanted: int = READ_BYTES) -> list[Record]:
        try:
            if first > self._log.start.number:
                return await self._reader.read(self._org, first, bytes_wanted)
        except Unavailable:
            if first > self._log.start.number:
                raise
        raise Trimmed

    async def _batches(self, records: list[Record], after: int, through: int) -> list[list[Span]]:
        def steps() -> Steps[list[list[Span]]]:
            spans = []
            for record in records:
                for span in spans_of(record, after, self._can_reach, self._log.rewinds):
                    if span.run.position <= through:
                        is_whole = span.last <= through
                        spans.append(
                            span if is_whole else span.split(through - span.run.position + 1)[0]
                        )
                    yield
                yield
            # An empty batch lets the query see that its page is full, among others' events too.
            return list(_cut(spans)) or [[]]

        return await self._scheduler.run(self._org, steps())

    def _pick(self, record: Record, positions: list[int]) -> Steps[list[Span]]:
        picked: list[Span] = []
        for span in spans_of(record, positions[0] - 1, lambda _: True, self._log.rewinds):
            lines = span.lines.split(b"\n") if positions[len(picked)] <= span.last else []
            for position in positions[len(picked) : bisect_right(positions, span.last)]:
                run = span.run._replace(length=1, position=position)
                picked.append(Span(run, span.digest, lines[position - span.run.position]))
            if len(picked) == len(positions):
                break
            yield
        return picked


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
