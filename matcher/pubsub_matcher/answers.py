"""Puts the answer to a batch together."""

from __future__ import annotations

import json

from pubsub_matcher.items import Cut, Item
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_policy.views import View
from pubsub_schemas import strict_json
from pubsub_schemas.evaluator import MANY_STEPS, values
from pubsub_schemas.filters import Source
from pubsub_schemas.link import WHOLE, Answer, Hits
from pubsub_schemas.paths import Event, Key
from pubsub_schemas.shards import shard_key

ANSWER_BYTES_MAX = 4 * 1024 * 1024  # An answer ends early once it is this large.

_FREE_CUTS = 4  # of one event
_HIT_BYTES = 64  # About what a hit costs the proxy to hold, beside its ids.
_ASCII_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Tally:
    """One reader's hits."""

    def __init__(self, reader: int, by: Key | None) -> None:
        self.reader = reader
        self.by = by
        self.last_event = -1
        self.events: list[int] = []
        self.views: list[int] = []
        self.ids: list[bytes] = []  # Each after its separator.
        self.keys: list[int] = []


class AnswerBuilder:
    """Events come in order. Each is cut and serialised once a view, however many share it."""

    def __init__(self, bytes_max: int, stopwatch: Stopwatch) -> None:
        self._bytes_free = bytes_max
        self._stopwatch = stopwatch
        self._tallies: list[Tally] = []
        self._cuts: list[bytes] = []

    def is_full(self) -> bool:
        return self._bytes_free < 0

    def shown(self, item: Item, view: View) -> Event:
        return item.event if view.whole else self._cut(item, view).shown

    def add(self, tally: Tally, item: Item, view: View, name: bytes) -> None:
        if tally.last_event == item.number:
            tally.ids.append(b" ")
        else:
            # First whatever the stopwatch may interrupt, so that the lists stay in step.
            if tally.by is not None:
                tally.keys.append(self._key(item, self.shown(item, view), tally.by))
            if tally.events:
                tally.ids.append(b"\n")
            else:
                self._tallies.append(tally)
            tally.last_event = item.number
            tally.events.append(item.number)
            tally.views.append(WHOLE if view.whole else self._cut_number(item, view))
            self._bytes_free -= _HIT_BYTES
        tally.ids.append(name)
        self._bytes_free -= len(name) + 1

    def finish(self, events_done: int, overran: tuple[str, ...] = ()) -> Answer:
        hits = [
            Hits(each.reader, each.events, each.views, b"".join(each.ids).split(b"\n"), each.keys)
            for each in self._tallies
        ]
        costly, policy_s = self._stopwatch.costly(), self._stopwatch.policy_s()
        return Answer(events_done, hits, self._cuts, 0.0, costly, overran, policy_s)

    def _key(self, item: Item, shown: Event, by: Key) -> int:
        found = values(Source(by), shown, item.envelope.sender, self._stopwatch)
        if found and isinstance(found[0], dict):
            self._stopwatch.spend(MANY_STEPS)
        return shard_key(found)

    def _cut(self, item: Item, view: View) -> Cut:
        if item.cuts is None:
            item.cuts = {}
        cut = item.cuts.get(view.fields)
        if cut is None:
            # Its policies make the views. And hidden fields take time, so no subscriber may pay.
            previous = self._stopwatch.switch_to_publisher(item.envelope.sender.org)
            if len(item.cuts) >= _FREE_CUTS:
                self._stopwatch.spend(MANY_STEPS)
            cut = item.cuts[view.fields] = Cut(view.cut(item.event))
            self._stopwatch.switch(previous)
        return cut

    def _cut_number(self, item: Item, view: View) -> int:
        cut = self._cut(item, view)
        if cut.number is None:
            cut.number = len(self._cuts)
            self._cuts.append(_serialise(cut.shown))
            self._bytes_free -= len(self._cuts[-1])
        return cut.number


def _serialise(event: Event) -> bytes:
    # PyPy is much quicker at ASCII, but escapes would make other text up to three times as large.
    text = _ASCII_ENCODER.encode(event)
    return (strict_json.dumps(event) if "\\u" in text else text).encode()
