"""The plain evaluator: the definition of what a filter means, which the index must agree with."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any, NamedTuple, Protocol

from pubsub_schemas.filters import (
    AnyObject,
    Compare,
    Constraint,
    EqualsRef,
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
)
from pubsub_schemas.geo import Area, Point, Shape
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import CHARS_PER_STEP, UNMETERED, Meter, overlap
from pubsub_schemas.paths import Event, Meta, values_at
from pubsub_schemas.substrings import find
from pubsub_schemas.values import DistinctValues, convert_all, equality_key, is_number

_POINT_STEPS = 4


class Memo(Protocol):
    def values(self, source: Source, event: Event, sender: Owner) -> list[Any]:
        """As `values`, but it may remember a long list from an earlier call, as DistinctValues."""


class PartnerLists(Protocol):
    def has_any(self, ref: EqualsRef, values: list[Any], time_ns: int, meter: Meter) -> bool:
        """Whether the list that the ref names has one of the values, for an event of that time."""


class Parties(NamedTuple):
    """Who published the event, and who would receive it."""

    sender: Owner
    subscriber: Owner
    # For refs to a partner's lists: the publisher's entry for the subscriber's org, and the time
    # of the event.
    partner: PartnerLists | None = None
    time_ns: int = 0


def matches(
    constraints: Filter,
    event: Event,
    parties: Parties,
    meter: Meter = UNMETERED,
    memo: Memo | None = None,
) -> bool:
    meter.spend(1)
    for constraint in constraints:  # noqa: SIM110 (on PyPy, a generator here costs a third more)
        if not holds(constraint, event, parties, meter, memo):
            return False
    return True


def holds(
    constraint: Constraint,
    event: Event,
    parties: Parties,
    meter: Meter = UNMETERED,
    memo: Memo | None = None,
) -> bool:
    meter.spend(1)
    if isinstance(constraint, Or):
        return any(matches(branch, event, parties, meter, memo) for branch in constraint.branches)
    if isinstance(constraint, Not):
        return not matches(constraint.inner, event, parties, meter, memo)
    if isinstance(constraint, AnyObject):
        return _any_object(constraint, event, parties, meter)
    if isinstance(constraint, Within):
        found = points(constraint.point, event, parties.sender, meter)
        if len(found) == 1:  # The usual case, and twice as fast on PyPy without the generator.
            return _is_in(constraint.shape, found[0], meter)
        return any(_is_in(constraint.shape, point, meter) for point in found)

    if memo is None:
        found_values = values(constraint.source, event, parties.sender, meter)
    else:
        found_values = memo.values(constraint.source, event, parties.sender)
    if isinstance(constraint, OneOf):
        return _any_among(found_values, constraint.keys, meter)
    if isinstance(constraint, NoneOf):
        return bool(found_values) and not _any_among(found_values, constraint.keys, meter)
    if isinstance(constraint, Compare):
        return any(_compares(value, constraint, meter) for value in found_values)
    if isinstance(constraint, Fits):
        return any(_fits(value, constraint.parts, meter) for value in found_values)
    if isinstance(constraint, Exists):
        return bool(found_values) == constraint.wanted
    return _equals_ref(found_values, constraint, parties, meter)


def values(source: Source, event: Event, sender: Owner, meter: Meter = UNMETERED) -> list[Any]:
    if isinstance(source.key, Meta):
        found = [sender.org if source.key is Meta.PUBLISHER else sender.name]
    else:
        found = values_at(event, source.key, meter)
    return convert_all(found, source.conversion, meter)


def points(
    where: Source | LatLon, event: Event, sender: Owner, meter: Meter = UNMETERED
) -> list[Point]:
    """Returns the event's valid points. Others, like latitude 91 for "unknown", are dropped."""
    if isinstance(where, LatLon):
        lons = values(where.lon, event, sender, meter)
        lats = values(where.lat, event, sender, meter)
        return _valid_points(lons[0], lats[0]) if len(lons) == len(lats) == 1 else []
    found = []
    for value in values(Source(where.key), event, sender, meter):
        meter.spend(_POINT_STEPS)
        if (coordinates := point_coordinates(value)) is not None:
            pair = convert_all(coordinates[:2], where.conversion, meter)
            found += _valid_points(*pair) if len(pair) == 2 else []
    return found


