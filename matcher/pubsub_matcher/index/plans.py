"""Reduces a filter to the terms that the index can test, and a residual that it cannot.

The result is a list of alternatives, each a list of terms: the filter can match only if all the
terms of some alternative hold. A constraint that terms express exactly needs nothing more. Any
other stays in the residual, and adds whatever terms it implies: a polygon adds its bounding box, a
wildcard its first letters, and an `or` the terms of its branches.
"""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from pubsub_matcher.index.attributes import LAT, LON, Axis, Catalog
from pubsub_matcher.index.terms import Among, Prefix, Range, Term, Terms, equal
from pubsub_schemas.filters import (
    AnyObject,
    Compare,
    Constraint,
    Filter,
    Fits,
    LatLon,
    OneOf,
    Or,
    Source,
    Within,
)
from pubsub_schemas.geo import Box, enclosing
from pubsub_schemas.paths import Meta, Path

# Each `or` multiplies the alternatives. Past about this many, a further `or` adds no terms and is
# checked only as part of the residual.
_ALTERNATIVES_MAX = 16
# A filter is stored once for each value of an `in` list, so several lists multiply its copies.
# Lists after the longest are used as keys only while the copies stay within this.
_COPIES_MAX = 16
# Below this, rounding an event's integer to a float never carries it across a bound.
_EXACT_FLOAT_MAX = 2**53 - 2

Alternatives = tuple[Terms, ...]
_Alternatives = list[list[Term]]


class Plan(NamedTuple):
    alternatives: Alternatives
    residual: Filter

    def is_unindexed(self) -> bool:
        """Whether some alternative has no terms, so an index would return it for every event."""
        return () in self.alternatives


def plan(constraints: Filter, catalog: Catalog) -> Plan:
    alternatives = tuple(map(_normalize, _implied(constraints, (), catalog)))
    return Plan(alternatives, tuple([each for each in constraints if not _is_exact(each)]))


def _is_exact(constraint: Constraint) -> bool:
    """Whether the constraint's terms say all that it does, so it needs no residual."""
    if isinstance(constraint, Compare):
        return not isinstance(constraint.bound, str) and abs(constraint.bound) <= _EXACT_FLOAT_MAX
    if isinstance(constraint, Fits):
        return constraint.parts[1:] in ((), ("",)) and constraint.parts != ("", "")
    if isinstance(constraint, Within):  # One point in one box.
        shape, is_pair = constraint.shape, isinstance(constraint.point, LatLon)
        return is_pair and isinstance(shape, Box) and -180 < shape.west <= shape.east
    return isinstance(constraint, OneOf)


def _implied(constraints: Filter, base: Path, catalog: Catalog) -> _Alternatives:
    # A constraint is left out if one of its choices has no terms, since any event may then pass.
    offered = [each for c in constraints if all(each := _choices(c, base, catalog))]
    product: _Alternatives = [[]]
    # Constraints with one choice go first, and are always kept: an exact one is not in the
    # residual, so nothing else would check it.
    for choices in sorted(offered, key=lambda each: len(each) > 1):
        if len(choices) <= 1 or _is_affordable(product, choices):
            product = [terms + more for terms in product for more in choices]
    return product


def _is_affordable(product: _Alternatives, choices: _Alternatives) -> bool:
    """Whether the copies that the index would hold stay in proportion to the filter's size."""
    ours, theirs = ([_longest_list(terms) for terms in each] for each in (product, choices))
    copies = sum(max(one, other) for one in ours for other in theirs)
    return copies <= max(_ALTERNATIVES_MAX, 2 * (sum(ours) + sum(theirs)))


def _longest_list(terms: list[Term]) -> int:
    return max((len(term.keys) for term in terms if isinstance(term, Among)), default=1)


def _choices(constraint: Constraint, base: Path, catalog: Catalog) -> _Alternatives:
    """Returns the constraint's alternatives: `[]` if it never holds, `[[]]` if it has no terms."""
    if isinstance(constraint, OneOf):
        attribute, keys = catalog.attribute(_rebase(constraint.source, base)), constraint.keys
        if len(keys) == 1:
            return [[equal(attribute, *keys)]]
        return [[Among(attribute, keys)]] if keys else []
    if isinstance(constraint, Fits) and (constraint.parts[0] or len(constraint.parts) == 1):
        attribute, head = catalog.attribute(_rebase(constraint.source, base)), constraint.parts[0]
        return [[equal(attribute, head) if len(constraint.parts) == 1 else Prefix(attribute, head)]]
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
    boxes += [box._replace(west=180.0, east=180.0) for box in boxes if box.west == -180]
    if len(boxes) > _ALTERNATIVES_MAX:
        boxes = [enclosing(boxes)]
    lon, lat = catalog.point_axis(where, LON), catalog.point_axis(where, LAT)
    return [[Range(lat, box.south, box.north), Range(lon, box.west, box.east)] for box in boxes]


def _rebase(source: Source, base: Path) -> Source:
    if not base or isinstance(source.key, Meta):
        return source
    return Source(base + source.key, source.conversion)


def _normalize(terms: list[Term]) -> Terms:
    """Merges the ranges on each axis, and marks the `in` lists that tables may use as keys."""
    ranges: dict[Axis, Range] = {}
    lists: list[Among] = []
    others: list[Term] = []
    for term in terms:
        if isinstance(term, Among):
            lists.append(term)
        elif not isinstance(term, Range):
            others.append(term)
        elif (other := ranges.get(term.axis)) is None:
            ranges[term.axis] = term
        else:
            low, high = max(term.low, other.low), min(term.high, other.high)
            ranges[term.axis] = Range(term.axis, low, high)
    # Longest first: a long list is probably of ids or the like, which tell filters apart best.
    lists.sort(key=lambda each: -len(each.keys))
    copies = 1
    for i, term in enumerate(lists):
        copies *= len(term.keys)
        others.append(Among(term.attribute, term.keys, is_key=i == 0 or copies <= _COPIES_MAX))
    return (*others, *ranges.values())
