"""A node of the index's tree. The tree grows only where there are many filters to tell apart.

A node keeps a handful of filters in a chain, which it scans. When it has more, it opens a table on
the attribute in which they differ most. Filters that share a value there go to a child node, to be
split again. So a term that nearly all filters share, such as an event type, is picked last or not
at all. Filters that have only ranges left go to a grid or to bitsets.

Nothing points upwards: a removal follows the filter's terms down again.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

from pubsub_matcher.index.attributes import Attribute, Axis, Found, Probes
from pubsub_matcher.index.bitsets import Bitsets
from pubsub_matcher.index.grid import Box, Grid, box_of
from pubsub_matcher.index.postings import CHAIN_MAX, Posting, length, links, scan, unlink
from pubsub_matcher.index.tables import EqualityTable, PrefixTable
from pubsub_matcher.index.terms import Among, Keyed, Prefix, Range, Terms
from pubsub_schemas.meter import Meter

_DEPTH_MAX = 8  # A node at this depth opens no table or grid, only bitsets.

_TableKey = tuple[Attribute, bool]  # The attribute, and whether the table holds prefixes.


class Node:
    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._chain: Posting | None = None
        self._tables: dict[_TableKey, EqualityTable] = {}
        self._grids: dict[tuple[Axis, Axis], Grid] = {}
        self._bitsets: Bitsets | None = None
        # The tables, grids and bitsets, as searches last listed them. The list is never altered.
        self._parts: list[EqualityTable | Grid | Bitsets] | None = None
        self.size = CHAIN_MAX  # Only an estimate, for choosing a table: removals do not lower it.

    def is_empty(self) -> bool:
        return not (self._chain or self._tables or self._grids or self._bitsets)

    def add(self, entry: Any, terms: Terms) -> None:
        self.size += 1
        if self._store(entry, terms):
            return
        self._chain = Posting(entry, terms, self._chain)
        if length(self._chain) > CHAIN_MAX:
            waiting, self._chain = list(links(self._chain)), None
            self._parts = None
            self._open_for([posting.terms for posting in waiting])
            for posting in waiting:
                if not self._store(posting.entry, posting.terms):
                    self._chain = Posting(posting.entry, posting.terms, self._chain)

    def remove(self, entry: Any, terms: Terms, meter: Meter) -> None:
        """Removes the entry from every place where these terms could have put it.

        It works from the top down. While it is suspended, additions can only move the entry further
        down, where it has yet to look.
        """
        self._chain = unlink(self._chain, entry)
        for term in self._keyed(terms):
            if table := self._tables.get(key := _table_key(term)):
                table.remove(entry, terms, term, meter)
                if table.is_empty() and self._tables.get(key) is table:
                    del self._tables[key]
                    self._parts = None
        if (box := self._box(terms)) and (grid := self._grids.get(_grid_key(box))):
            grid.remove(entry, terms, box)
            if grid.is_empty():
                del self._grids[_grid_key(box)]
                self._parts = None
        if self._bitsets is not None:
            self._bitsets.remove(entry)
            if self._bitsets.is_empty():
                self._bitsets = self._parts = None

    def search(self, probes: Probes, found: Found, meter: Meter) -> None:
        chain, parts = self._chain, self._parts
        if parts is None:
            parts = self._parts = [*self._tables.values(), *self._grids.values()]
            if self._bitsets is not None:
                parts.append(self._bitsets)
        if chain is not None:
            scan([(probe, chain) for probe in probes], found, meter)
        for part in parts:
            part.search(probes, found, meter)

    def _store(self, entry: Any, terms: Terms) -> bool:
        """Puts the entry in the existing structure that suits it best. False if none does."""
        if keyed := self._keyed(terms):
            choices = [term for term in keyed if _table_key(term) in self._tables]
            if choices:
                term = min(choices, key=lambda each: self._tables[_table_key(each)].occupancy(each))
                self._tables[_table_key(term)].add(entry, terms, term)
            return bool(choices)
        if box := self._box(terms):
            if grid := self._grids.get(_grid_key(box)):
                grid.add(entry, terms, box)
            return grid is not None
        if self._bitsets is not None:
            self._bitsets.add(Posting(entry, terms))
        return self._bitsets is not None

    def _open_for(self, waiting: list[Terms]) -> None:
        """Creates a table, a grid or bitsets that will take at least one of these filters."""
        seen: dict[_TableKey, set[Hashable]] = {}
        for terms in waiting:
            for term in self._keyed(terms):
                seen.setdefault(_table_key(term), set()).add(term.keys)
        if seen:
            key = attribute, by_prefix = max(seen, key=lambda each: len(seen[each]))
            kind = PrefixTable if by_prefix else EqualityTable
            self._tables[key] = kind(attribute, partial(Node, self._depth + 1))
        elif box := self._box(waiting[0]):
            self._grids[_grid_key(box)] = Grid(*_grid_key(box), partial(Node, _DEPTH_MAX))
        else:
            self._bitsets = Bitsets()

    def _keyed(self, terms: Terms) -> list[Keyed]:
        """Returns the terms under which a table of this node could store the filter."""
        if self._depth >= _DEPTH_MAX:
            return []
        keyed = (term for term in terms if not isinstance(term, Range))
        return [term for term in keyed if not isinstance(term, Among) or term.is_key]

    def _box(self, terms: Terms) -> Box | None:
        return box_of(terms) if self._depth < _DEPTH_MAX else None


def _table_key(term: Keyed) -> _TableKey:
    return term.attribute, isinstance(term, Prefix)


def _grid_key(box: Box) -> tuple[Axis, Axis]:
    return box[0].axis, box[1].axis
