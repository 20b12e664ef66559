"""One index on one proxy: its segments, and the postings that are not in a file yet."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from pubsub_proxy.indexes.postings import (
    HASH_BYTES,
    PIN_POSTING_BYTES,
    POSTING_BYTES,
    Hasher,
    pin_bounds,
    pins_in,
    positions_in,
    posting,
)
from pubsub_proxy.indexes.segment import Bounds, Coverage, Page, Segment
from pubsub_proxy.log.pins import Pins
from pubsub_proxy.log.positions import next_record, split
from pubsub_schemas.meter import Meter, metered, metered_sort

FAN_IN = 8  # This many segments, merged equally often, are merged into one.

_TRIMMED_SHARE_MAX = 0.25  # A segment is rewritten once retention has dropped this much of it.
_RECENT_PAGE = 200  # Recent postings are read this many at a time, about as a segment's are.
_PAGE_STEPS = 64
_KEY_STEPS = 8


class IndexName(NamedTuple):
    org: str
    path: str


REQUESTS = IndexName("", "")  # See `postings.of_requests`.
PINS = IndexName("", "pins")  # See `postings.of_pins`. Lookups are right without it, and slower.


class Snapshot(NamedTuple):
    """An index at one moment. It never changes, so any thread may look keys up in it.

    A lookup returns None once it has found more than `limit` positions, and raises Unreadable.
    """

    hasher: Hasher
    through: int  # It has every posting up to this position.
    segments: tuple[Segment, ...] = ()  # In log order, each from where the one before ends.
    recent: Page = ()  # The postings after those of the segments, in order.

    def having(
        self, keys: Iterable[str], after: int, through: int, limit: int, meter: Meter
    ) -> set[int] | None:
        """The positions in that range that have any of the keys."""
        hashes = metered_sort(self._hashes(keys, meter), meter)
        bounds = [(posting(h, after + 1), posting(h, through)) for h in metered(hashes, meter)]
        recent = self._recent_within(bounds, meter)
        saved = (each.within(bounds) for each in self._overlapping(after, through))
        return _collect(map(positions_in, chain(recent, *saved)), limit, meter)

    def having_other(
        self, keys: Iterable[str], after: int, through: int, limit: int, meter: Meter
    ) -> set[int] | None:
        """The positions in that range that have a key other than these. It reads whole segments."""
        hashes = self._hashes(keys, meter)

        def others(page: Page) -> list[int]:
            meter.spend(len(page))
            kept = b"".join([each for each in page if each[:HASH_BYTES] not in hashes])
            return [each for each in positions_in(kept) if after < each <= through]

        saved = (each.pages() for each in self._overlapping(after, through))
        pages = chain(self._recent_pages(0, len(self.recent)), *saved)
        return _collect(map(others, pages), limit, meter)

    def pins(self, numbers: list[int], meter: Meter) -> Pins:
        """For the pin index: those that it has of these records, which are in order."""
        bounds = [*map(pin_bounds, metered(numbers, meter))]
        found = [self._recent_within(bounds, meter)]
        for each in self.segments:
            first, end = next_record(each.coverage.after), next_record(each.coverage.through)
            found.append(
                each.within(bounds[bisect_left(numbers, first) : bisect_left(numbers, end)])
            )
        return pins_in(b"".join(metered(chain(*found), meter, _KEY_STEPS)))

    def _recent_within(self, bounds: Iterable[Bounds], meter: Meter) -> Iterator[bytes]:
        recent = self.recent
        for low, high in metered(bounds, meter, _KEY_STEPS):
            pages = self._recent_pages(bisect_left(recent, low), bisect_right(recent, high))
            yield from map(b"".join, pages)

    def _recent_pages(self, start: int, end: int) -> Iterator[Page]:
        for at in range(start, end, _RECENT_PAGE):
            yield self.recent[at : min(at + _RECENT_PAGE, end)]

    def _hashes(self, keys: Iterable[str], meter: Meter) -> set[bytes]:
        return set(map(self.hasher.hash, metered(keys, meter, _KEY_STEPS)))

    def _overlapping(self, after: int, through: int) -> Iterator[Segment]:
        for segment in self.segments:
            if segment.coverage.after < through and after < segment.coverage.through:
                yield segment


class Index:
    """Only the indexer changes it, on the event loop. It does no I/O."""

    def __init__(self, name: IndexName, hasher: Hasher, start: int, head: int) -> None:
        self.name = name
        self.snapshot = Snapshot(hasher, start)
        self.due = head  # It is ready once it has come this far.
        self.unsaved_bytes = 0  # Of the log after its segments, which a restart would read again.
        self.size = 0  # Of its segments.
        self._saved = start
        self._digest = b""

    @property
    def through(self) -> int:
        return self.snapshot.through

    @property
    def is_ready(self) -> bool:
        return self.through >= self.due

    def advance(self, through: int, digest: bytes, recent: Page, read_bytes: int) -> None:
        self.snapshot = self.snapshot._replace(through=through, recent=recent)
        self._digest = digest
        self.unsaved_bytes += read_bytes

    def unsaved(self, start: int) -> Coverage:
        """The coverage of the recent postings. It claims nothing before the log's start.

        A trim may have dropped records before they were indexed, and a restore may bring them back.
        """
        after, width = (
            max(self._saved, start),
            PIN_POSTING_BYTES if self.name == PINS else POSTING_BYTES,
        )
        return Coverage(*self.name, after, self.through, self._digest.hex(), 0, width)

    def append(self, segment: Segment) -> None:
        """Takes a segment that follows the others, in place of the recent postings."""
        hasher, _, segments, _ = self.snapshot
        self._saved, self.unsaved_bytes = segment.coverage.through, 0
        self.snapshot = Snapshot(hasher, self._saved, (*segments, segment))
        self.size += segment.size

    def replace(self, old: Collection[Segment], new: Iterable[Segment]) -> None:
        kept = [each for each in self.snapshot.segments if each not in old]
        segments = sorted([*kept, *new], key=lambda each: each.coverage.after)
        self.snapshot = self.snapshot._replace(segments=tuple(segments))
        self.size = sum(each.size for each in segments)

    def to_merge(self, start: int) -> tuple[Segment, ...]:
        """Segments that should be rewritten as one, given the position where the log starts."""
        segments = self.snapshot.segments
        if segments and _trimmed_share(segments[0].coverage, start) >= _TRIMMED_SHARE_MAX:
            return segments[:1]
        for at in range(len(segments) - FAN_IN + 1):
            if segments[at].coverage.merges == segments[at + FAN_IN - 1].coverage.merges:
                return segments[at : at + FAN_IN]
        return ()


def _trimmed_share(coverage: Coverage, start: int) -> float:
    first, last, trimmed = (split(each)[0] for each in (coverage.after, coverage.through, start))
    return (trimmed - first) / max(1, last - first)


def _collect(pages: Iterable[Iterable[int]], limit: int, meter: Meter) -> set[int] | None:
    found = set[int]()
    for positions in metered(pages, meter, _PAGE_STEPS):
        found.update(positions)
        if len(found) > limit:
            return None
    return found
