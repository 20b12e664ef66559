"""The plain evaluator: the definition of what a filter means, which the index must agree with."""

from __future__ import annotations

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
from pubsub_schemas.paths import Event, Meta, Path, values_at
from pubsub_schemas.substrings import find
from pubsub_schemas.values import convert_all, equality_key, is_number

MANY_STEPS = 2**20  # Charged for work of unknown size, so that a meter always times it.
CHARS_PER_STEP = 32


class Meter(Protocol):
    def spend(self, steps: int) -> None:
        """Called before work is done, and may raise to stop it. A step is about one look-up."""


class Parties(NamedTuple):
    """Who published the event, and who would receive it."""

    sender: Owner
    subscriber: Owner


def matches(
    constraints: Filter, event: Event, parties: Parties, meter: Meter | None = None
) -> bool:
    if meter is not None:
        meter.spend(1 + len(constraints))
    for constraint in constraints:  # noqa: SIM110 (on PyPy, a generator here costs a third more)
        if not holds(constraint, event, parties, meter):
            return False
    return True


def holds(
    constraint: Constraint, event: Event, parties: Parties, meter: Meter | None = None
) -> bool:
    if isinstance(constraint, Or):
        return any(matches(branch, event, parties, meter) for branch in constraint.branches)
    if isinstance(constraint, Not):
        return not matches(constraint.inner, event, parties, meter)
    if isinstance(constraint, AnyObject):
        return any(
            isinstance(value, dict) and matches(constraint.inner, value, parties, meter)
            for value in _values_at(event, constraint.path, meter)
        )
    if isinstance(constraint, Within):
        found = points(constraint.point, event, parties.sender, meter)
        if len(found) == 1:  # The usual case, and twice as fast on PyPy without the generator.
            return _is_in(constraint.shape, found[0], meter)
        return any(_is_in(constraint.shape, point, meter) for point in found)

    found_values = values(constraint.source, event, parties.sender, meter)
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
        return any(
            isinstance(text, str) and _fits(text, constraint.parts, meter) for text in found_values
        )
    if isinstance(constraint, Exists):
        return bool(found_values) == constraint.wanted
    return any(wanted in found_values for wanted in _resolve(constraint, parties.subscriber))


def values(source: Source, event: Event, sender: Owner, meter: Meter | None = None) -> list[Any]:
    if isinstance(source.key, Meta):
        found = [sender.org if source.key is Meta.PUBLISHER else sender.name]
    else:
        found = _values_at(event, source.key, meter)
    if meter is not None and found and isinstance(found[0], str):
        meter.spend(len(found[0]) // CHARS_PER_STEP)
    return convert_all(found, source.conversion)


def points(
    where: Source | LatLon, event: Event, sender: Owner, meter: Meter | None = None
) -> list[Point]:
    """Returns the event's valid points. Others, like latitude 91 for "unknown", are dropped."""
    if isinstance(where, LatLon):
        lons = values(where.lon, event, sender, meter)
        lats = values(where.lat, event, sender, meter)
        return _valid_points(lons[0], lats[0]) if len(lons) == len(lats) == 1 else []
    found = []
    for value in values(Source(where.key), event, sender, meter):
        if (coordinates := point_coordinates(value)) is not None:
            if meter is not None and where.conversion is not None:
                meter.spend(MANY_STEPS)
            pair = convert_all(coordinates[:2], where.conversion)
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


def _values_at(event: Event, path: Path, meter: Meter | None) -> list[Any]:
    if meter is not None:
        meter.spend(MANY_STEPS if _meets_list(event, path, 0) else len(path))
    return values_at(event, path)


def _meets_list(node: Event, path: Path, depth: int) -> bool:
    value = node.get(path[depth])
    if type(value) is dict and depth + 1 < len(path):
        return _meets_list(value, path, depth + 1)
    return type(value) is list


def _is_in(shape: Shape, point: Point, meter: Meter | None) -> bool:
    if meter is not None:
        meter.spend(1)
        if isinstance(shape, Area):
            return shape.contains(*point, meter.spend)
    return shape.contains(*point)


def _valid_points(lon: Any, lat: Any) -> list[Point]:
    if not (is_number(lon) and is_number(lat) and abs(lon) <= 180 and abs(lat) <= 90):
        return []
    if abs(lon) == 180:  # 180 and -180 are the same meridian, and a shape may use either.
        return [(180.0, float(lat)), (-180.0, float(lat))]
    return [(float(lon), float(lat))]


def same_kind(value: object, bound: object) -> bool:
    return isinstance(value, str) if isinstance(bound, str) else is_number(value)


def _fits(text: str, parts: tuple[str, ...], meter: Meter | None) -> bool:
    """Matches a wildcard. Each part's earliest occurrence is best, so it never backtracks."""
    if len(parts) == 1:
        return text == parts[0]
    start, end = len(parts[0]), len(text) - len(parts[-1])
    if start > end or not text.startswith(parts[0]) or not text.endswith(parts[-1]):
        return False
    if meter is not None:
        meter.spend(len(parts))
    for part in parts[1:-1]:
        start = find(text, part, start, end)
        if start < 0:
            return False
        start += len(part)
    return True


def _resolve(constraint: EqualsRef, subscriber: Owner) -> list[Any]:
    name = subscriber.org if constraint.ref == "subscriber.org" else subscriber.id
    return convert_all([name], constraint.source.conversion)
