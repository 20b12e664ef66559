"""Vectorised point-in-shape tests.

Near an edge, rounding could make these disagree with the broker. Such points are tested again, one
by one, with the broker's own `Shape.contains`.
"""

from __future__ import annotations

import numpy as np

from pubsub_pipelines._columns.column import Array
from pubsub_schemas.geo import EARTH_RADIUS_M, Box, Circle, Ring, Shape

_NEAR_M = 1.0
_NEAR_DEGREES = 1e-9
_PAIRS_MAX = 2**16  # How many (point, edge) pairs are in memory at once.
# The vectorised test compares each point with every edge. With more corners than this, the shape's
# own index of edges is faster.
_ARRAY_CORNERS_MAX = 512


def contains(shape: Shape, lons: Array, lats: Array) -> Array:
    """The mask of the points in the shape. Their coordinates must be in range."""
    inside = _contains(shape, lons, lats)
    rows = np.flatnonzero(np.abs(lons) == 180)  # 180 and -180 are the same meridian.
    if len(rows):
        inside[rows] |= _contains(shape, -lons[rows], lats[rows])
    return inside


def _contains(shape: Shape, lons: Array, lats: Array) -> Array:
    if isinstance(shape, Box):
        return _in_box(shape, lons, lats)
    if isinstance(shape, Circle):
        beyond_m = _distance_m(shape, lons, lats) - shape.radius_m
        inside, near = beyond_m <= 0, np.abs(beyond_m) < _NEAR_M
    elif shape.corners > _ARRAY_CORNERS_MAX:
        return np.fromiter(map(shape.contains, lons.tolist(), lats.tolist()), bool, len(lons))
    else:
        inside, near = np.zeros(len(lons), bool), np.zeros(len(lons), bool)
        for polygon in shape.polygons:
            rows = np.flatnonzero(_in_box(polygon.box, lons, lats))
            rings = (polygon.outline, *polygon.holes)
            sides = np.array([_sides(ring, lons[rows], lats[rows]) for ring in rings])
            inside[rows] |= sides[0, 0] & ~sides[1:, 0].any(axis=0)
            near[rows] |= sides[:, 1].any(axis=0)
    inside[near] = list(map(shape.contains, lons[near].tolist(), lats[near].tolist()))
    return inside


def _in_box(box: Box, lons: Array, lats: Array) -> Array:
    join = np.logical_and if box.west <= box.east else np.logical_or
    across: Array = join(lons >= box.west, lons <= box.east)
    return across & (lats >= box.south) & (lats <= box.north)


def _distance_m(circle: Circle, lons: Array, lats: Array) -> Array:
    across = np.cos(np.radians(lats)) * np.cos(np.radians(circle.lat))
    north, east = np.radians(lats - circle.lat) / 2, np.radians(lons - circle.lon) / 2
    haversine = np.sin(north) ** 2 + across * np.sin(east) ** 2
    return np.asarray(2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(1.0, haversine))))


def _sides(ring: Ring, lons: Array, lats: Array) -> Array:
    """Two rows: whether a ray going east crosses an odd number of edges, and if one is near."""
    corners = np.array(ring)
    (x1, y1), (x2, y2) = corners[:-1].T, corners[1:].T
    slack = _NEAR_DEGREES * (np.abs(x2 - x1) + np.abs(y2 - y1))
    sides = np.zeros((2, len(lons)), bool)
    step = max(1, _PAIRS_MAX // len(ring))
    for start in range(0, len(lons), step):
        some = slice(start, start + step)
        x, y = lons[some, None], lats[some, None]
        turn = (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)
        crossed = ((y1 > y) != (y2 > y)) & ((turn > 0) == (y2 > y1))
        level = (np.minimum(y1, y2) <= y) & (y <= np.maximum(y1, y2))
        sides[0, some] = np.logical_xor.reduce(crossed, axis=1)
        sides[1, some] = (level & (np.abs(turn) <= slack)).any(axis=1)
    return sides