def point_coordinates(value: object) -> list[Any] | None:
    """Returns the unchecked coordinates of a GeoJSON Point, or of a Feature that has one."""
    if isinstance(value, dict) and value.get("type") == "Feature":
        value = value.get("geometry")
    if isinstance(value, dict) and value.get("type") == "Point":
        coordinates = value.get("coordinates")
        return coordinates if isinstance(coordinates, list) else None
    return None


def _any_object(constraint: AnyObject, event: Event, parties: Parties, meter: Meter) -> bool:
    for value in values_at(event, constraint.path, meter):
        meter.spend(1)
        if isinstance(value, dict) and matches(constraint.inner, value, parties, meter):
            return True
    return False


def _any_among(found: list[Any], keys: Collection[Hashable], meter: Meter) -> bool:
    if isinstance(found, DistinctValues):
        return overlap(found.keys, keys, meter)
    for value in found:
        meter.spend(1)
        if equality_key(value) in keys:
            return True
    return False


def _compares(value: Any, constraint: Compare, meter: Meter) -> bool:
    bound = constraint.bound
    meter.spend(1 + (_text_steps(value, bound) if isinstance(bound, str) else 0))
    return same_kind(value, bound) and constraint.relation(value, bound)


def _text_steps(value: object, text: str) -> int:
    """The steps that it takes to compare a value with a text."""
    return min(len(value), len(text)) // CHARS_PER_STEP if isinstance(value, str) else 0


def _is_in(shape: Shape, point: Point, meter: Meter) -> bool:
    meter.spend(_POINT_STEPS)
    return (
        shape.contains(*point, meter.spend) if isinstance(shape, Area) else shape.contains(*point)
    )


def _valid_points(lon: Any, lat: Any) -> list[Point]:
    if not (is_number(lon) and is_number(lat) and abs(lon) <= 180 and abs(lat) <= 90):
        return []
    if abs(lon) == 180:  # 180 and -180 are the same meridian, and a shape may use either.
        return [(180.0, float(lat)), (-180.0, float(lat))]
    return [(float(lon), float(lat))]


def same_kind(value: object, bound: object) -> bool:
    return isinstance(value, str) if isinstance(bound, str) else is_number(value)


def _fits(text: object, parts: tuple[str, ...], meter: Meter) -> bool:
    """Matches a wildcard. Each part's earliest occurrence is best, so it never backtracks."""
    meter.spend(1 + _text_steps(text, parts[0]) + _text_steps(text, parts[-1]))
    if not isinstance(text, str):
        return False
    if len(parts) == 1:
        return text == parts[0]
    start, end = len(parts[0]), len(text) - len(parts[-1])
    if start > end or not text.startswith(parts[0]) or not text.endswith(parts[-1]):
        return False
    for i in range(1, len(parts) - 1):
        start = find(text, parts[i], start, end, meter)
        if start < 0:
            return False
        start += len(parts[i])
    return True


def _equals_ref(found: list[Any], constraint: EqualsRef, parties: Parties, meter: Meter) -> bool:
    if constraint.ref == "subscriber.org":
        name = parties.subscriber.org
    elif constraint.ref == "subscriber.id":
        name = parties.subscriber.id
    else:
        partner = parties.partner
        return partner is not None and partner.has_any(constraint, found, parties.time_ns, meter)
    if constraint.source.conversion is None and len(found) == 1:  # The usual case, without a loop.
        return type(found[0]) is str and found[0] == name
    keys = [equality_key(value) for value in convert_all([name], constraint.source.conversion)]
    return _any_among(found, keys, meter)
