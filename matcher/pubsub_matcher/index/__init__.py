"""Finds the filters that events may match, without looking at most of them.

`plans` reduces a filter to cheap `terms`. A tree of `node`s files each filter under its terms, in
`tables` (equality, prefixes), a `grid` (bounded ranges, geofences) or `bitsets` (thresholds).
What terms cannot express stays in the filter's residual, for the caller to evaluate.

A search takes many events at once, and each structure runs over all that reach it. On PyPy a call
to a function with a loop costs as much as a look-up, and this way such calls are made once a
structure, not once an event. For the same reason the innermost loops are written out in place.
"""

from __future__ import annotations

from typing import Generic, TypeVar

from pubsub_matcher.index.attributes import Catalog, Probe, readings_of
from pubsub_matcher.index.footprint import Footprint
from pubsub_matcher.index.node import Node
from pubsub_matcher.index.plans import Alternatives, plan
from pubsub_schemas.evaluator import Meter

__all__ = ["Alternatives", "Catalog", "Footprint", "Index", "Probe", "plan", "readings_of"]

E = TypeVar("E")
P = TypeVar("P", bound=Probe)


class _Unmetered:
    def spend(self, steps: int) -> None:
        """The JIT makes nothing of a call to this."""


_UNMETERED = _Unmetered()


class Index(Generic[E]):
    """An entry matches an event exactly when `search` finds it and its plan's residual holds."""

    def __init__(self) -> None:
        self._root = Node(depth=0)
        self.size = 0  # alternatives held, which bounds what one event can find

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
        """In no order. A pair repeats only for several alternatives, or if `probe.had_lists`."""
        found: list[tuple[P, E]] = []
        self._root.search(probes, found, meter)
        return found
