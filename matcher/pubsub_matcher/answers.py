"""Builds the answer to a batch: each reader's hits, and the projected events they refer to."""

from __future__ import annotations

import json

from pubsub_matcher.items import Item, Projection
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_policy.views import View
from pubsub_schemas import strict_json
from pubsub_schemas.evaluator import MANY_STEPS, values
from pubsub_schemas.filters import Source
from pubsub_schemas.link import WHOLE, Answer, Hits
from pubsub_schemas.paths import Event, Key
from pubsub_schemas.shards import shard_key

ANSWER_BYTES_MAX = 4 * 1024 * 1024  # An answer ends early once it is this large.

_FREE_PROJECTIONS = 4  # Making this many projections of one event is not timed.
_HIT_BYTES = 64  # About what a hit costs the proxy to hold, beside its ids.
_ASCII_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class ReaderHits:
    """One reader's hits in one batch, as the parallel lists that `link.Hits` describes."""

    def __init__(self, reader: int, by: Key | None) -> None:
        self.reader = reader
        self.by = by
        self.last_event = -1
        self.events: list[int] = []
        self.views: list[int] = []
        # Subscription ids, with a space between them, or a newline between events.
        self.ids: list[bytes] = []
        self.keys: list[int] = []


class AnswerBuilder:
    """Collects hits, which must be added in the order of their events.

    An event is projected and serialised once for each view, however many readers share the view.
    """

    def __init__(self, bytes_max: int, stopwatch: Stopwatch) -> None:
        self._bytes_free = bytes_max
        self._stopwatch = stopwatch
        self._hits: list[ReaderHits] = []
        self._projections: list[bytes] = []

    def is_full(self) -> bool:
        return self._bytes_free < 0

    def shown(self, item: Item, view: View) -> Event:
        return item.event if view.whole else self._project(item, view).shown

    def add(self, hits: ReaderHits, item: Item, view: View, name: bytes) -> None:
        """Records that the reader's subscription with the id `name` gets the item in that view."""
        if hits.last_event == item.number:
            hits.ids.append(b" ")
        else:
            # Computing the shard key may raise Overrun. It comes first, so that the parallel lists
            # are never left with different lengths.
            if hits.by is not None:
                hits.keys.append(self._key(item, self.shown(item, view), hits.by))
            if hits.events:
                hits.ids.append(b"\n")
            else:
                self._hits.append(hits)
            hits.last_event = item.number
            hits.events.append(item.number)
            hits.views.append(WHOLE if view.whole else self._projection_number(item, view))
            self._bytes_free -= _HIT_BYTES
        hits.ids.append(name)
        self._bytes_free -= len(name) + 1

    def finish(self, events_done: int, overran: tuple[str, ...] = ()) -> Answer:
        hits = [
            Hits(each.reader, each.events, each.views, b"".join(each.ids).split(b"\n"), each.keys)
            for each in self._hits
        ]
        costly, policy_s = self._stopwatch.costly(), self._stopwatch.policy_s()
        return Answer(events_done, hits, self._projections, 0.0, costly, overran, policy_s)

    def _key(self, item: Item, shown: Event, by: Key) -> int:
        found = values(Source(by), shown, item.envelope.sender, self._stopwatch)
        if found and isinstance(found[0], dict):
            self._stopwatch.spend(MANY_STEPS)
        return shard_key(found)

    def _project(self, item: Item, view: View) -> Projection:
        if item.projections is None:
            item.projections = {}
        projection = item.projections.get(view.fields)
        if projection is None:
            # The publisher pays, since its policies define the views. Projecting also takes time on
            # hidden fields, which a charge to the subscriber would reveal.
            previous = self._stopwatch.switch_to_publisher(item.envelope.sender.org)
            if len(item.projections) >= _FREE_PROJECTIONS:
                self._stopwatch.spend(MANY_STEPS)
            projection = item.projections[view.fields] = Projection(view.cut(item.event))
            self._stopwatch.switch(previous)
        return projection

    def _projection_number(self, item: Item, view: View) -> int:
        projection = self._project(item, view)
        if projection.number is None:
            projection.number = len(self._projections)
            self._projections.append(_serialise(projection.shown))
            self._bytes_free -= len(self._projections[-1])
        return projection.number


def _serialise(event: Event) -> bytes:
    # PyPy encodes to ASCII much faster, but its escapes would make other text up to three times as
    # large. So an event that needed escapes is encoded again, as UTF-8.
    text = _ASCII_ENCODER.encode(event)
    return (strict_json.dumps(event) if "\\u" in text else text).encode()
