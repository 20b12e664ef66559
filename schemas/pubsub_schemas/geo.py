"""Shapes on the Earth, in degrees, and whether a point is in one. A shape includes its edge.

A country's outline has tens of thousands of points, so an area is kept as a tree of bounding boxes:
over its polygons, over each polygon's holes, and over runs of each ring's edges. A test descends
only into boxes that hold the point. That takes logarithmic time unless many of the boxes overlap.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, Union

from pubsub_schemas.meter import UNMETERED, Meter, metered, metered_sort

EARTH_RADIUS_M = 6_371_008.8

# Decimal coordinates are not exact as floats, so a point written on a slanted edge lands just
# beside it. This is about a tenth of a micrometre.
_EDGE_DEGREES = 1e-12
# Widens a circle's bounds by far more than the rounding of the distance formula: about 1 m.
_BOUNDS_MARGIN_DEGREES = 1e-5
# Up to this many members of a group, or edges of a run, are tested one by one. More are split.
_GROUP_MEMBERS_MAX = 8
_RUN_EDGES_MAX = 16

_OUTSIDE, _ON_EDGE, _INSIDE = range(3)

# Called with the number of boxes or edges about to be tested. It may raise to stop the test.
Spend = Callable[[int], None]
Point = tuple[float, float]  # longitude, latitude
Ring = tuple[Point, ...]


class Box(NamedTuple):
    """Crosses the 180th meridian if `west` is greater than `east`."""

    west: float
    south: float
    east: float
    north: float

    def contains(self, lon: float, lat: float) -> bool:
        if not self.south <= lat <= self.north:
            return False
        if self.west <= self.east:
            return self.west <= lon <= self.east
        return lon >= self.west or lon <= self.east

    def bounds(self) -> list[Box]:
        """Boxes that cover the shape, none of which crosses the 180th meridian."""
        if self.west <= self.east:
            return [self]
        return [self._replace(east=180.0), self._replace(west=-180.0)]


class Circle(NamedTuple):
    """Measured along great circles of a sphere."""

    lon: float
    lat: float
    radius_m: float

    def contains(self, lon: float, lat: float) -> bool:
        across = math.cos(math.radians(lat)) * math.cos(math.radians(self.lat))
        haversine = _haversine(lat - self.lat) + across * _haversine(lon - self.lon)
        return 2 * EARTH_RADIUS_M * math.asin(math.sqrt(min(1.0, haversine))) <= self.radius_m

    def bounds(self) -> list[Box]:
        reach = math.degrees(self.radius_m / EARTH_RADIUS_M) + _BOUNDS_MARGIN_DEGREES
        south, north = self.lat - reach, self.lat + reach
        if south <= -90 or north >= 90:
            return [Box(-180.0, max(south, -90.0), 180.0, min(north, 90.0))]
        sine = math.sin(math.radians(reach)) / math.cos(math.radians(self.lat))
        spread = math.degrees(math.asin(min(1.0, sine)))
        west, east = self.lon - spread, self.lon + spread
        return Box(_wrap(west), south, _wrap(east), north).bounds()


class Polygon:
    """An outline and its holes. Edges are straight in longitude and latitude, as in GeoJSON."""

    def __init__(self, outline: Ring, holes: tuple[Ring, ...], meter: Meter = UNMETERED) -> None:
        self.outline = outline
        self.holes = holes
        self._edges = _Run(outline, meter)
        self._holes = _Group([_Hole(ring, meter) for ring in holes], meter) if holes else None
        self.box = self._edges.box

    def contains(self, lon: float, lat: float, spend: Spend | None) -> bool:
        if self._edges.side(lon, lat, spend) == _OUTSIDE:
            return False
        return self._holes is None or not self._holes.contains(lon, lat, spend)


class Area:
    """The union of some polygons, which may overlap."""

    def __init__(self, polygons: tuple[Polygon, ...], meter: Meter = UNMETERED) -> None:
        self.polygons = polygons
        rings = (ring for each in polygons for ring in (each.outline, *each.holes))
        self.corners = sum(map(len, metered(rings, meter)))
        self._region: _Region = polygons[0] if len(polygons) == 1 else _Group(polygons, meter)

    def contains(self, lon: float, lat: float, spend: Spend | None = None) -> bool:
        return self._region.contains(lon, lat, spend)

    def bounds(self) -> list[Box]:
        return [polygon.box for polygon in self.polygons]


Shape = Union[Box, Circle, Area]


def enclosing(boxes: Iterable[Box]) -> Box:
    """The least box around boxes that do not cross the 180th meridian."""
    west = south = math.inf
    east = north = -math.inf
    for box in boxes:
        west, south = min(west, box.west), min(south, box.south)
        east, north = max(east, box.east), max(north, box.north)
    return Box(west, south, east, north)


class _Region(Protocol):
    box: Box

    def contains(self, lon: float, lat: float, spend: Spend | None) -> bool: ...


class _Group:
    """The union of some regions. A large group is halved along the longer side of its box."""

    def __init__(self, members: Sequence[_Region], meter: Meter) -> None:
        self.box = box = enclosing(member.box for member in metered(members, meter, 4))
        if len(members) > _GROUP_MEMBERS_MAX:
            if box.east - box.west > box.north - box.south:
                members = metered_sort(members, meter, lambda each: each.box.west + each.box.east)
            else:
                members = metered_sort(members, meter, lambda each: each.box.south + each.box.north)
            middle = len(members) // 2
            members = [_Group(members[:middle], meter), _Group(members[middle:], meter)]
        self._members = members

    def contains(self, lon: float, lat: float, spend: Spend | None) -> bool:
        if spend is not None:
            spend(len(self._members))
        for member in self._members:
            if member.box.contains(lon, lat) and member.contains(lon, lat, spend):
                return True
        return False


class _Hole:
    """What a ring cuts out of its polygon. The ring itself stays part of the polygon."""

    def __init__(self, ring: Ring, meter: Meter) -> None:
        self._edges = _Run(ring, meter)
        self.box = self._edges.box

    def contains(self, lon: float, lat: float, spend: Spend | None) -> bool:
        return self._edges.side(lon, lat, spend) == _INSIDE


class _Run:
    """Consecutive edges of a ring. A long run is made of two halves."""

    def __init__(self, points: Ring, meter: Meter) -> None:
        meter.spend(2 * _RUN_EDGES_MAX)
        self._halves: tuple[_Run, _Run] | None = None
        if len(points) - 1 > _RUN_EDGES_MAX:
            middle = len(points) // 2
            self._halves = _Run(points[: middle + 1], meter), _Run(points[middle:], meter)
            self._points: Ring = points[0], points[-1]
            self.box: Box = enclosing([half.box for half in self._halves])
        else:
            self._points = points
            lons, lats = zip(*points)
            self.box = Box(min(lons), min(lats), max(lons), max(lats))

    def side(self, x: float, y: float, spend: Spend | None) -> int:
        """_INSIDE if a ray going east from the point crosses an odd number of these edges."""
        points = self._points
        if not self.box.contains(x, y):
            # However a run winds, if it lies wholly east of the point, it crosses the ray an odd
            # number of times exactly when its two ends are on different sides of the ray.
            is_odd = x < self.box.west and (points[0][1] > y) != (points[-1][1] > y)
            return _INSIDE if is_odd else _OUTSIDE
        if spend is not None:
            spend(len(points))
        if self._halves is None:
            return _side(points, x, y)
        first, second = self._halves[0].side(x, y, spend), self._halves[1].side(x, y, spend)
        if _ON_EDGE in (first, second):
            return _ON_EDGE
        return _INSIDE if first != second else _OUTSIDE


def _side(points: Ring, x: float, y: float) -> int:
    """As `_Run.side`, edge by edge."""
    inside = False
    x1, y1 = points[0]
    for x2, y2 in points:
        if y1 <= y <= y2 or y2 <= y <= y1:
            turn = (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)
            beside = x1 <= x <= x2 or x2 <= x <= x1
            if beside and abs(turn) <= _EDGE_DEGREES * (abs(x2 - x1) + abs(y2 - y1)):
                return _ON_EDGE
            if (y1 > y) != (y2 > y) and (turn > 0) == (y2 > y1):
                inside = not inside
        x1, y1 = x2, y2
    return _INSIDE if inside else _OUTSIDE


def _haversine(degrees: float) -> float:
    return math.sin(math.radians(degrees) / 2) ** 2


def _wrap(lon: float) -> float:
    return (lon + 180) % 360 - 180
