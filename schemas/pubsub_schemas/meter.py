"""Counts work as it is done, so that a matcher can interrupt it and attend to another org."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from itertools import islice
from typing import Any, Protocol, TypeVar

CHARS_PER_STEP = 32
_PIECE_ITEMS = 256

T = TypeVar("T")


class Meter(Protocol):
    def spend(self, steps: int) -> None:
        """Counts a small piece of work. A step is about one look-up.

        The call may return much later, after other work has changed shared data, or it may raise.
        """


class _Unmetered:
    def spend(self, steps: int) -> None:
        """Counts nothing. PyPy's JIT removes the call altogether."""


UNMETERED: Meter = _Unmetered()


def metered(items: Iterable[T], meter: Meter, steps_each: int = 1) -> Iterator[T]:
    for item in items:
        meter.spend(steps_each)
        yield item


def metered_sort(
    items: Collection[T], meter: Meter, key: Callable[[T], Any] = lambda item: item
) -> list[T]:
    """As `sorted`, which cannot be interrupted, but by merging short sorted runs."""
    remaining, runs = metered(items, meter, 8), []
    while run := sorted(islice(remaining, _PIECE_ITEMS), key=key):
        runs.append(run)
    return runs[0] if len(runs) == 1 else list(metered(heapq.merge(*runs, key=key), meter, 16))


def overlap(one: Collection[Hashable], other: Collection[Hashable], meter: Meter) -> bool:
    """Whether two sets have a member in common. It takes as many steps as the smaller has."""
    fewer, more = (one, other) if len(one) < len(other) else (other, one)
    for member in fewer:
        meter.spend(1)
        if member in more:
            return True
    return False
