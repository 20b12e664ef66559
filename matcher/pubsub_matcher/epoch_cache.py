"""Keeps what was worked out for the last few kinds of batch, until something loaded changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from pubsub_matcher.batch import Batch

T = TypeVar("T")

_KEPT_MAX = 16


class EpochCache(Generic[T]):
    def __init__(self) -> None:
        self._epoch = -1
        self._kept: dict[tuple[Hashable, frozenset[int]], T] = {}

    def get(
        self, kind: Hashable, batch: Batch, make: Callable[[], T], suits: Callable[[T], bool]
    ) -> T:
        """What is kept for this kind of batch, if it `suits` this one. Otherwise a new value."""
        epoch, key = batch.snapshot.epoch, (kind, batch.without)
        if epoch > self._epoch:
            self._epoch, self._kept = epoch, {}
        if epoch < self._epoch or batch.only is not None:
            return make()
        kept = self._kept  # A later batch may replace it while `make` is suspended.
        value = kept.pop(key, None)
        if value is None or not suits(value):
            value = make()
        kept[key] = value
        if len(kept) > _KEPT_MAX:
            del kept[next(iter(kept))]
        return value
