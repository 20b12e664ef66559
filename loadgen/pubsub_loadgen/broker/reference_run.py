"""An untimed reference run, which establishes the subscriptions that each event should match.

Testing 100,000 filters against every event would take too long. Instead, the events go through the
broker once. Each delivered subscription id is checked against its own filter, which finds every
false match. A seeded sample of the events is tested against all filters, which looks for missed
matches. The timed runs must then reproduce these deliveries exactly.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import Any

from pubsub_loadgen.broker.errors import RunFailed, WrongDelivery
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.workloads import Event, Filter

# For each event, the sorted ids of the subscriptions that it matches, or None if it is not
# delivered.
ExpectedMatches = list[list[str] | None]

_SCANNED_CONSTRAINTS = 8_000_000  # Sizes the sample so that scanning it takes a second or two.
_SAMPLE_MIN = 50
_RELATIONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "prefix": str.startswith,
}


class ReferenceRun:
    """Checks the deliveries of a reference run. A subscription's id is its index in `filters`."""

    def __init__(self, filters: Sequence[Filter], events: Sequence[Event], seed: int = 1) -> None:
        self._filters = {str(index): constraints for index, constraints in enumerate(filters)}
        self._events = events
        affordable = _SCANNED_CONSTRAINTS // sum(map(len, filters))
        size = min(len(events), max(_SAMPLE_MIN, affordable))
        self.sample = Random(seed).sample(range(len(events)), size)

    def to_publish(self) -> list[Event]:
        """The numbered events, followed by an end marker: one more event that is sure to match."""
        last = next((event for event in self._events if self._scan(event)), None)
        if last is None:
            raise RunFailed("no event matches any subscription", "use more subscriptions")
        return [{SEQ: seq, **event} for seq, event in enumerate([*self._events, last])]

    def expected_matches(self, arrived: Iterable[dict[str, Any]]) -> ExpectedMatches:
        """Checks the delivered events, without the end marker, and returns each event's matches."""
        expected: ExpectedMatches = [None] * len(self._events)
        previous = -1
        for delivery in arrived:
            seq, ids = delivery["data"][SEQ], sorted(delivery["subscriptions"])
            if not previous < seq < len(expected):
                raise WrongDelivery(f"event {seq} came after event {previous}")
            if delivery["data"] != {SEQ: seq, **self._events[seq]}:
                raise WrongDelivery(f"event {seq} was changed on the way")
            if not ids or ids != self._matching(set(ids) & self._filters.keys(), self._events[seq]):
                raise WrongDelivery(f"event {seq} came for {ids}, which are not all its matches")
            expected[seq], previous = ids, seq
        for seq in self.sample:
            got, wanted = expected[seq] or [], self._scan(self._events[seq])
            if got != wanted:
                raise WrongDelivery(f"event {seq} came for {got}, but a plain scan gives {wanted}")
        return expected

    def _scan(self, event: Event) -> list[str]:
        return self._matching(self._filters, event)

    def _matching(self, ids: Iterable[str], event: Event) -> list[str]:
        return sorted(each for each in ids if matches(self._filters[each], event))


def matches(constraints: Filter, event: Event) -> bool:
    """A fast evaluator, correct only for the workloads, whose keys are flat and always present."""
    for constraint in constraints:
        if not _RELATIONS[constraint["op"]](event[constraint["key"]], constraint["val"]):
            return False
    return True
