"""Terms: the cheap tests on one attribute that the index can evaluate by itself."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from typing import Union

from pubsub_matcher.index.attributes import SEVERAL, Attribute, Axis, Probe
from pubsub_schemas.meter import metered, overlap


class Equal:
    """Some value is this one."""

    __slots__ = ("attribute", "key")

    def __init__(self, attribute: Attribute, key: Hashable) -> None:
        self.attribute = attribute
        self.key = key

    @property
    def keys(self) -> tuple[Hashable]:
        return (self.key,)

    def holds(self, probe: Probe) -> bool:
        key = self.attribute.key(probe)
        return self.key in self.attribute.keys(probe) if key is SEVERAL else key == self.key


class Among:
    """Some value is one of these."""

    __slots__ = ("attribute", "is_key", "keys", "piece")

    def __init__(
        self, attribute: Attribute, keys: frozenset[Hashable], is_key: bool = True, piece: int = 0
    ) -> None:
        self.attribute = attribute
        self.keys = keys
        self.is_key = is_key  # Whether a table may hold a copy of the filter under each key.
        self.piece = piece  # Its number, from 1, if the keys are a piece of a longer list.

    def holds(self, probe: Probe) -> bool:
        key = self.attribute.key(probe)
        if key is SEVERAL:
            return overlap(self.keys, self.attribute.keys(probe), self.attribute.meter)
        return key in self.keys


class Prefix:
    """Some string starts with this text."""

    __slots__ = ("attribute", "text")

    def __init__(self, attribute: Attribute, text: str) -> None:
        self.attribute = attribute
        self.text = text

    @property
    def keys(self) -> tuple[str]:
        return (self.text,)

    def holds(self, probe: Probe) -> bool:
        key = self.attribute.key(probe)
        if key is SEVERAL:
            return any(map(self._starts, metered(self.attribute.keys(probe), self.attribute.meter)))
        return self._starts(key)

    def _starts(self, key: Hashable) -> bool:
        return isinstance(key, str) and key.startswith(self.text)


class Range:
    """Some number is at least `low`, and some number, maybe another, is at most `high`."""

    __slots__ = ("axis", "high", "low")

    def __init__(self, axis: Axis, low: float, high: float) -> None:
        self.axis = axis
        self.low = low
        self.high = high

    def holds(self, probe: Probe) -> bool:
        least, greatest = self.axis.extent(probe)
        return greatest >= self.low and least <= self.high


Keyed = Union[Equal, Among, Prefix]
Term = Union[Keyed, Range]
Terms = tuple[Term, ...]


# Thousands of filters say `type = position`. One object for all of them saves memory, and stays
# in the processor's cache.
equal = lru_cache(maxsize=256)(Equal)


def copies(terms: Terms) -> int:
    """The most keys under which tables may store a filter with these terms."""
    count = 1
    for term in terms:
        if isinstance(term, Among) and term.is_key:
            count *= len(term.keys)
    return count


def without(terms: Terms, *known: Term) -> Terms:
    """Returns the terms other than `known`. Results with only equalities are interned."""
    rest = tuple([term for term in terms if term not in known])
    return _shared(rest) if all(type(term) is Equal for term in rest) else rest


@lru_cache(maxsize=256)
def _shared(terms: Terms) -> Terms:
    return terms
