"""Arithmetic on columns, with Python's results: integers never overflow.

Where an operand is no number, or the result is none that JSON can carry, the result is missing.
"""

from __future__ import annotations

import sys

import numpy as np

from pubsub_pipelines._columns.column import FLOAT_EXACT, INT64_LIMIT, Array, Column, magnitude

_DIVISIONS = (np.true_divide, np.floor_divide, np.remainder)


def constant(value: object, count: int) -> Column:
    return Column.of([value]).take(np.zeros(count, np.int64))


def finite(values: Array, valid: Array) -> Column:
    with np.errstate(invalid="ignore"):
        return Column.of_array(values, valid & (np.abs(values) <= sys.float_info.max))


def calculate(operation: np.ufunc, left: Column, right: Column) -> Column:
    (a, a_valid), (b, b_valid) = left.numbers, right.numbers
    valid = a_valid & b_valid
    if operation in _DIVISIONS:
        valid &= b != 0
        b = np.where(valid, b, 1)
    if a.dtype == b.dtype == np.int64 and not _fits(operation, magnitude(a), magnitude(b)):
        a, b = a.astype(object), b.astype(object)
    with np.errstate(all="ignore"):
        return finite(operation(a, b), valid)


def absolute(column: Column) -> Column:
    values, valid = column.numbers
    exact = values if magnitude(values) < INT64_LIMIT else values.astype(object)
    return Column.of_array(np.abs(exact), valid)


def square_root(column: Column) -> Column:
    values, valid = column.numbers
    with np.errstate(invalid="ignore"):
        return finite(np.sqrt(values.astype(np.float64)), valid)


def rounded(column: Column, digits: int = 0) -> Column:
    """Halves go to the even side. With no digits, the result is an integer."""
    values, valid = column.numbers
    floats = values.astype(np.float64)
    rows = np.flatnonzero(column.holds(float) & (np.abs(floats) < FLOAT_EXACT))
    scaled = floats[rows] * 10**digits
    near = np.rint(scaled) / 10**digits
    if digits:
        # Multiplying has a rounding error of its own. Where that could tip the result, near a
        # half or in a number too large to have a fraction, use Python's exact `round`.
        unsure = np.abs(np.abs(scaled) % 1 - 0.5) <= np.spacing(np.abs(scaled))
        near[unsure] = [round(value, digits) for value in floats[rows][unsure].tolist()]
    near_column = Column.of_array(near if digits else near.astype(np.int64))
    return Column.of_array(values, valid).replaced(rows, near_column)


def _fits(operation: np.ufunc, a: int, b: int) -> bool:
    if operation is np.true_divide:
        return max(a, b) < FLOAT_EXACT
    return (a * b if operation is np.multiply else a + b) < INT64_LIMIT
