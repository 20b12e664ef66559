"""Finds the candidates for one org's events in one range of the log. It runs in a worker."""

from __future__ import annotations

from collections.abc import Mapping, Set
from functools import cached_property

from pubsub_proxy.indexes.index import Snapshot
from pubsub_proxy.indexes.plan import AllOf, Condition, Keys, Narrowing
from pubsub_proxy.indexes.postings import SEVERAL, UNINDEXED
from pubsub_schemas.meter import Meter

CANDIDATES_MAX = 50_000

_KEYS_A_CANDIDATE = 8  # Looking up this many keys costs about as much as reading one candidate.


class Lookup:
    """`met` has the keys at `by` for which `latest` has found a later event than any in the range.

    Its methods return None if there are too many candidates, and raise Unreadable.
    """

    def __init__(
        self,
        narrowing: Narrowing,
        indexes: Mapping[str, Snapshot],
        met: Set[str],
        bounds: tuple[int, int],
        meter: Meter,
    ) -> None:
        self._condition, self._by, _ = narrowing
        self._indexes = indexes
        self._met = met
        self._bounds = bounds
        self._meter = meter

    def candidates(self) -> set[int] | None:
        if self._condition is None:
            assert self._by is not None
            keys = [*self._met, SEVERAL]
            return self._indexes[self._by].having_other(
                keys, *self._bounds, CANDIDATES_MAX, self._meter
            )
        found = self._meeting(self._condition)
        if not found or self._by is None or self._leaves_out_met(self._condition):
            return found
        if len(self._met) <= _KEYS_A_CANDIDATE * len(found):
            found -= self._superseded(self._by)
        return found

    def _leaves_out_met(self, condition: Condition) -> bool:
        """Whether the keys that have been met need not be looked up for it at all."""
        is_on_by = isinstance(condition, Keys) and condition.path == self._by
        return is_on_by and bool(self._met) and self._with_several == set()

    def _meeting(self, condition: Condition) -> set[int] | None:
        if isinstance(condition, Keys):
            keys = condition.keys - self._met if self._leaves_out_met(condition) else condition.keys
            return self._having(condition.path, {*keys, UNINDEXED})
        if isinstance(condition, AllOf):
            common = None
            for part in condition.parts:
                if (found := self._meeting(part)) is not None:
                    common = found if common is None else common & found
                if common is not None and not common:
                    break
            return common
        united = set[int]()
        for part in condition.parts:
            if (found := self._meeting(part)) is None or len(united) > CANDIDATES_MAX:
                return None
            united |= found
        return united

    def _superseded(self, by: str) -> set[int]:
        """Events whose only key has been met. One with several may yet be the last for another."""
        if not self._met or self._with_several is None:
            return set()
        superseded = self._having(by, self._met) or set()
        superseded -= self._with_several
        return superseded

    @cached_property
    def _with_several(self) -> set[int] | None:
        assert self._by is not None
        return self._having(self._by, {SEVERAL})

    def _having(self, path: str, keys: Set[str]) -> set[int] | None:
        return self._indexes[path].having(keys, *self._bounds, CANDIDATES_MAX, self._meter)
