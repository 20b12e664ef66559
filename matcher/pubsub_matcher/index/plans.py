"""Reduces a filter to the terms that the index can test, and a residual that it cannot.

The result is a list of alternatives, each a list of terms: the filter can match only if all the
terms of some alternative hold. A constraint that terms express exactly needs nothing more. Any
other stays in the residual, and adds whatever terms it implies: a polygon adds its bounding box, a
wildcard its first letters, and an `or` the terms of its branches.
"""

from __future__ import annotations

import math
import operator
from itertools import islice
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
    leaves,
)
from pubsub_schemas.geo import Area, Box, enclosing
from pubsub_schemas.meter import UNMETERED, Meter, metered
from pubsub_schemas.paths import Meta, Path

# Each `or` multiplies the alternatives. Past about this many, a further `or` adds no terms and is
# checked only as part of the residual.
_ALTERNATIVES_MAX = 16
# A filter is stored once for each value of an `in` list, so several lists multiply its copies.
# Lists after the longest are used as keys only while the copies stay within this.
_COPIES_MAX = 16
# An alternative is added to an index without a suspension, so it must be small. Further terms are
# left to the residual, and a longer list is split over several alternatives. One that has a list
# may have fewer terms, since it is stored once for each value.
_TERMS_MAX = 64
_TERMS_WITH_LIST_MAX = 16
_PIECE_KEYS = 32
_CONSTRAINT_STEPS = 32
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


def plan(constraints: Filter, catalog: Catalog, meter: Meter = UNMETERED) -> Plan:
    alternatives: list[Terms] = []
    residual = tuple([each for each in constraints if not _is_exact(each)])
    for implied in _implied(constraints, (), catalog, meter):
        meter.spend(4 * len(implied))
        terms = _normalize(implied)
        terms_max = _TERMS_MAX if _longest_list(implied) == 1 else _TERMS_WITH_LIST_MAX
        if len(terms) > terms_max:
            residual = constraints
            terms = _normalize(sorted(terms, key=lambda each: -_longest_list([each]))[:terms_max])
        alternatives += _pieces(terms, meter)
    return Plan(tuple(alternatives), residual)


def _pieces(terms: Terms, meter: Meter) -> list[Terms]:
    """Splits the longest `in` list, if it is long, into alternatives that have a piece each."""
    for i, term in enumerate(terms):
        if isinstance(term, Among) and term.is_key and len(term.keys) > _PIECE_KEYS:
            keys, pieces = metered(term.keys, meter, 4), list[Terms]()
            while some := frozenset(islice(keys, _PIECE_KEYS)):
                piece = Among(term.attribute, some, piece=len(pieces) + 1)
                pieces.append((*terms[:i], piece, *terms[i + 1 :]))
            return pieces
    return [terms]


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


def _implied(constraints: Filter, base: Path, catalog: Catalog, meter: Meter) -> _Alternatives:
    # A constraint is left out if one of its choices has no terms, since any event may then pass.
    offered = [each for c in constraints if all(each := _choices(c, base, catalog, meter))]
    if not all(offered):
        return []
    # Constraints with one choice are always kept: an exact one is not in the residual, so nothing
    # else would check it.
    product = [[term for choices in offered if len(choices) == 1 for term in choices[0]]]
    if several := [choices for choices in offered if len(choices) > 1]:
        alternatives_max, copies_max = _affordable(constraints, meter)
        for choices in several:
            if len(product) * len(choices) <= alternatives_max:
                pairs = ((terms, more) for terms in product for more in choices)
                wider = [terms + more for terms, more in metered(pairs, meter, 8 + len(product[0]))]
                if sum(map(_longest_list, metered(wider, meter, len(wider[0])))) <= copies_max:
                    product = wider
    return product


def _affordable(constraints: Filter, meter: Meter) -> tuple[int, int]:
    """The most alternatives, and copies in the index, that are in proportion to a filter's size."""
    tests = keys = 0
    for _, leaf in metered(leaves(constraints), meter, 8):
        tests += 1
        if isinstance(leaf, OneOf):
            keys += len(leaf.keys)
        elif isinstance(leaf, Within) and isinstance(leaf.shape, Area):
            tests += min(len(leaf.shape.polygons), _ALTERNATIVES_MAX) - 1
    return max(_ALTERNATIVES_MAX, 2 * tests), max(_ALTERNATIVES_MAX, 2 * (tests + keys))


def _longest_list(terms: list[Term]) -> int:
    return max((len(term.keys) for term in terms if isinstance(term, Among)), default=1)


def _choices(constraint: Constraint, base: Path, catalog: Catalog, meter: Meter) -> _Alternatives:
    """Returns the constraint's alternatives: `[]` if it never holds, `[[]]` if it has no terms."""
    meter.spend(_CONSTRAINT_STEPS + len(base))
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
        return _boxes(constraint, base, catalog, meter)
    if isinstance(constraint, AnyObject):
        return _implied(constraint.inner, base + constraint.path, catalog, meter)
    if isinstance(constraint, Or):
        branches = (_implied(branch, base, catalog, meter) for branch in constraint.branches)
        return [terms for alternatives in branches for terms in alternatives]
    return [[]]


def _range(constraint: Compare, axis: Axis) -> Range:
    bound = float(constraint.bound)
    upward = constraint.relation in (operator.gt, operator.ge)
    if constraint.relation in (operator.gt, operator.lt) and _is_exact(constraint):
        bound = math.nextafter(bound, math.inf if upward else -math.inf)
    return Range(axis, bound, math.inf) if upward else Range(axis, -math.inf, bound)


def _boxes(constraint: Within, base: Path, catalog: Catalog, meter: Meter) -> _Alternatives:
    where = constraint.point
    if isinstance(where, Source):
        where = _rebase(where, base)
    elif base:
        # Under `any` each object has its own latitude, but their joined path gives no one point.
        return [[]]
    boxes = constraint.shape.bounds()
    boxes += [
        box._replace(west=180.0, east=180.0) for box in metered(boxes, meter) if box.west == -180
    ]
    if len(boxes) > _ALTERNATIVES_MAX:
        boxes = [enclosing(metered(boxes, meter, 4))]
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
