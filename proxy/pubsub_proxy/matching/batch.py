"""Cuts records into spans of events, and joins spans into a batch for the matchers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import islice

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.rewinds import Rewind, corrected_time
from pubsub_schemas.limits import KIB
from pubsub_schemas.link import Run

EVENTS_MAX = 2000  # Of one batch.
BATCH_BYTES = 256 * KIB

_SPAN_BYTES = 32 * KIB  # A large request is cut at the first line end after this many bytes.
_RUN_BYTES = 128  # About what a run, or one name in its `to`, costs beside the events.


class Span:
    """Consecutive events of one request."""

    __slots__ = ("digest", "last", "lines", "run", "size")

    def __init__(self, run: Run, digest: bytes, lines: bytes) -> None:
        self.run = run
        self.digest = digest  # of their record
        self.lines = lines
        self.last = run.position + run.length - 1  # The position of its last event.
        self.size = len(lines) + _RUN_BYTES * (1 + len(run.to or ()))

    def split(self, count: int) -> tuple[Span, Span]:
        """Its first `count` events, and the rest. Neither may be empty."""
        run, rest = self.run, self.lines.split(b"\n", count)[-1]
        later = run._replace(length=run.length - count, position=run.position + count)
        first = Span(run._replace(length=count), self.digest, self.lines[: -len(rest) - 1])
        return first, Span(later, self.digest, rest)


def spans_of(
    record: Record, after: int, is_wanted: Callable[[Published], bool], rewinds: Sequence[Rewind]
) -> Iterator[Span]:
    """The record's events past that position. Those of unwanted requests are not even looked at."""
    content, digest = record.content, record.digest
    for entry, position, start in record.publications():
        if position + entry.count - 1 <= after or not is_wanted(entry):
            continue
        time_ns, end = corrected_time(rewinds, record.number, entry.time_ns), start + entry.size
        while start < end:
            stop = content.find(b"\n", start + _SPAN_BYTES, end)
            stop = end if stop < 0 else stop
            count = content.count(b"\n", start, stop) + 1
            if position + count - 1 > after:
                run = Run(count, position, time_ns, entry.org, entry.name, entry.to)
                span = Span(run, digest, content[start:stop])
                yield span if position > after else span.split(after - position + 1)[1]
            position, start = position + count, stop + 1


def spans_at(
    record: Record,
    positions: list[int],
    is_wanted: Callable[[Published], bool],
    rewinds: Sequence[Rewind],
) -> Steps[list[Span]]:
    """The record's events at those positions, which are in order, if their request is wanted."""
    spans: list[Span] = []
    lines = BytesIO(record.content)  # It finds the ends of lines ten times as fast as `split`.
    for entry, at, start in record.publications():
        first, end = bisect_left(positions, at), bisect_left(positions, at + entry.count)
        if first < end and is_wanted(entry):
            time_ns = corrected_time(rewinds, record.number, entry.time_ns)
            lines.seek(start)
            while first < end:
                while skipped := min(positions[first] - at, EVENTS_MAX):
                    next(islice(lines, skipped - 1, None))
                    at += skipped
                    yield
                start, count = lines.tell(), 0
                while (
                    first < end
                    and positions[first] == at + count
                    and lines.tell() - start < _SPAN_BYTES
                ):
                    lines.readline()
                    first, count = first + 1, count + 1
                run = Run(count, at, time_ns, entry.org, entry.name, entry.to)
                text = record.content[start : lines.tell()].removesuffix(b"\n")
                spans.append(Span(run, record.digest, text))
                at += count
                yield
    return spans


class MatchBatch:
    """Spans in log order, which need not be next to one another."""

    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans
        self.size = sum(span.size for span in spans)
        self.events: list[bytes] = []
        self.positions: list[int] = []  # Each event's position in the log.
        self.span_numbers: list[int] = []  # Each event's index into `spans`.
        for number, span in enumerate(spans):
            self.events += span.lines.split(b"\n")
            self.positions += range(span.run.position, span.last + 1)
            self.span_numbers += [number] * span.run.length

    def split(self, count: int) -> tuple[list[Span], list[Span]]:
        """The spans of its first `count` events, and those of the rest."""
        if count == len(self.events):
            return self.spans, []
        number = self.span_numbers[count]
        before, span, after = self.spans[:number], self.spans[number], self.spans[number + 1 :]
        if within := self.positions[count] - span.run.position:
            first, span = span.split(within)
            before.append(first)
        return before, [span, *after]
