"""Builds the answer to a batch: each reader's hits, and the projected events they refer to."""

from __future__ import annotations

import json
from typing import Any

from pubsub_matcher.allowances import Account
from pubsub_matcher.items import Item
from pubsub_policy.views import View
from pubsub_schemas.link import WHOLE, Hits
from pubsub_schemas.meter import Meter, metered

ANSWER_BYTES = 256 * 1024  # An answer ends after the event that makes it this large.
# An event that would make it larger than this is left for the next answer. If it is the first, the
# readers for which there is no room are left out instead.
ANSWER_BYTES_MAX = 8 * 1024 * 1024

_HIT_BYTES = 16  # About what a hit takes in the answer, beside its ids.
_BYTES_PER_STEP = 2  # Of serialised JSON.
_ASCII_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False)


class NoRoom(Exception):
    """The current event does not fit, so the answer must end before it."""


class ReaderHits:
    """One reader's hits in one batch, as the parallel lists that `link.Hits` describes."""

    def __init__(self, reader: int, account: Account) -> None:
        self.last_event = -1
        # Subscription ids, with a space between them, or a newline between events.
        self.ids: list[bytes] = []
        self.account = account  # Its org's.
        self.is_left_out = False
        self.reader = reader
        self.events: list[int] = []
        self.views: list[int] = []
        self.keys: list[int] = []


class AnswerBuilder:
    """Collects hits, which must be added in the order of their events."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._bytes = 0
        self._hits: list[ReaderHits] = []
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
            hits.ids.append(b" ")
        else:
            if hits.events:
                hits.ids.append(b"\n")
            else:
                self._hits.append(hits)
            hits.last_event = item.number
            hits.events.append(item.number)
            hits.views.append(WHOLE if view.whole else self._projection_number(item, view))
            if key is not None:
                hits.keys.append(key)
            self._bytes += _HIT_BYTES
        hits.ids.append(name)
        self._bytes += len(name) + 1

    def finish(self, events_done: int) -> tuple[list[Hits], list[bytes]]:
        """Returns the hits and the projected events, without those of an event that had no room."""
        found = []
        for each in self._hits:
            self._meter.spend(8 + len(each.ids) // 16)
            if each.is_left_out or each.account.is_dropped:
                continue
            hits = Hits(
                each.reader, each.events, each.views, b"".join(each.ids).split(b"\n"), each.keys
            )
            if each.last_event >= events_done:
                del hits.events[-1], hits.views[-1], hits.ids[-1], hits.keys[-1:]
            if hits.events:
                found.append(hits)
        return found, self._projections[: self._projections_done]

    def _leave_out(self, hits: ReaderHits) -> None:
        self.left_out.append(hits.reader)
        self._bytes -= sum(map(len, metered(hits.ids, self._meter)))
        hits.is_left_out, hits.ids = True, []

    def _projection_number(self, item: Item, view: View) -> int:
        projection = item.projection(view, self._meter)
        if projection.number is None:
            projection.number = len(self._projections)
            self._projections.append(self._serialise(item, projection.shown))
            self._bytes += len(self._projections[-1])
        return projection.number

    def _serialise(self, item: Item, shown: dict[str, Any]) -> bytes:
        """From an event's second view on, a field that is shown whole is serialised only once."""
        if item is not self._members_of:
            self._members_of, self._members = item, {}
            return self._encode(shown, item)
        members = []
        for name, value in shown.items():
            is_whole = not isinstance(value, (dict, list)) or value is item.event[name]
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
