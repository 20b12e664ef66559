"""GeoJSON in filters and in events, and the tree that large outlines are searched through."""

import math
import random

import pytest

from pubsub_schemas import geo
from pubsub_schemas.errors import InvalidFilter
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Owner
from pubsub_schemas.limits import Limits
from support.cases import rule
from support.shapes import coastline, collection, feature, point, polygon, square

PARTIES = Parties(Owner("acme", "truck"), Owner("shop", "app"))
YARD = polygon(square(0, 0, 2))


def area(shape, limits=Limits()):  # noqa: B008
    return parse_filter([rule("at", "within", shape)], limits)[0].shape


def crs(name):
    return {"crs": {"type": "name", "properties": {"name": name}}}


@pytest.mark.parametrize(
    "shape",
    [
        feature(YARD),
        {**feature(YARD), "id": 7, "bbox": [9, 9, 9, 9], "properties": {"type": "Point"}},
        {**collection(YARD), "name": "yards", **crs("urn:ogc:def:crs:OGC:1.3:CRS84")},
        {**YARD, **crs("EPSG:4326")},
        feature({"type": "GeometryCollection", "geometries": [polygon(square(5, 5, 1)), YARD]}),
    ],
)
def test_a_polygon_as_mapping_tools_wrap_it(shape):
    assert [area(shape).contains(x, 1) for x in (-1, 0, 1, 2, 3)] == [0, 1, 1, 1, 0]


def test_a_collection_is_the_union_where_polygons_overlap_or_fill_a_hole():
    ring = polygon(square(0, 0, 10), square(2, 2, 6))
    union = area(collection(ring, polygon(square(1, 1, 3))))
    assert [union.contains(x, x) for x in (0.5, 1.5, 3, 5, 8, 11)] == [1, 1, 1, 0, 1, 0]


@pytest.mark.parametrize(
    ("shape", "field"),
    [
        (feature(None), "geometry"),
        (feature(point(0, 0)), "geometry.type"),
        ({"type": ["Feature"]}, "type"),
        (collection(), "features"),
        ({"type": "GeometryCollection", "features": [YARD]}, "geometries"),
        (collection(YARD, {"type": "LineString"}), "features[1].geometry.type"),
        (collection(polygon(square(0, 0, 1)[:4])), "features[0].geometry.coordinates[0]"),
        ({**collection(YARD), **crs("urn:ogc:def:crs:EPSG::3857")}, "crs"),
        (polygon(square(179, 0, 1.001)), "coordinates[0][1]"),
    ],
)
def test_what_is_not_polygons_is_refused_by_its_place(shape, field):
    with pytest.raises(InvalidFilter) as refusal:
        area(shape)
    assert refusal.value.field == f"filter[0].val.{field}"


def test_points_are_counted_over_the_whole_collection():
    assert area(collection(YARD, YARD), Limits(max_polygon_points=10))
    with pytest.raises(InvalidFilter, match="over 9 points"):
        area(collection(YARD, YARD), Limits(max_polygon_points=9))


def test_an_outline_that_rounding_took_past_the_meridian_ends_on_it():
    assert area(polygon(square(179, 0, 1.00000000000006))).bounds()[0].east == 180


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (feature(point(1, 1)), True),
        (feature(point(3, 1)), False),
        ([feature(point(3, 1)), feature(point(1, 1))], True),
        ({**feature(point(3, 1)), "coordinates": [1, 1]}, False),
        ({"geometry": point(1, 1)}, False),
        (feature(None), False),
        (feature([point(1, 1)]), False),
        (feature(feature(point(1, 1))), False),
        (feature(YARD), False),
    ],
)
def test_a_feature_in_an_event_is_its_point(value, expected):
    assert matches(parse_filter([rule("at", "within", YARD)]), {"at": value}, PARTIES) is expected


def test_the_tree_agrees_with_testing_every_edge(monkeypatch):
    """On a small grid, rays often pass through corners and along edges."""
    rng = random.Random(1)

    def ring(corners, reach):
        x, y = rng.randrange(12), rng.randrange(12)
        steps = [(rng.randint(-reach, reach), rng.randint(-reach, reach)) for _ in range(corners)]
        points = [[x := x + dx, y := y + dy] for dx, dy in steps]
        return [*points, points[0]]

    grid = [(x / 2, y / 2) for x in range(-4, 28) for y in range(-4, 28)]
    for count in (1, 1, 1, 3, 20):
        holes = [[ring(rng.choice([3, 20]), 1) for _ in range(12)] for _ in range(count)]
        shape = collection(*(polygon(ring(60 // count, 2), *each) for each in holes))
        with monkeypatch.context() as patch:
            patch.setattr(geo, "_RUN_EDGES_MAX", math.inf)
            patch.setattr(geo, "_GROUP_MEMBERS_MAX", math.inf)
            flat = area(shape)
        tree, expected = area(shape), [flat.contains(*each) for each in grid]
        assert [tree.contains(*each) for each in grid] == expected
        assert 0 < sum(expected) < len(grid)


def islands():
    return [square(x / 4 - 8, y / 4 - 8, 0.1) for x in range(64) for y in range(64)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: polygon(coastline(20_000)),
        lambda: collection(*map(polygon, islands())),
        lambda: polygon(square(-9, -9, 18), *islands()),
    ],
    ids=["coast", "islands", "lakes"],
)
def test_few_edges_of_a_large_outline_are_tested(make):
    large, rng, steps = area(make()), random.Random(1), []
    for _ in range(200):
        spent = []
        large.contains(rng.uniform(-10, 10), rng.uniform(-10, 10), spent.append)
        steps.append(sum(spent))
    assert 0 < max(steps) < large.corners / 100
