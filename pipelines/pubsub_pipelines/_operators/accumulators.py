"""The partial aggregates that a `reduce` step keeps, such as a sum or the distinct values.

An accumulator's state for all groups is one "bag": a Batch with a column `value`, whose `times`
hold each row's group number instead of a time. Bags merge by concatenation, after which `pack`
combines the rows of each group. So the same code adds events to a pane, and panes to a window.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._columns.column import (
    FLOAT_EXACT,
    INT64_LIMIT,
    Array,
    Column,
    magnitude,
    stable_order,
)
from pubsub_pipelines._columns.groups import Groups, group

Bag = Batch
VALUE, LABEL = "value", "label"


class Accumulator(ABC):
    @abstractmethod
    def lift(self, rows: Batch, groups: Groups) -> Bag:
        """Make a bag of input rows, which have a column VALUE and perhaps a LABEL."""

    def pack(self, bag: Bag, count: int) -> Bag:
        """Combine each group's rows, as far as the aggregate allows. There are `count` groups."""
        return bag


class IntegerSum(Accumulator):
    def lift(self, rows: Batch, groups: Groups) -> Bag:
        column = rows.field(VALUE)
        whole = column.holds(int)
        if whole.all():
            return _bag(np.arange(groups.count), groups.fold(np.add, _summable(column)))
        return _rows_where(rows, groups, whole)

    def pack(self, bag: Bag, count: int) -> Bag:
        return _folded(np.add, bag.times, _summable(bag.field(VALUE)), count)


@dataclass(frozen=True)
class Count(IntegerSum):
    kinds: tuple[type, ...] | None = None  # It counts values of these types, or else rows.

    def lift(self, rows: Batch, groups: Groups) -> Bag:
        counts = groups.sizes
        if self.kinds and not (counted := rows.field(VALUE).holds(*self.kinds)).all():
            counts = groups.fold(np.add, counted.astype(np.int64))
        return _bag(np.arange(groups.count), counts)


class FloatSum(Accumulator):
    """Adds each event to the running sum in order, so that rounding never depends on batching."""

    def lift(self, rows: Batch, groups: Groups) -> Bag:
        return _rows_where(rows, groups, rows.field(VALUE).holds(float))

    def pack(self, bag: Bag, count: int) -> Bag:
        with np.errstate(all="ignore"):
            return _folded(np.add, bag.times, bag.field(VALUE).numbers.values, count)


class AllNumbers(Accumulator):
    def lift(self, rows: Batch, groups: Groups) -> Bag:
        return _rows_where(rows, groups, rows.field(VALUE).numbers.valid)


@dataclass(frozen=True)
class Extreme(AllNumbers):
    operation: np.ufunc

    def lift(self, rows: Batch, groups: Groups) -> Bag:
        values, valid = rows.field(VALUE).numbers
        if valid.all():
            return _bag(np.arange(groups.count), groups.fold(self.operation, values))
        return super().lift(rows, groups)

    def pack(self, bag: Bag, count: int) -> Bag:
        return _folded(self.operation, bag.times, bag.field(VALUE).numbers.values, count)


@dataclass(frozen=True)
class Largest(AllNumbers):
    """Top-k. `pack` sorts by group, then by descending value, with ties in order of arrival."""

    keep: int

    def pack(self, bag: Bag, count: int) -> Bag:
        order = by_group_and_value(bag, descending=True)
        owners = bag.times[order]
        ranks = np.arange(len(bag)) - np.searchsorted(owners, np.arange(count))[owners]
        return bag.take(order[ranks < self.keep])


class Distinct(Accumulator):
    def lift(self, rows: Batch, groups: Groups) -> Bag:
        return _rows_where(rows, groups, rows.field(VALUE).present())

    def pack(self, bag: Bag, count: int) -> Bag:
        return bag.take(group([bag.field(VALUE)], len(bag), Groups(bag.times, count)).firsts)


def by_group_and_value(bag: Bag, *, descending: bool = False) -> Array:
    values = bag.field(VALUE).numbers.values
    if values.dtype == object and magnitude(values) < FLOAT_EXACT:
        values = values.astype(np.float64)
    if descending:
        values = ~values if values.dtype == np.int64 else -values  # -(-2**63) would overflow.
    order = stable_order(values)
    return order[stable_order(bag.times[order])]


def _bag(owners: Array, values: Array) -> Bag:
    return Bag(owners, {VALUE: Column.of_array(values)})


def _rows_where(rows: Batch, groups: Groups, mask: Array) -> Bag:
    return rows.timed(groups.ids).where(mask) if mask.any() else Bag.empty()


def _summable(column: Column) -> Array:
    """Integers in a type that their sum cannot overflow."""
    values = column.numbers.values
    return values if magnitude(values) * len(values) < INT64_LIMIT else values.astype(object)


def _folded(operation: np.ufunc, owners: Array, values: Array, count: int) -> Bag:
    folded, seen = np.zeros(count, values.dtype), np.zeros(count, bool)
    seen[owners] = True
    if operation is not np.add:
        folded[owners] = values  # A minimum or maximum starts from any value of its group.
    operation.at(folded, owners, values)
    return _bag(np.flatnonzero(seen), folded[seen])
