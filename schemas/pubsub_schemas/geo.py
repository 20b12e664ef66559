"""Shapes on the Earth, in degrees. Every shape includes its edge."""

from __future__ import annotations

import math
from typing import NamedTuple, Union

EARTH_RADIUS_M = 6_371_008.8

# Decimal coordinates are not exact as floats, so a point written on a slanted edge lands just
# beside it. This is about a tenth of a micrometre.
_EDGE_DEGREES = 1e-12
# Widens a circle's bounds by far more than the rounding of the distance formula: about 1 m.
_BOUNDS_MARGIN_DEGREES = 1e-5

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

    def __init__(self, outline: Ring, holes: tuple[Ring, ...]) -> None:
        self.outline = outline
        self.holes = holes
        lons, lats = zip(*outline)
        self.box = Box(min(lons), min(lats), max(lons), max(lats))
        self.corners = len(outline) + sum(map(len, holes))

    def contains(self, lon: float, lat: float) -> bool:
        return (
            self.box.contains(lon, lat)
            and _side(self.outline, lon, lat) != _OUTSIDE
            and not (self.holes and any(_side(h, lon, lat) == _INSIDE for h in self.holes))
        )


class Area:
    """A GeoJSON Polygon or MultiPolygon."""

    def __init__(self, polygons: tuple[Polygon, ...]) -> None:
        self.polygons = polygons
        self.corners = sum(polygon.corners for polygon in polygons)

    def contains(self, lon: float, lat: float) -> bool:
        if len(self.polygons) == 1:
            return self.polygons[0].contains(lon, lat)
        return any(polygon.contains(lon, lat) for polygon in self.polygons)

    def bounds(self) -> list[Box]:
        return [polygon.box for polygon in self.polygons]


Shape = Union[Box, Circle, Area]

_OUTSIDE, _ON_EDGE, _INSIDE = range(3)


def _side(ring: Ring, x: float, y: float) -> int:
    """Counts the edges that a ray going east from the point crosses."""
    inside = False
    x1, y1 = ring[0]
    for x2, y2 in ring:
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
