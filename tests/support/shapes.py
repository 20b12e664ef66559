"""GeoJSON for tests."""

import math


def point(lon, lat):
    return {"type": "Point", "coordinates": [lon, lat]}


def polygon(*rings):
    return {"type": "Polygon", "coordinates": list(rings)}


def feature(geometry):
    return {"type": "Feature", "properties": {}, "geometry": geometry}


def collection(*geometries):
    return {"type": "FeatureCollection", "features": list(map(feature, geometries))}


def square(west, south, side):
    east, north = west + side, south + side
    return [[west, south], [east, south], [east, north], [west, north], [west, south]]


def coastline(points, lon=0, lat=0):
    """A closed ring with bays, between 8 and 10 degrees from its centre."""
    ring = []
    for i in range(points - 1):
        angle = 2 * math.pi * i / (points - 1)
        radius = 9 + 0.9 * math.sin(23 * angle) + 0.1 * math.sin(401 * angle)
        ring.append([lon + radius * math.cos(angle), lat + radius * math.sin(angle)])
    return [*ring, ring[0]]
