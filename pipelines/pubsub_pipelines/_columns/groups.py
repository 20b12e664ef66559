"""Group-by: gives each row the number of its group. Keys are compared as a filter's `eq` does."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pubsub_pipelines._columns.column import Array, Column, pa, pc
from pubsub_schemas.values import equality_key


class Groups:
    """Groups are numbered in the order in which they first appear."""

    def __init__(self, ids: Array, count: int) -> None:
        self._ids = ids
        self.count = count

    @property
    def ids(self) -> Array:
        return self._ids

    @cached_property
    def firsts(self) -> Array:
        """The first row of each group."""
        return np.searchsorted(np.maximum.accumulate(self.ids), np.arange(self.count))

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.ids, minlength=self.count)

    def fold(self, operation: np.ufunc, values: Array) -> Array:
        """Reduce each group's values to one, by add, minimum or maximum, in no set order."""
        folded = np.zeros(self.count, values.dtype) if operation is np.add else values[self.firsts]
        operation.at(folded, self.ids, values)
        return folded


class Runs(Groups):
    """Groups whose rows lie together, as those of a window do."""

    def __init__(self, firsts: Array, rows: int) -> None:
        self.count = len(firsts)
        self.firsts = firsts
        self.sizes = np.append(firsts[1:], rows) - firsts

    @cached_property
    def ids(self) -> Array:
        return np.repeat(np.arange(self.count), self.sizes)

    def fold(self, operation: np.ufunc, values: Array) -> Array:
        return np.asarray(operation.reduceat(values, self.firsts))


def group(columns: Sequence[Column], rows: int, within: Groups | None = None) -> Groups:
    """Group rows by these columns, inside the groups `within`. A missing value is a key too."""
    groups = within or Runs(np.arange(min(rows, 1)), rows)
    for column in columns:
        inner = _by_value(column)
        if groups.count > 1:
            inner = _by_value(Column.of_array(groups.ids * inner.count + inner.ids))
        groups = inner
    return groups


def expand(counts: Array) -> tuple[Array, Array]:
    """For [2, 0, 3]: the rows [0, 0, 2, 2, 2], and the offsets [0, 1, 0, 1, 2]."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def identity(value: Any) -> Hashable:
    """A hashable form of a JSON value, equal for values that belong in the same group."""
    if type(value) is list:
        return tuple(map(identity, value))
    if type(value) is dict:
        return frozenset((name, identity(member)) for name, member in value.items())
    return equality_key(value)


def _by_value(column: Column) -> Groups:
    if not column.is_typed:
        seen: dict[Hashable, int] = {}
        ids = [seen.setdefault(key, len(seen)) for key in map(identity, column.data)]
        return Groups(np.array(ids, np.int64), len(seen))
    data = column.data
    if data.null_count == len(data):
        return group([], len(data))
    if data.type == pa.float64():
        data = pc.add(data, 0.0)  # Arrow hashes bits, and this turns -0.0 into 0.0.
    encoded = data.dictionary_encode(null_encoding="encode")
    return Groups(encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary))
