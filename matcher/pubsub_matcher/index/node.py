"""The tree. It grows only where filters crowd, and so finds out by itself what tells them apart.

A node scans a handful of postings. When it has more, it opens a table on the attribute in which
they differ most, and sends them down to nodes that do the same. A term that nearly all filters
share, such as an event type, is picked last or not at all. Postings with only ranges left go to
a grid or to bitsets.

Nothing points upwards: a removal follows the posting's terms down again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

from pubsub_matcher.index.attributes import Attribute, Axis, Probe
from pubsub_matcher.index.bitsets import Bitsets
from pubsub_matcher.index.grid import Grid, box_of
from pubsub_matcher.index.tables import EqualityTable, PrefixTable
from pubsub_matcher.index.terms import Keyed, Posting, Prefix, Range

_SCAN_MAX = 6
_CELL_SCAN_MAX = 24  # In a grid's cell, postings are near the point: most are worth a look.
_DEPTH_MAX = 8
# Filing under several `in` lists multiplies a posting. One list may be of any length.
_COPIES_MAX = 16

_TableKey = tuple[Attribute, bool]


class Node:
    __slots__ = ("_depth", "_fork", "_postings", "size")

    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._postings: list[Posting] = []
        self._fork: _Fork | None = None
        self.size = 0  # postings at or below this node; a guide, not exact

    def is_empty(self) -> bool:
        return not self._postings and self._fork is None

    def add(self, posting: Posting) -> None:
        self.size += 1
        if self._fork is not None and self._fork.take(posting):
            return
        self._postings.append(posting)
        if len(self._postings) > (_SCAN_MAX if self._depth < _DEPTH_MAX else _CELL_SCAN_MAX):
            fork = self._fork = self._fork or _Fork(self._depth)
            fork.open_for(self._postings)
            self._postings = [each for each in self._postings if not fork.take(each)]

    def remove(self, posting: Posting) -> bool:
        """Remove the posting's entry from wherever these terms could have put it."""
        kept = [each for each in self._postings if each.entry is not posting.entry]
        removed = len(kept) < len(self._postings)
        if removed:
            self._postings = kept
        if self._fork is not None and self._fork.remove(posting):
            removed = True
            if self._fork.is_empty():
                self._fork = None
        self.size -= removed
        return removed

    def search(self, probe: Probe, found: list[Any]) -> None:
        for posting in self._postings:
            if posting.holds(probe):
                found.append(posting.entry)
        if self._fork is not None:
            self._fork.search(probe, found)


class _Fork:
    """The structures below one node."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._tables: dict[_TableKey, EqualityTable] = {}
        self._grids: dict[tuple[Axis, Axis], Grid] = {}
        self._bitsets: Bitsets | None = None

    def is_empty(self) -> bool:
        return not self._tables and not self._grids and self._bitsets is None

    def open_for(self, postings: list[Posting]) -> None:
        """Open a structure that will take at least one of the postings."""
        seen: dict[_TableKey, set[Hashable]] = {}
        for posting in postings:
            for term in self._keyed(posting):
                seen.setdefault(_table_key(term), set()).add(term.keys)
        if seen:
            key = attribute, by_prefix = max(seen, key=lambda each: len(seen[each]))
            kind = PrefixTable if by_prefix else EqualityTable
            self._tables[key] = kind(attribute, partial(Node, self._depth + 1))
        elif self._depth < _DEPTH_MAX and (box := box_of(postings[-1])):
            axes = box[0].axis, box[1].axis
            self._grids[axes] = Grid(*axes, partial(Node, _DEPTH_MAX))
        else:
            self._bitsets = Bitsets()

    def take(self, posting: Posting) -> bool:
        """File the posting in the open structure that suits it best, if one suits it."""
        if keyed := self._keyed(posting):
            choices = [term for term in keyed if _table_key(term) in self._tables]
            if choices:
                term = min(choices, key=lambda each: self._tables[_table_key(each)].crowding(each))
                self._tables[_table_key(term)].add(posting, term)
            return bool(choices)
        if self._depth < _DEPTH_MAX and (box := box_of(posting)):
            grid = self._grids.get((box[0].axis, box[1].axis))
            if grid is not None:
                grid.add(posting, box)
            return grid is not None
        if self._bitsets is not None:
            self._bitsets.add(posting)
        return self._bitsets is not None

    def remove(self, posting: Posting) -> bool:
        removed = False
        for term in self._keyed(posting):
            table = self._tables.get(_table_key(term))
            if table is not None and table.remove(posting, term):
                removed = True
                if table.is_empty():
                    del self._tables[_table_key(term)]
        if self._grids and (box := box_of(posting)):
            grid = self._grids.get((box[0].axis, box[1].axis))
            if grid is not None and grid.remove(posting, box):
                removed = True
                if grid.is_empty():
                    del self._grids[box[0].axis, box[1].axis]
        if self._bitsets is not None and self._bitsets.remove(posting.entry):
            removed = True
            if self._bitsets.is_empty():
                self._bitsets = None
        return removed

    def search(self, probe: Probe, found: list[Any]) -> None:
        for table in self._tables.values():
            table.search(probe, found)
        for grid in self._grids.values():
            grid.search(probe, found)
        if self._bitsets is not None:
            self._bitsets.search(probe, found)

    def _keyed(self, posting: Posting) -> list[Keyed]:
        """The terms by which a table here could file the posting."""
        if self._depth >= _DEPTH_MAX:
            return []
        keys_max = math.inf if posting.copies == 1 else max(1, _COPIES_MAX // posting.copies)
        return [t for t in posting.terms if not isinstance(t, Range) and len(t.keys) <= keys_max]


def _table_key(term: Keyed) -> _TableKey:
    return term.attribute, isinstance(term, Prefix)
