"""Builds the answer to a batch: each reader's hits, and the projected events they refer to."""

from __future__ import annotations

import json
from typing import Any

from pubsub_matcher.allowances import Account
from pubsub_matcher.equivalent_readers import Copies
from pubsub_matcher.items import Item
from pubsub_matcher.tenants import ReaderState
from pubsub_policy.views import View
from pubsub_schemas.link import WHOLE, WITH_TOPIC, Answer, Hits, LatestKeys, SameHits
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.paths import TOPIC_MEMBER
from pubsub_schemas.topics import without_topic

# An answer ends early once it has taken this long, so that its first events are not held back by
# its last, and so that a job soon gives up its thread and its snapshot.
ANSWER_S = 0.02
ANSWER_BYTES = 256 * 1024  # An answer ends after the event that makes it this large.
# An event that would make it larger than this is left for the next answer. If it is the first, the
# readers for which there is no room are left out instead.
ANSWER_BYTES_MAX = 8 * 1024 * 1024

_NONE = -1
_GROUP_READERS = 512  # A group is encoded without a pause, so it ends once it has this many.
_HIT_BYTES = 16  # About what a hit takes in the answer, beside its ids.
_BYTES_PER_STEP = 2  # Of serialised JSON.
_ASCII_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False)


class NoRoom(Exception):
    """The current event does not fit, so the answer must end before it."""


class ReaderHits:
    """One reader's hits in one batch."""

    is_left_out = False
    copies: Copies | None = None  # Further readers that get the same.
    keys: list[int] | None = None  # The shard key of each event, if the reader has a `by`.
    latest_keys: list[bytes] | None = None  # The exact keys of each, if it is throttled.

    def __init__(self, reader: ReaderState, account: Account) -> None:
        self.reader = reader
        self.account = account  # Its org's.
        self.last_event = -1
        self.last_match = _NONE  # An index into the builder's lists of matches.


class _SingleMatches:
    """Groups the readers that have one match in a batch, by the event and view that they get."""

    def __init__(self) -> None:
        self.groups: list[SameHits] = []
        self._open: dict[int, SameHits] = {}

    def add(self, hits: ReaderHits, view: int, name: bytes) -> None:
        key = ~hits.last_event if view == WHOLE else view  # A projection is of one event.
        group = self._open.get(key)
        if group is None or len(group.readers) >= _GROUP_READERS:
            group = self._open[key] = SameHits([], [hits.last_event], [view], [])
            self.groups.append(group)
        group.readers.append(hits.reader.number)
        group.ids.append(name)
        if hits.copies is not None:
            group.readers.extend(hits.copies.readers)
            group.ids.extend(hits.copies.ids)


