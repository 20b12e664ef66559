"""Finds the filters that an event may match, without looking at most of them.

`plan` reduces a filter to cheap terms. A tree of `node`s files each filter under its terms, in
`tables` (equality, prefixes), a `grid` (bounded ranges, geofences) or `bitsets` (thresholds).
What terms cannot express stays in the filter's residual, for the caller to evaluate.
"""

from __future__ import annotations

from typing import Generic, TypeVar

from pubsub_matcher.index.attributes import Catalog, Probe
from pubsub_matcher.index.node import Node
from pubsub_matcher.index.plan import Entry
from pubsub_matcher.index.terms import Posting

__all__ = ["Catalog", "Entry", "Index", "Probe"]

E = TypeVar("E", bound=Entry)


class Index(Generic[E]):
    """An entry matches an event exactly when `search` finds it and its `residual` holds."""

    def __init__(self) -> None:
        self._root = Node()
        self._searches = 0

    def add(self, entry: E) -> None:
        for terms in entry.alternatives:
            self._root.add(Posting(entry, terms))

    def remove(self, entry: E) -> None:
        for terms in entry.alternatives:
            self._root.remove(Posting(entry, terms))

    def is_empty(self) -> bool:
        return self._root.is_empty()

    def search(self, probe: Probe) -> list[E]:
        found: list[E] = []
        self._root.search(probe, found)
        if len(found) < 2:
            return found
        # An entry with several alternatives, or an event with lists, can be found twice.
        self._searches += 1
        distinct = []
        for entry in found:
            if entry.last_search != self._searches:
                entry.last_search = self._searches
                distinct.append(entry)
        return distinct
