"""The plain evaluator: the definition of what a filter means, which the index must agree with."""

from __future__ import annotations

from typing import Any, NamedTuple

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
from pubsub_schemas.geo import Point
from pubsub_schemas.identity import Owner
from pubsub_schemas.paths import Event, Meta, values_at
from pubsub_schemas.values import convert_all, equality_key, is_number


class Parties(NamedTuple):
    """Who published the event, and who would receive it."""

    sender: Owner
    subscriber: Owner


def matches(constraints: Filter, event: Event, parties: Parties) -> bool:
    for constraint in constraints:  # noqa: SIM110 (on PyPy, a generator here costs a third more)
        if not holds(constraint, event, parties):
            return False
    return True


def holds(constraint: Constraint, event: Event, parties: Parties) -> bool:
    if isinstance(constraint, Or):
        return any(matches(branch, event, parties) for branch in constraint.branches)
    if isinstance(constraint, Not):
        return not matches(constraint.inner, event, parties)
    if isinstance(constraint, AnyObject):
        return any(
            isinstance(value, dict) and matches(constraint.inner, value, parties)
            for value in values_at(event, constraint.path)
        )
    if isinstance(constraint, Within):
        found = points(constraint.point, event, parties.sender)
        if len(found) == 1:  # The usual case, and twice as fast on PyPy without the generator.
            return constraint.shape.contains(*found[0])
        return any(constraint.shape.contains(lon, lat) for lon, lat in found)

    found_values = values(constraint.source, event, parties.sender)
    if isinstance(constraint, OneOf):
        return any(equality_key(value) in constraint.keys for value in found_values)
    if isinstance(constraint, NoneOf):
        return bool(found_values) and constraint.keys.isdisjoint(map(equality_key, found_values))
    if isinstance(constraint, Compare):
        return any(
            same_kind(value, constraint.bound) and constraint.relation(value, constraint.bound)
            for value in found_values
        )
    if isinstance(constraint, Fits):
        return any(isinstance(text, str) and _fits(text, constraint.parts) for text in found_values)
    if isinstance(constraint, Exists):
        return bool(found_values) == constraint.wanted
    return any(wanted in found_values for wanted in _resolve(constraint, parties.subscriber))


def values(source: Source, event: Event, sender: Owner) -> list[Any]:
    if isinstance(source.key, Meta):
        found = [sender.org if source.key is Meta.PUBLISHER else sender.name]
    else:
        found = values_at(event, source.key)
    return convert_all(found, source.conversion)


def points(where: Source | LatLon, event: Event, sender: Owner) -> list[Point]:
    """The places on Earth that the event gives. Trackers send latitude 91 for "unknown"."""
    if isinstance(where, LatLon):
        lons, lats = values(where.lon, event, sender), values(where.lat, event, sender)
        return _places(lons[0], lats[0]) if len(lons) == len(lats) == 1 else []
    found = []
    for value in values(Source(where.key), event, sender):
        is_point = isinstance(value, dict) and value.get("type") == "Point"
        if is_point and isinstance(coordinates := value.get("coordinates"), list):
            pair = convert_all(coordinates[:2], where.conversion)
            found += _places(*pair) if len(pair) == 2 else []
    return found


def _places(lon: Any, lat: Any) -> list[Point]:
    if not (is_number(lon) and is_number(lat) and abs(lon) <= 180 and abs(lat) <= 90):
        return []
    if abs(lon) == 180:  # One meridian, two names.
        return [(180.0, float(lat)), (-180.0, float(lat))]
    return [(float(lon), float(lat))]


def same_kind(value: object, bound: object) -> bool:
    return isinstance(value, str) if isinstance(bound, str) else is_number(value)


def _fits(text: str, parts: tuple[str, ...]) -> bool:
    """Taking each part at its first place is never wrong, so there is no backtracking."""
    if len(parts) == 1:
        return text == parts[0]
    start, end = len(parts[0]), len(text) - len(parts[-1])
    if start > end or not text.startswith(parts[0]) or not text.endswith(parts[-1]):
        return False
    for part in parts[1:-1]:
        start = text.find(part, start, end)
        if start < 0:
            return False
        start += len(part)
    return True


def _resolve(constraint: EqualsRef, subscriber: Owner) -> list[Any]:
    name = subscriber.org if constraint.ref == "subscriber.org" else subscriber.id
    return convert_all([name], constraint.source.conversion)
