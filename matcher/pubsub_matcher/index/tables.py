"""Hash tables from the value of one attribute to the filters that ask for that value.

Under each key is a chain or, once that is too long, a subtree that splits its filters further.

A prefix table's keys are prefixes. It looks up the start of the event's string once for each length
of prefix that it holds, which is cheap because real prefixes come in few lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, MutableMapping
from typing import Any

from pubsub_matcher.index import sharded_dict
from pubsub_matcher.index.attributes import ABSENT, SEVERAL, Attribute, Found, Probe, Probes
from pubsub_matcher.index.postings import CHAIN_MAX, Posting, Subtree, length, links, scan, unlink
from pubsub_matcher.index.terms import Keyed, Terms, without
from pubsub_schemas.meter import CHARS_PER_STEP, Meter, metered

_REMOVAL_STEPS = 16


class EqualityTable:
    def __init__(self, attribute: Attribute, new_subtree: Callable[[], Subtree]) -> None:
        self._attribute = attribute
        self._new_subtree = new_subtree
        self._children: MutableMapping[Hashable, Posting | Subtree] = {}

    def is_empty(self) -> bool:
        return not self._children

    def occupancy(self, term: Keyed) -> int:
        """Estimates how many filters are already stored under the term's keys."""
        children = (self._children.get(key) for key in term.keys)
        return sum(length(c) if c is None or isinstance(c, Posting) else c.size for c in children)

    def add(self, entry: Any, terms: Terms, term: Keyed) -> None:
        rest = without(terms, term)
        alone = Posting(entry, rest)  # One object serves all keys that no other filter has.
        for key in term.keys:
            child = self._children.get(key)
            if child is None:
                self._key_changed(key, 1)
                self._children[key] = alone
            elif not isinstance(child, Posting):
                child.add(entry, rest)
            elif length(child) < CHAIN_MAX:
                self._children[key] = Posting(entry, rest, child)
            else:
                subtree = self._children[key] = self._new_subtree()
                for posting in links(Posting(entry, rest, child)):
                    subtree.add(posting.entry, posting.terms)
        if len(self._children) > sharded_dict.PLAIN_KEYS_MAX and type(self._children) is dict:
            self._children = sharded_dict.ShardedDict(self._children)

    def remove(self, entry: Any, terms: Terms, term: Keyed, meter: Meter) -> None:
        for key in term.keys:
            meter.spend(_REMOVAL_STEPS)
            child = self._children.get(key)
            if isinstance(child, Posting):
                if (rest := unlink(child, entry)) is None:
                    self._delete(key)
                else:
                    self._children[key] = rest
            elif child is not None:
                child.remove(entry, without(terms, term), meter)
                if child.is_empty() and self._children.get(key) is child:
                    self._delete(key)

    def _delete(self, key: Hashable) -> None:
        del self._children[key]
        self._key_changed(key, -1)

    def search(self, probes: Probes, found: Found, meter: Meter) -> None:
        chains: list[tuple[Probe, Posting]] = []
        descending: dict[Subtree, list[Probe]] = {}
        meter.spend(len(probes))
        for probe, key in self._lookups(probes, meter):
            meter.spend(1)
            child = self._children.get(key)
            if isinstance(child, Posting):
                chains.append((probe, child))
            elif child is not None:
                descending.setdefault(child, []).append(probe)
        scan(chains, found, meter)
        for subtree, subset in descending.items():
            subtree.search(subset, found, meter)

    def _lookups(self, probes: Probes, meter: Meter) -> list[tuple[Probe, Any]]:
        """Returns the keys to look up, each with the probe that it is for."""
        lookups = []
        for probe in probes:
            key = self._attribute.key(probe)
            if key is SEVERAL:
                probe.may_repeat = True
                lookups += self._present_keys(probe, meter)
            elif key is not ABSENT:
                lookups.append((probe, key))
        return lookups

    def _present_keys(self, probe: Probe, meter: Meter) -> list[tuple[Probe, Any]]:
        """For a probe with several values: returns those that are keys of this table."""
        keys, children = self._attribute.keys(probe), self._children
        if len(children) < len(keys):
            return [(probe, key) for key in metered(list(children), meter) if key in keys]
        return [(probe, key) for key in metered(keys, meter) if key in children]

    def _key_changed(self, key: Any, change: int) -> None:
        """A hook for subclasses: a key was added (`change` is 1) or removed (-1)."""


class PrefixTable(EqualityTable):
    def __init__(self, attribute: Attribute, new_subtree: Callable[[], Subtree]) -> None:
        super().__init__(attribute, new_subtree)
        self._keys_by_length: dict[int, int] = {}
        self._sizes: list[int] | None = None  # The same lengths, in a list that is never altered.

    def _listed_sizes(self) -> list[int]:
        if self._sizes is None:
            self._sizes = list(self._keys_by_length)
        return self._sizes

    def _lookups(self, probes: Probes, meter: Meter) -> list[tuple[Probe, Any]]:
        lookups = []
        sizes = self._listed_sizes()
        for probe in probes:
            text = self._attribute.key(probe)
            if isinstance(text, str):
                for size in sizes:
                    meter.spend(1 + size // CHARS_PER_STEP)
                    if size <= len(text):
                        lookups.append((probe, text[:size]))
            elif text is SEVERAL:
                probe.may_repeat = True
                lookups += self._present_keys(probe, meter)
        return lookups

    def _present_keys(self, probe: Probe, meter: Meter) -> list[tuple[Probe, Any]]:
        starts: dict[str, tuple[Probe, str]] = {}
        for size in self._listed_sizes():
            for text in metered(self._attribute.keys(probe), meter, 2 + size // CHARS_PER_STEP):
                if isinstance(text, str) and (start := text[:size]) in self._children:
                    starts[start] = probe, start
        return list(starts.values())

    def _key_changed(self, key: Any, change: int) -> None:
        self._sizes = None
        count = self._keys_by_length.pop(len(key), 0) + change
        if count:
            self._keys_by_length[len(key)] = count
