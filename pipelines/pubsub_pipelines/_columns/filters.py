"""The filter language on columns.

`pubsub_schemas.evaluator` defines the language, one event at a time. This module gives the same
answers with vectorised kernels, and falls back on that evaluator for the rows where no kernel is
exact, such as those in which a path leads to a list.
"""

from __future__ import annotations

import operator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pubsub_pipelines._columns import shapes
from pubsub_pipelines._columns.batch import Batch, Extra, top_name
from pubsub_pipelines._columns.column import FLOAT_EXACT, Array, Column, as_mask, literal, pa, pc
from pubsub_pipelines._columns.conversions import convert
from pubsub_schemas import evaluator
from pubsub_schemas.filters import (
    AnyObject,
    Compare,
    Constraint,
    Exists,
    Filter,
    Fits,
    LatLon,
    NoneOf,
    Not,
    OneOf,
    Or,
    Source,
    Within,
    tested_keys,
)
from pubsub_schemas.identity import Owner
from pubsub_schemas.values import equality_key, is_number

_TEXT_RELATIONS = {
    operator.lt: pc.less,
    operator.le: pc.less_equal,
    operator.gt: pc.greater,
    operator.ge: pc.greater_equal,
}


class Places(NamedTuple):
    lons: Array
    lats: Array
    valid: Array


def matches(constraints: Filter, batch: Batch) -> Array:
    mask = np.ones(len(batch), bool)
    for constraint in constraints:
        mask &= _holds(constraint, batch)
    return mask


def places(where: Source | LatLon, batch: Batch) -> Places:
    """Each event's position. It is invalid if it is missing, out of range, or inside a list."""
    if isinstance(where, LatLon):
        columns = [convert(batch.at(s.key), s.conversion) for s in (where.lon, where.lat)]
    else:
        points = batch.at(where.key).to_list()
        pairs = [_coordinates(point) for point in points]
        columns = [convert(Column.of([p[i] for p in pairs]), where.conversion) for i in (0, 1)]
    lons, lats = (np.asarray(column.numbers.values, np.float64) for column in columns)
    valid = columns[0].numbers.valid & columns[1].numbers.valid
    valid &= (np.abs(lons) <= 180) & (np.abs(lats) <= 90)
    return Places(np.where(valid, lons, 0), np.where(valid, lats, 0), valid)


def _coordinates(point: object) -> list[object]:
    coordinates = evaluator.point_coordinates(point) or []
    return coordinates if len(coordinates) >= 2 else [None, None]


def _holds(constraint: Constraint, batch: Batch) -> Array:
    if isinstance(constraint, Not):
        return ~matches(constraint.inner, batch)
    mask = np.zeros(len(batch), bool)
    if isinstance(constraint, Or):
        for branch in constraint.branches:
            mask |= matches(branch, batch)
        return mask
    if isinstance(constraint, AnyObject):
        undecided = batch.at(constraint.path).holds(dict, list)
    elif isinstance(constraint, Within):
        lons, lats, valid = places(constraint.point, batch)
        mask = valid & shapes.contains(constraint.shape, lons, lats)
        undecided = np.any([batch.at(k).holds(list) for k in tested_keys((constraint,))], axis=0)
    else:
        column = batch.at(constraint.source.key)
        converted = convert(column, constraint.source.conversion)
        decided = _test(constraint, converted)
        mask, undecided = (mask, ~mask) if decided is None else (decided, column.holds(list))
    if undecided.any():
        mask = mask.copy()
        mask[undecided] = _by_evaluator(constraint, batch.where(undecided))
    return mask


def _test(constraint: Constraint, column: Column) -> Array | None:
    """The mask of the rows that meet the constraint, or None if no kernel would be exact."""
    if isinstance(constraint, Exists):
        return column.present() if constraint.wanted else ~column.present()
    if isinstance(constraint, Fits):
        return _fits(column, constraint.parts)
    if isinstance(constraint, Compare):
        return _compare(column, constraint)
    assert isinstance(constraint, OneOf | NoneOf)
    found = _is_among(column, constraint)
    return found if isinstance(constraint, OneOf) else column.present() & ~found


def _compare(column: Column, constraint: Compare) -> Array:
    relation, bound = constraint.relation, constraint.bound
    if isinstance(bound, str):
        # The order of UTF-8 bytes is that of code points.
        return as_mask(_TEXT_RELATIONS[relation](column.texts, bound))
    values, valid = column.numbers
    # NumPy compares an integer with a float as two floats, which is inexact from 2**53 on.
    if abs(bound) >= FLOAT_EXACT and not (values.dtype == np.int64 and type(bound) is int):
        values = values.astype(object)
    return np.asarray(valid & relation(values, bound))


def _is_among(column: Column, constraint: OneOf | NoneOf) -> Array:
    keys = constraint.keys
    found = np.zeros(len(column), bool)
    if texts := [key for key in keys if isinstance(key, str)]:
        found |= as_mask(pc.is_in(column.texts, pa.array(texts)))
    others = column.holds(bool, type(None))
    if len(texts) < len(keys):
        values, valid = column.numbers
        floats = np.asarray(values, np.float64)
        small = valid & (np.abs(floats) < FLOAT_EXACT)
        found |= small & np.isin(floats, np.array(list(filter(is_number, keys)), np.float64))
        others |= valid & ~small
    rest = column.take(np.flatnonzero(others))
    found[others] = rest.mapped(lambda value: equality_key(value) in keys).to_list()
    return found


def _fits(column: Column, parts: tuple[str, ...]) -> Array | None:
    match parts:
        case (start, ""):
            return as_mask(pc.starts_with(column.texts, start))
        case ("", end):
            return as_mask(pc.ends_with(column.texts, end))
    # RE2 never backtracks, so any number of wildcards is safe.
    pattern = ".*".join(map(literal, parts))
    with suppress(pa.ArrowInvalid):  # It is too long for RE2.
        return as_mask(pc.match_substring_regex(column.texts, rf"(?s)\A{pattern}\z"))
    return None


def _by_evaluator(constraint: Constraint, batch: Batch) -> list[bool]:
    events = batch.only(map(top_name, tested_keys((constraint,)))).events()
    orgs, names = (batch.field(e).texts.fill_null("") for e in (Extra.PUBLISHER, Extra.SENDER))
    senders = map(Owner, orgs.to_pylist(), names.to_pylist())
    return [
        evaluator.holds(constraint, event, evaluator.Parties(sender, sender))
        for event, sender in zip(events, senders, strict=True)
    ]
