"""The filter index: finds the filters that events may match, without looking at most of them.

`plans` reduces a filter to cheap tests, its `terms`. A tree of `node`s stores each filter under its
terms, in `tables` (equality, prefixes), a `grid` (bounded ranges, geofences) or `bitsets`
(thresholds). What terms cannot express is the filter's residual, which the caller must evaluate.

A search takes many events at once, and each structure runs over all the events that reach it. On
PyPy, calling a function that has a loop costs as much as a look-up, and this way such a call is
made once for each structure, not once for each event. For the same reason the innermost loops are
written out in place.

Searches and changes may be suspended wherever they call `Meter.spend`, while others go on. A search
is sure to find an entry that is in the index from its start to its end. For that, one alternative
is added without a suspension, chains are never altered, and a search takes its own copy of any
collection that it is suspended in.
"""

from __future__ import annotations

from typing import Generic, TypeVar

from pubsub_matcher.index.attributes import Catalog, Probe
from pubsub_matcher.index.footprint import Footprint
from pubsub_matcher.index.node import Node
from pubsub_matcher.index.plans import Alternatives, plan
from pubsub_matcher.index.postings import Posting, scan
from pubsub_matcher.index.terms import copies
from pubsub_schemas.meter import UNMETERED, Meter

__all__ = [
    "Alternatives",
    "Catalog",
    "Footprint",
    "Index",
    "Probe",
    "find_by_scan",
    "plan",
    "scan_steps",
]

E = TypeVar("E")
P = TypeVar("P", bound=Probe)

_STEPS_PER_TERM_COPY = 8


class Index(Generic[E]):
    """Holds entries (subscriptions or policies), each under the terms of its filter.

    An entry matches an event exactly when `search` finds it and its plan's residual holds.
    """

    def __init__(self) -> None:
        self._root = Node(depth=0)
        self.size = 0  # The number of alternatives held, which bounds what one event can find.
        self._changes = 0

    def add(self, entry: E, alternatives: Alternatives, meter: Meter = UNMETERED) -> None:
        for terms in alternatives:
            meter.spend(_STEPS_PER_TERM_COPY * (copies(terms) + len(terms)))
            self.size += 1
            self._changes += 1
            self._root.add(entry, terms)

    def remove(self, entry: E, alternatives: Alternatives, meter: Meter = UNMETERED) -> None:
        for terms in alternatives:
            meter.spend(_STEPS_PER_TERM_COPY * (1 + len(terms)))
            self._root.remove(entry, terms, meter)
            self.size -= 1
            self._changes += 1

    def is_empty(self) -> bool:
        return self._root.is_empty()

    def search(self, probes: list[P], meter: Meter = UNMETERED) -> list[tuple[P, E]]:
        """Returns (probe, entry) pairs, in no order.

        A pair can repeat only if the entry has several alternatives, or if `probe.may_repeat`.
        """
        found: list[tuple[P, E]] = []
        changes = self._changes
        self._root.search(probes, found, meter)
        if changes != self._changes:  # An entry that was moved may have been met in both places.
            for probe in probes:
                probe.may_repeat = True
        return found


def find_by_scan(
    entry: E, alternatives: Alternatives, probes: list[P], meter: Meter
) -> list[tuple[P, E]]:
    """Returns what `Index.search` would for this one entry, without an index."""
    found: list[tuple[P, E]] = []
    for terms in alternatives:
        posting = Posting(entry, terms)
        scan([(probe, posting) for probe in probes], found, meter)
    return found


def scan_steps(alternatives: Alternatives) -> int:
    """About the steps that `find_by_scan` takes for each probe."""
    return len(alternatives) * (1 + len(alternatives[0]))
