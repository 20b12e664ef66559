"""Sizes and times of the retained log, by segment, to decide on retention without reading it."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.positions import BEGINNING, position_of
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.state.settings import StateSettings
from pubsub_schemas.times import SECOND_NS

# The log is trimmed a segment at a time, so it may exceed its limits by about this part of them.
_SEGMENTS = 128
_NEARLY_FULL = 0.9


@dataclass
class Segment:
    """Consecutive records that are trimmed together."""

    end: LogStart  # Where the log would begin without it.
    first_ns: int
    last_ns: int
    size: int = 0
    by_org: Counter[str] = field(default_factory=Counter)  # Each org's bytes of events.
    changes_by_org: Counter[str] = field(default_factory=Counter)  # And of its other entries.


class _OverShare(NamedTuple):
    """The orgs that push others' recent events out of the log."""

    in_all: frozenset[str] = frozenset()
    by_changes: frozenset[str] = frozenset()  # They would do so even without their events.


_NOBODY = _OverShare()


class RetentionIndex:
    def __init__(self, settings: StateSettings) -> None:
        self._settings = settings
        self.log_start = LogStart()
        self.dropped_ns: int | None = None  # No dropped event is later. None if that is unknown.
        self.segments: deque[Segment] = deque()
        self.size = 0  # of the segments
        self.by_org: Counter[str] = Counter()  # Each org's bytes of events in the segments.
        self.loose_bytes = 0  # Of the records after the last segment, which have no events.
        self.loose_by_org: Counter[str] = Counter()  # Of those, requests that stored no event.
        self.rewinds: tuple[Rewind, ...] = ()  # Those that have retained records before them.
        self.checkpoint_number = self.checkpoint_size = 0
        self.tail_weight = 0  # What a start would have to read past the checkpoint.
        # The orgs that are over their share, cached for one second and one size of the log.
        self._over_share = (0, 0), _NOBODY

    @property
    def last_event(self) -> int:
        """The position of the latest event, retained or not."""
        return (self.segments[-1].end if self.segments else self.log_start).last_event

    def add(self, record: Record, time_ns: int) -> None:
        self._extend(record, time_ns)
        # The last segment also answers for the loose records after it, which are fewer bytes than
        # one segment.
        for org, size in record.change_sizes() if self.segments else ():
            if org:
                self.segments[-1].changes_by_org[org] += size

    def _extend(self, record: Record, time_ns: int) -> None:
        """Segments end at a record with events wherever they can.

        The log's start keeps the hash of the last record trimmed. So the cursor of a reader that
        had received every event can still be verified after those events are trimmed.
        """
        self.tail_weight += record.memory_bytes
        self.loose_bytes += record.size
        size_max = self._settings.retention_bytes // _SEGMENTS
        if not record.event_count and self.loose_bytes < size_max:
            self.loose_by_org.update({org: size for org, (_, size) in record.published.items()})
            return
        segment = self.segments[-1] if self.segments else None
        last_event = self.last_event
        if record.event_count:
            last_event = position_of(record.number, record.event_count)
        end = LogStart(record.number, record.digest, last_event)
        span_max_ns = self._settings.retention_s * SECOND_NS // _SEGMENTS
        if not segment or segment.size >= size_max or time_ns - segment.first_ns > span_max_ns:
            self.segments.append(segment := Segment(end, time_ns, time_ns))
        segment.end, segment.last_ns = end, time_ns
        segment.size += self.loose_bytes
        self.size += self.loose_bytes
        self.loose_bytes = 0
        for org, (_, size) in record.published.items():
            segment.by_org[org] += size
            self.by_org[org] += size
        if self.loose_by_org:
            segment.by_org += self.loose_by_org
            self.by_org += self.loose_by_org
            self.loose_by_org.clear()

    def restore(self, segment: Segment) -> None:
        self.segments.append(segment)
        self.size += segment.size
        self.by_org += segment.by_org

    def trim(self, log_start: LogStart) -> None:
        if log_start.number > (self.segments[-1].end if self.segments else self.log_start).number:
            self.loose_bytes = 0
            self.loose_by_org.clear()
        self.log_start = log_start
        self.rewinds = tuple(each for each in self.rewinds if each.number > log_start.number)
        while self.segments and self.segments[0].end.number <= log_start.number:
            dropped = self.segments.popleft()
            if dropped.by_org:
                self.dropped_ns = dropped.last_ns
            self.size -= dropped.size
            self.by_org -= dropped.by_org

    def rewind(self, rewind: Rewind) -> None:
        self.rewinds += (rewind,)
        self.dropped_ns = self.dropped_ns and rewind.redate(self.dropped_ns)
        for segment in self.segments:
            segment.first_ns = rewind.redate(segment.first_ns)
            segment.last_ns = rewind.redate(segment.last_ns)

    def checkpointed(self, number: int, size: int) -> None:
        if number >= self.checkpoint_number:
            self.checkpoint_number, self.checkpoint_size, self.tail_weight = number, size, 0

    def has_dropped_since(self, time_ns: int) -> bool:
        """Whether an event of that time, or a later one, may have been dropped."""
        if self.log_start.last_event == BEGINNING:
            return False
        if self.dropped_ns is None:  # The first release's checkpoints do not say.
            return not self.segments or time_ns < self.segments[0].first_ns
        return time_ns <= self.dropped_ns

    def bytes_of(self, org: str) -> int:
        """Loose bytes count too. Otherwise the sum would jump when another org next publishes."""
        return self.by_org[org] + self.loose_by_org[org]

    def oldest_event_ns(self) -> int | None:
        """About the time of the oldest retained event, of any org."""
        return next((each.first_ns for each in self.segments if each.by_org), None)

    def ranges_of(self, org: str) -> list[tuple[int, int]]:
        """For each segment with events of the org, the positions before it and at its end."""
        ends = [self.log_start.position, *(each.end.position for each in self.segments)]
        return [(ends[i], ends[i + 1]) for i, each in enumerate(self.segments) if each.by_org[org]]

    def expired(self, now_ns: int) -> list[LogStart]:
        """The ends of the segments that are past retention, oldest first."""
        found, size = [], self.size
        oldest_ns = now_ns - self._settings.retention_s * SECOND_NS
        for segment in self.segments:
            size -= segment.size
            if segment.last_ns > oldest_ns and size < self._settings.retention_bytes:
                break
            found.append(segment.end)
        return found

    def needs_checkpoint(self, now_ns: int) -> bool:
        """The larger the state, the rarer, so that checkpoints stay a small part of all writing."""
        if self.tail_weight >= max(self._settings.checkpoint_bytes, 4 * self.checkpoint_size):
            return True
        expired = self.expired(now_ns)
        return bool(expired) and expired[0].number > self.checkpoint_number

    def is_over_share(self, org: str, now_ns: int) -> bool:
        """Whether the org is over its cap, or is pushing others' recent events out of the log."""
        cap = self._settings.max_org_log_bytes
        if cap is not None and self.by_org[org] >= cap:
            return True
        return org in self._judge(org, now_ns).in_all

    def are_changes_over_share(self, org: str, now_ns: int) -> bool:
        """Whether it does the latter by its other entries alone, such as rewritten filters."""
        return org in self._judge(org, now_ns).by_changes

    def _judge(self, org: str, now_ns: int) -> _OverShare:
        others_have_events = len(self.by_org) > (org in self.by_org)
        if not others_have_events or self.size < _NEARLY_FULL * self._settings.retention_bytes:
            return _NOBODY
        as_of = now_ns // SECOND_NS, self.size * _SEGMENTS // self._settings.retention_bytes
        if self._over_share[0] != as_of:
            self._over_share = as_of, self._above_average(now_ns)
        return self._over_share[1]

    def _above_average(self, now_ns: int) -> _OverShare:
        """If recent records alone nearly fill the log, the orgs that have more than the average."""
        oldest_ns = now_ns - self._settings.min_retention_s * SECOND_NS
        # A clock that was once ahead leaves the log's time in the future. That is not "recent".
        recent = [each for each in self.segments if oldest_ns < each.last_ns <= now_ns + SECOND_NS]
        if sum(each.size for each in recent) < _NEARLY_FULL * self._settings.retention_bytes:
            return _NOBODY
        in_all, changes = Counter[str](), Counter[str]()
        for segment in recent:
            in_all.update(segment.by_org)
            changes.update(segment.changes_by_org)
        # Orgs that only ack and subscribe would otherwise pull the average down, and put every
        # publisher over it.
        size_min = self._settings.retention_bytes // _SEGMENTS
        in_all.update({org: size for org, size in changes.items() if size >= size_min})
        average = in_all.total() / max(len(in_all), 1)
        return _OverShare(
            frozenset(org for org, size in in_all.items() if size > average),
            frozenset(org for org in in_all if changes[org] > average),
        )
