"""The filter index: finds the filters that events may match, without looking at most of them.

`plans` reduces a filter to cheap tests, its `terms`. A tree of `node`s stores each filter under its
terms, in `tables` (equality, prefixes), a `grid` (bounded ranges, geofences) or `bitsets`
(thresholds). What terms cannot express is the filter's residual, which the caller must evaluate.

A search takes many events at once, and each structure runs over all the events that reach it. On
PyPy, calling a function that has a loop costs as much as a look-up, and this way such a call is
made once for each structure, not once for each event. For the same reason the innermost loops are
written out in place.
"""

from __future__ import annotations

from typing import Generic, TypeVar

from pubsub_matcher.index.attributes import Catalog, Probe, memo_of
from pubsub_matcher.index.footprint import Footprint
from pubsub_matcher.index.node import Node
from pubsub_matcher.index.plans import Alternatives, plan
from pubsub_schemas.evaluator import Meter

__all__ = ["Alternatives", "Catalog", "Footprint", "Index", "Probe", "memo_of", "plan"]

E = TypeVar("E")
P = TypeVar("P", bound=Probe)


class _Unmetered:
    def spend(self, steps: int) -> None:
        """Counts nothing. PyPy's JIT removes the call altogether."""


_UNMETERED = _Unmetered()


class Index(Generic[E]):
    """Holds entries (subscriptions or policies), each under the terms of its filter.

    An entry matches an event exactly when `search` finds it and its plan's residual holds.
    """

    def __init__(self) -> None:
        self._root = Node(depth=0)
        self.size = 0  # The number of alternatives held, which bounds what one event can find.

    def add(self, entry: E, alternatives: Alternatives) -> None:
        self.size += len(alternatives)
        for terms in alternatives:
            self._root.add(entry, terms)

    def remove(self, entry: E, alternatives: Alternatives) -> None:
        self.size -= len(alternatives)
        for terms in alternatives:
            self._root.remove(entry, terms)

    def is_empty(self) -> bool:
        return self._root.is_empty()

    def search(self, probes: list[P], meter: Meter = _UNMETERED) -> list[tuple[P, E]]:
        """Returns (probe, entry) pairs, in no order.

        A pair can repeat only if the entry has several alternatives, or if `probe.had_lists`.
        """
        found: list[tuple[P, E]] = []
        self._root.search(probes, found, meter)
        return found
