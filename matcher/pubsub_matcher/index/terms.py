"""The questions that the index can answer, and a filter's place in it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Union

from pubsub_matcher.index.attributes import SEVERAL, Attribute, Axis, Probe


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

    __slots__ = ("attribute", "keys")

    def __init__(self, attribute: Attribute, keys: frozenset[Hashable]) -> None:
        self.attribute = attribute
        self.keys = keys

    def holds(self, probe: Probe) -> bool:
        key = self.attribute.key(probe)
        if key is SEVERAL:
            return not self.keys.isdisjoint(self.attribute.keys(probe))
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
            return any(self._starts(each) for each in self.attribute.keys(probe))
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
        axis = self.axis
        axis.load(probe)
        return axis.high >= self.low and axis.low <= self.high


Keyed = Union[Equal, Among, Prefix]
Term = Union[Keyed, Range]


class Posting:
    """An entry, with those of its terms that the way to this place has not yet shown to hold."""

    __slots__ = ("copies", "entry", "terms")

    def __init__(self, entry: Any, terms: tuple[Term, ...], copies: int = 1) -> None:
        self.entry = entry
        self.terms = terms
        self.copies = copies  # places that the same posting went to, through `Among` terms

    def holds(self, probe: Probe) -> bool:
        for term in self.terms:  # noqa: SIM110 (PyPy's JIT does not inline a generator)
            if not term.holds(probe):
                return False
        return True

    def past(self, term: Keyed) -> Posting:
        rest = tuple([other for other in self.terms if other is not term])
        return Posting(self.entry, rest, self.copies * len(term.keys))
