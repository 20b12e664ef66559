"""Hash tables from the value of one attribute to the node of the filters that ask for it.

A prefix table hashes prefixes too. It looks up the start of the event's string once for each
length of prefix that it holds, and real prefixes come in few lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from pubsub_matcher.index.attributes import ABSENT, SEVERAL, Attribute, Probe
from pubsub_matcher.index.terms import Keyed, Posting

if TYPE_CHECKING:
    from pubsub_matcher.index.node import Node


class EqualityTable:
    def __init__(self, attribute: Attribute, new_node: Callable[[], Node]) -> None:
        self._attribute = attribute
        self._new_node = new_node
        self._nodes: dict[Hashable, Node] = {}

    def is_empty(self) -> bool:
        return not self._nodes

    def crowding(self, term: Keyed) -> int:
        """How many postings already ask for what the term asks for."""
        return sum(self._nodes[key].size for key in term.keys if key in self._nodes)

    def add(self, posting: Posting, term: Keyed) -> None:
        rest = posting.past(term)
        for key in term.keys:
            if key not in self._nodes:
                self._nodes[key] = self._new_node()
                self._count(key, 1)
            self._nodes[key].add(rest)

    def remove(self, posting: Posting, term: Keyed) -> bool:
        rest, removed = posting.past(term), False
        for key in term.keys:
            node = self._nodes.get(key)
            if node is not None and node.remove(rest):
                removed = True
                if node.is_empty():
                    del self._nodes[key]
                    self._count(key, -1)
        return removed

    def search(self, probe: Probe, found: list[Any]) -> None:
        key = self._attribute.key(probe)
        if key is SEVERAL:
            for each in set(self._attribute.keys(probe)):
                self._search_key(each, probe, found)
        elif key is not ABSENT:
            self._search_key(key, probe, found)

    def _search_key(self, key: Hashable, probe: Probe, found: list[Any]) -> None:
        node = self._nodes.get(key)
        if node is not None:
            node.search(probe, found)

    def _count(self, key: Any, change: int) -> None:
        """A key came or went."""


class PrefixTable(EqualityTable):
    def __init__(self, attribute: Attribute, new_node: Callable[[], Node]) -> None:
        super().__init__(attribute, new_node)
        self._keys_by_length: dict[int, int] = {}

    def _search_key(self, key: Hashable, probe: Probe, found: list[Any]) -> None:
        if isinstance(key, str):
            for length in self._keys_by_length:
                if length <= len(key):
                    super()._search_key(key[:length], probe, found)

    def _count(self, key: Any, change: int) -> None:
        count = self._keys_by_length.pop(len(key), 0) + change
        if count:
            self._keys_by_length[len(key)] = count
