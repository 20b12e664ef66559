"""Learns which subscriptions the broker names for each event, and checks that by a plain scan.

Scanning 100,000 filters for every event would take too long. So every id that arrives is checked
against its own filter, which finds all false matches, and a seeded sample of events is scanned in
full, which finds missed ones. The timed runs must then repeat these answers exactly.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Any

from pubsub_loadgen.broker.errors import RunFailed, WrongDelivery
from pubsub_loadgen.broker.tape import SEQ
from pubsub_loadgen.workloads import Event, Filter

Answers = list[list[str] | None]  # For each event, the ids it comes with; None if it does not come.

_SCANNED_CONSTRAINTS = 8_000_000  # A second or two.
_SAMPLE_MIN = 50
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "prefix": str.startswith,
}


class Survey:
    """A subscription's id is its filter's place in `filters`."""

    def __init__(self, filters: Sequence[Filter], events: Sequence[Event], seed: int = 1) -> None:
        self._filters = {str(place): constraints for place, constraints in enumerate(filters)}
        self._events = events
        affordable = _SCANNED_CONSTRAINTS // sum(map(len, filters))
        size = min(len(events), max(_SAMPLE_MIN, affordable))
        self.sample = Random(seed).sample(range(len(events)), size)

    def to_publish(self) -> list[Event]:
        """The pool, then one more event that is sure to arrive, which marks its end."""
        last = next((event for event in self._events if self._scan(event)), None)
        if last is None:
            raise RunFailed("no event matches any subscription", "use more subscriptions")
        return [{SEQ: seq, **event} for seq, event in enumerate([*self._events, last])]

    def answers(self, arrived: Iterable[dict[str, Any]]) -> Answers:
        """`arrived` has the events of a stream's frames, up to but without the end mark."""
        answers: Answers = [None] * len(self._events)
        previous = -1
        for delivery in arrived:
            seq, ids = delivery["data"][SEQ], sorted(delivery["subscriptions"])
            if not previous < seq < len(answers):
                raise WrongDelivery(f"event {seq} came after event {previous}")
            if delivery["data"] != {SEQ: seq, **self._events[seq]}:
                raise WrongDelivery(f"event {seq} was changed on the way")
            if not ids or ids != self._matching(set(ids) & self._filters.keys(), self._events[seq]):
                raise WrongDelivery(f"event {seq} came for {ids}, which are not all its matches")
            answers[seq], previous = ids, seq
        for seq in self.sample:
            got, wanted = answers[seq] or [], self._scan(self._events[seq])
            if got != wanted:
                raise WrongDelivery(f"event {seq} came for {got}, but a plain scan gives {wanted}")
        return answers

    def _scan(self, event: Event) -> list[str]:
        return self._matching(self._filters, event)

    def _matching(self, ids: Iterable[str], event: Event) -> list[str]:
        return sorted(each for each in ids if _matches(self._filters[each], event))


def _matches(constraints: Filter, event: Event) -> bool:
    """Right for the workloads only, whose keys are flat and always there. It needs to be quick."""
    for constraint in constraints:
        if not _RELATIONS[constraint["op"]](event[constraint["key"]], constraint["val"]):
            return False
    return True