class AnswerBuilder:
    """Collects hits, which must be added in the order of their events."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._bytes = 0
        self._hits: list[ReaderHits] = []
        # These run in parallel, with an entry for each match of a subscription. Lists for each
        # reader would cost more than the rest of a wide fan-out, in which a reader has one match.
        self._events: list[int] = []
        self._views: list[int] = []
        self._names: list[bytes] = []
        self._previous: list[int] = []  # The index of the same reader's match before it.
        self._projections: list[bytes] = []
        self._projections_done = 0  # How many belong to events that are done.
        self._members_of: Item | None = None
        self._members: dict[str, bytes] = {}  # That item's serialised fields, by name.
        self.left_out: list[int] = []

    def end_event(self) -> bool:
        """Returns whether the answer is full."""
        self._projections_done = len(self._projections)
        return self._bytes > ANSWER_BYTES or bool(self.left_out)

    def admits(self, hits: ReaderHits, item: Item) -> bool:
        """Whether the reader may have a further hit. Raises NoRoom, or leaves it out, if not."""
        if self._bytes > ANSWER_BYTES_MAX and not hits.is_left_out:
            if item.number:
                raise NoRoom
            if hits is not self._hits[0]:  # One reader always stays, so that the proxy gets on.
                self._leave_out(hits)
        return not hits.is_left_out

    def add(self, hits: ReaderHits, item: Item, view: View, name: bytes, key: int | None) -> None:
        """Records that the reader's subscription with the id `name` gets the item in that view.

        `key` is the event's shard key, if the reader has a `by` and this is its first hit on it.
        """
        if hits.last_event == item.number:
            view_number = self._views[hits.last_match]
        else:
            view_number = WHOLE if view.whole else self._projection_number(item, view)
            if hits.last_match == _NONE:
                self._hits.append(hits)
            hits.last_event = item.number
            if key is not None:
                hits.keys = hits.keys or []
                hits.keys.append(key)
            self._bytes += _HIT_BYTES
            if hits.copies is not None:
                self._bytes += hits.copies.id_bytes + (_HIT_BYTES + 1) * len(hits.copies.ids)
        self._previous.append(hits.last_match)
        hits.last_match = len(self._names)
        self._events.append(item.number)
        self._views.append(view_number)
        self._names.append(name)
        self._bytes += len(name) + 1

    def add_latest_keys(self, hits: ReaderHits, keys: bytes) -> None:
        """Call it after a throttled reader's first hit on each event."""
        hits.latest_keys = hits.latest_keys or []
        hits.latest_keys.append(keys)
        # A short key is as much work for the proxy as a hit, and it cannot pause within an answer.
        self._bytes += len(keys) + _HIT_BYTES * (1 + keys.count(b"\t"))

    def finish(self, events_done: int) -> Answer:
        """Gives the hits and the projected events, without those of an event that had no room."""
        found, same, latest = [], [], []
        singles = _SingleMatches()
        for each in self._hits:
            self._meter.spend(4)
            if each.is_left_out or each.account.is_dropped:
                continue
            last = each.last_match
            if self._previous[last] == _NONE and each.keys is None:
                if each.last_event < events_done:
                    singles.add(each, self._views[last], self._names[last])
                continue
            events, views, ids = self._by_event(last)
            hits = Hits(each.reader.number, events, views, ids, each.keys or [])
            if each.last_event >= events_done:
                del hits.events[-1], hits.views[-1], hits.ids[-1], hits.keys[-1:]
            if events:
                found.append(hits)
                if each.copies is not None:
                    same.append(SameHits(each.copies.readers, events, views, each.copies.ids))
                if each.latest_keys is not None:
                    latest.append(LatestKeys(hits.reader, events, each.latest_keys[: len(events)]))
        for group in metered(singles.groups, self._meter):
            if len(group.readers) > 1:
                same.append(group)
            else:
                found.append(Hits(group.readers[0], group.events, group.views, group.ids, []))
        cuts = self._projections[: self._projections_done]
        return Answer(events_done, found, cuts, same=same, latest=latest)

    def _by_event(self, match: int) -> tuple[list[int], list[int], list[bytes]]:
        """Returns the events, views and ids of the reader whose last match that is."""
        events: list[int] = []
        views, ids = [], []
        while match != _NONE:
            self._meter.spend(1)
            if events and events[-1] == self._events[match]:
                ids.append(b" ")
            else:
                ids.append(b"\n")
                events.append(self._events[match])
                views.append(self._views[match])
            ids.append(self._names[match])
            match = self._previous[match]
        return events[::-1], views[::-1], b"".join(ids[:0:-1]).split(b"\n")

    def _leave_out(self, hits: ReaderHits) -> None:
        self.left_out.append(hits.reader.number)
        if hits.copies is not None:
            self.left_out += hits.copies.readers
            self._meter.spend(len(hits.copies.readers))
        hits.is_left_out, match = True, hits.last_match
        while match != _NONE:
            self._meter.spend(1)
            self._bytes -= len(self._names[match]) + 1
            match = self._previous[match]

    def _projection_number(self, item: Item, view: View) -> int:
        projection = item.projection(view, self._meter)
        if projection.number is None:
            projection.number = len(self._projections)
            if TOPIC_MEMBER in projection.shown:
                line = WITH_TOPIC + self._serialise(item, without_topic(projection.shown))
            else:
                line = self._serialise(item, projection.shown)
            self._projections.append(line)
            self._bytes += len(line)
        return projection.number

    def _serialise(self, item: Item, shown: dict[str, Any]) -> bytes:
        """From an event's second view on, a field that is shown whole is serialised only once."""
        if item is not self._members_of:
            self._members_of, self._members = item, {}
            return self._encode(shown, item)
        members = []
        for name, value in shown.items():
            is_whole = value is item.event[name]
            member = self._members.get(name) if is_whole else None
            if member is None:
                member = self._encode({name: value}, item)[1:-1]
                if is_whole:
                    self._members[name] = member
            self._meter.spend(2 + len(member) // 1024)
            members.append(member)
        return b"{%b}" % b",".join(members)

    def _encode(self, value: dict[str, Any], item: Item) -> bytes:
        if item.is_large:
            return "".join(metered(_ENCODER.iterencode(value), self._meter, 4)).encode()
        # PyPy encodes to ASCII much faster, but its escapes would make other text up to three times
        # as large. So an event that needed escapes is encoded again, as UTF-8.
        text = _ASCII_ENCODER.encode(value)
        self._meter.spend(len(text) // _BYTES_PER_STEP)
        return (_ENCODER.encode(value) if "\\u" in text else text).encode()
