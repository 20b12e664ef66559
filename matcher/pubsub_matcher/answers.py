"""Puts the answer to a batch together."""

from __future__ import annotations

import json
from collections.abc import Callable

from pubsub_policy.views import View
from pubsub_schemas import strict_json
from pubsub_schemas.link import WHOLE, Answer, Hits
from pubsub_schemas.paths import Event, Path

# An answer ends early once it is this large, or has taken this long. So a batch always makes
# progress, however costly its filters, and the proxy never takes a busy matcher for a dead one.
ANSWER_BYTES_MAX = 4 * 1024 * 1024
ANSWER_SECONDS_MAX = 0.25

_STEPS_PER_CLOCK = 64  # Reading the clock costs as much as several hits.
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

    def __init__(self, bytes_max: int, clock_s: Callable[[], float]) -> None:
        self._bytes_free = bytes_max
        self._clock_s = clock_s
        self._deadline_s = clock_s() + ANSWER_SECONDS_MAX
        self.steps = 0  # of work since the clock was last read
        self._tallies: list[Tally] = []
        self._cuts: list[bytes] = []
        self._cut_event = -1
        self._cuts_by_view: dict[frozenset[Path], _Cut] = {}

    def is_full(self) -> bool:
        return self._bytes_free < 0 or (self.steps >= _STEPS_PER_CLOCK and self.is_late())

    def is_late(self) -> bool:
        self.steps = 0
        return self._clock_s() > self._deadline_s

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
            self._bytes_free -= _HIT_BYTES
        tally.ids.append(name)
        self._bytes_free -= len(name) + 1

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
            self._bytes_free -= len(self._cuts[-1])
        return cut.number


class _Cut:
    def __init__(self, shown: Event) -> None:
        self.shown = shown
        self.number: int | None = None


def _serialise(event: Event) -> bytes:
    # PyPy is much quicker at ASCII, but escapes would make other text up to three times as large.
    text = _ASCII_ENCODER.encode(event)
    return (strict_json.dumps(event) if "\\u" in text else text).encode()
