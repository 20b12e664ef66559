"""Puts the answer to a batch together."""

from __future__ import annotations

import json

from pubsub_policy.views import View
from pubsub_schemas import strict_json
from pubsub_schemas.link import WHOLE, Answer, Hits
from pubsub_schemas.paths import Event, Path

_HIT_BYTES = 64  # About what a hit costs the proxy to hold, beside its ids.
_ASCII_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Tally:
    """One reader's hits."""

    def __init__(self, reader: int) -> None:
        self.reader = reader
        self.last_event = -1
        self.events: list[int] = []
        self.views: list[int] = []
        self.ids: list[bytes] = []  # Each after its separator.


class AnswerBuilder:
    """Events come in order. Each is cut and serialised once a view, however many share it."""

    def __init__(self) -> None:
        self.size = 0
        self._tallies: list[Tally] = []
        self._cuts: list[bytes] = []
        self._cut_event = -1
        self._cuts_by_view: dict[frozenset[Path], _Cut] = {}

    def shown(self, number: int, event: Event, view: View) -> Event:
        return event if view.whole else self._cut(number, event, view).shown

    def add(self, tally: Tally, number: int, event: Event, view: View, name: bytes) -> None:
        if tally.last_event == number:
            tally.ids.append(b" ")
        else:
            if tally.events:
                tally.ids.append(b"\n")
            else:
                self._tallies.append(tally)
            tally.last_event = number
            tally.events.append(number)
            tally.views.append(WHOLE if view.whole else self._cut_number(number, event, view))
            self.size += _HIT_BYTES
        tally.ids.append(name)
        self.size += len(name) + 1

    def finish(self, events_done: int) -> Answer:
        hits = [
            Hits(each.reader, each.events, each.views, b"".join(each.ids).split(b"\n"))
            for each in self._tallies
        ]
        return Answer(events_done, hits, self._cuts)

    def _cut(self, number: int, event: Event, view: View) -> _Cut:
        if self._cut_event != number:
            self._cut_event, self._cuts_by_view = number, {}
        cut = self._cuts_by_view.get(view.fields)
        if cut is None:
            cut = self._cuts_by_view[view.fields] = _Cut(view.cut(event))
        return cut

    def _cut_number(self, number: int, event: Event, view: View) -> int:
        cut = self._cut(number, event, view)
        if cut.number is None:
            cut.number = len(self._cuts)
            self._cuts.append(_serialise(cut.shown))
            self.size += len(self._cuts[-1])
        return cut.number


class _Cut:
    def __init__(self, shown: Event) -> None:
        self.shown = shown
        self.number: int | None = None


def _serialise(event: Event) -> bytes:
    # PyPy is much quicker at ASCII, but escapes would make other text up to three times as large.
    text = _ASCII_ENCODER.encode(event)
    return (strict_json.dumps(event) if "\\u" in text else text).encode()
