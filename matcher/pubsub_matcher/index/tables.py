"""Hash tables from the value of one attribute to the filters that ask for that value.

Under each key is a chain or, once that is too long, a subtree that splits its filters further.

A prefix table's keys are prefixes. It looks up the start of the event's string once for each length
of prefix that it holds, which is cheap because real prefixes come in few lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from pubsub_matcher.index.attributes import ABSENT, SEVERAL, Attribute, Found, Probe, Probes
from pubsub_matcher.index.postings import CHAIN_MAX, Posting, Subtree, length, links, scan, unlink
from pubsub_matcher.index.terms import Keyed, Terms, without
from pubsub_schemas.evaluator import CHARS_PER_STEP, Meter


class EqualityTable:
    def __init__(self, attribute: Attribute, new_subtree: Callable[[], Subtree]) -> None:
        self._attribute = attribute
        self._new_subtree = new_subtree
        self._children: dict[Hashable, Posting | Subtree] = {}

    def is_empty(self) -> bool:
        return not self._children

    def occupancy(self, term: Keyed) -> int:
        """Estimates how many filters are already stored under the term's keys."""
        children = (self._children.get(key) for key in term.keys)
        return sum(length(c) if c is None or isinstance(c, Posting) else c.size for c in children)

    def add(self, entry: Any, terms: Terms, term: Keyed) -> None:
        rest = without(terms, term)
        for key in term.keys:
            child = self._children.get(key)
            if child is None:
                self._key_changed(key, 1)
            if child is not None and not isinstance(child, Posting):
                child.add(entry, rest)
            elif length(child) < CHAIN_MAX:
                self._children[key] = Posting(entry, rest, child)
            else:
                subtree = self._children[key] = self._new_subtree()
                for posting in links(Posting(entry, rest, child)):
                    subtree.add(posting.entry, posting.terms)

    def remove(self, entry: Any, terms: Terms, term: Keyed) -> None:
        for key in term.keys:
            child = self._children.get(key)
            if child is None:
                continue
            if isinstance(child, Posting):
                child = unlink(child, entry)
            else:
                child.remove(entry, without(terms, term))
                child = None if child.is_empty() else child
            if child is None:
                del self._children[key]
                self._key_changed(key, -1)
            else:
                self._children[key] = child

    def search(self, probes: Probes, found: Found, meter: Meter) -> None:
        chains: list[tuple[Probe, Posting]] = []
        descending: dict[Subtree, list[Probe]] = {}
        meter.spend(len(probes))
        for probe, key in self._lookups(probes, meter):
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
                probe.had_lists = True
                lookups += self._present_keys(probe, meter)
            elif key is not ABSENT:
                lookups.append((probe, key))
        return lookups

    def _present_keys(self, probe: Probe, meter: Meter) -> list[tuple[Probe, Any]]:
        """For a probe with several values: returns those that are keys of this table."""
        return [(probe, key) for key in self._attribute.keys(probe) if key in self._children]

    def _key_changed(self, key: Any, change: int) -> None:
        """A hook for subclasses: a key was added (`change` is 1) or removed (-1)."""


class PrefixTable(EqualityTable):
    def __init__(self, attribute: Attribute, new_subtree: Callable[[], Subtree]) -> None:
        super().__init__(attribute, new_subtree)
        self._keys_by_length: dict[int, int] = {}

    def _lookups(self, probes: Probes, meter: Meter) -> list[tuple[Probe, Any]]:
        lookups = []
        for probe in probes:
            text = self._attribute.key(probe)
            if isinstance(text, str):
                for size in self._keys_by_length:
                    meter.spend(1 + size // CHARS_PER_STEP)
                    if size <= len(text):
                        lookups.append((probe, text[:size]))
            elif text is SEVERAL:
                probe.had_lists = True
                lookups += self._present_keys(probe, meter)
        return lookups

    def _present_keys(self, probe: Probe, meter: Meter) -> list[tuple[Probe, Any]]:
        texts = [key for key in self._attribute.keys(probe) if isinstance(key, str)]
        starts: set[str] = set()
        for size in self._keys_by_length:
            meter.spend(len(texts) + size // CHARS_PER_STEP)
            starts.update(start for text in texts if (start := text[:size]) in self._children)
        return [(probe, start) for start in starts]

    def _key_changed(self, key: Any, change: int) -> None:
        count = self._keys_by_length.pop(len(key), 0) + change
        if count:
            self._keys_by_length[len(key)] = count
