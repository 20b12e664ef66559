"""Reduces a filter to terms.

The result is a list of alternatives, each a list of terms: the filter can match only if all the
terms of some alternative hold. A constraint that terms express exactly needs nothing more. Any
other stays in the residual, and adds whatever terms it implies: a polygon its bounding box, a
wildcard its first letters, an `or` the terms of its branches.
"""

from __future__ import annotations

import math
import operator

from pubsub_matcher.index.attributes import LAT, LON, Axis, Catalog
from pubsub_matcher.index.terms import Among, Equal, Prefix, Range, Term
from pubsub_schemas.filters import (
    AnyObject,
    Compare,
    Constraint,
    Filter,
    Fits,
    OneOf,
    Or,
    Source,
    Within,
)
from pubsub_schemas.geo import Box
from pubsub_schemas.paths import Meta, Path

# Alternatives multiply. Past this many, a further `or` is left to the residual alone.
_ALTERNATIVES_MAX = 16
# Below this, rounding an event's integer to a float never carries it across a bound.
_EXACT_FLOAT_MAX = 2**53 - 2

_Alternatives = list[list[Term]]


class Entry:
    """A filter, ready for an index. Subclasses carry whatever the filter is for."""

    __slots__ = ("alternatives", "last_search", "residual")

    def __init__(self, constraints: Filter, catalog: Catalog) -> None:
        self.alternatives = tuple(map(_merge_ranges, _implied(constraints, (), catalog)))
        self.residual = tuple([each for each in constraints if not _is_exact(each)])
        self.last_search = 0

    def is_broad(self) -> bool:
        """Whether an index would find it for every event."""
        return () in self.alternatives


def _is_exact(constraint: Constraint) -> bool:
    if isinstance(constraint, Compare):
        return not isinstance(constraint.bound, str) and abs(constraint.bound) <= _EXACT_FLOAT_MAX
    if isinstance(constraint, Fits):
        return constraint.parts[1:] in ((), ("",)) and constraint.parts != ("", "")
    return isinstance(constraint, OneOf)


def _implied(constraints: Filter, base: Path, catalog: Catalog) -> _Alternatives:
    product: _Alternatives = [[]]
    for constraint in constraints:
        choices = _choices(constraint, base, catalog)
        if not all(choices):
            continue  # One choice asks nothing, so neither does the constraint.
        if min(len(product), len(choices)) <= 1 or len(product) * len(choices) <= _ALTERNATIVES_MAX:
            product = [terms + more for terms in product for more in choices]
    return product


def _choices(constraint: Constraint, base: Path, catalog: Catalog) -> _Alternatives:
    if isinstance(constraint, OneOf):
        attribute, keys = catalog.attribute(_rebase(constraint.source, base)), constraint.keys
        if len(keys) == 1:
            return [[Equal(attribute, *keys)]]
        return [[Among(attribute, keys)]] if keys else []
    if isinstance(constraint, Fits) and (constraint.parts[0] or len(constraint.parts) == 1):
        attribute, head = catalog.attribute(_rebase(constraint.source, base)), constraint.parts[0]
        return [[Equal(attribute, head) if len(constraint.parts) == 1 else Prefix(attribute, head)]]
    if isinstance(constraint, Compare) and not isinstance(constraint.bound, str):
        return [[_range(constraint, catalog.axis(_rebase(constraint.source, base)))]]
    if isinstance(constraint, Within):
        return _boxes(constraint, base, catalog)
    if isinstance(constraint, AnyObject):
        return _implied(constraint.inner, base + constraint.path, catalog)
    if isinstance(constraint, Or):
        branches = (_implied(branch, base, catalog) for branch in constraint.branches)
        return [terms for alternatives in branches for terms in alternatives]
    return [[]]


def _range(constraint: Compare, axis: Axis) -> Range:
    bound = float(constraint.bound)
    upward = constraint.relation in (operator.gt, operator.ge)
    if constraint.relation in (operator.gt, operator.lt) and _is_exact(constraint):
        bound = math.nextafter(bound, math.inf if upward else -math.inf)
    return Range(axis, bound, math.inf) if upward else Range(axis, -math.inf, bound)


def _boxes(constraint: Within, base: Path, catalog: Catalog) -> _Alternatives:
    where = constraint.point
    if isinstance(where, Source):
        where = _rebase(where, base)
    elif base:
        # Under `any` each object has its own latitude, but their joined path gives no one point.
        return [[]]
    boxes = constraint.shape.bounds()
    if len(boxes) > _ALTERNATIVES_MAX:
        wests, souths, easts, norths = zip(*boxes)
        boxes = [Box(min(wests), min(souths), max(easts), max(norths))]
    lon, lat = catalog.axis(where, LON), catalog.axis(where, LAT)
    return [[Range(lat, box.south, box.north), Range(lon, box.west, box.east)] for box in boxes]


def _rebase(source: Source, base: Path) -> Source:
    if not base or isinstance(source.key, Meta):
        return source
    return Source(base + source.key, source.conversion)


def _merge_ranges(terms: list[Term]) -> tuple[Term, ...]:
    ranges: dict[Axis, Range] = {}
    keyed: list[Term] = []
    for term in terms:
        if not isinstance(term, Range):
            keyed.append(term)
        elif (other := ranges.get(term.axis)) is None:
            ranges[term.axis] = term
        else:
            low, high = max(term.low, other.low), min(term.high, other.high)
            ranges[term.axis] = Range(term.axis, low, high)
    return (*keyed, *ranges.values())
