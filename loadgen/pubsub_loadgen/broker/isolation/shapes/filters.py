"""Filters with each operator. They test the keys that the shapes in `events` have."""

from __future__ import annotations

import math
from random import Random
from typing import Any

from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS, Shape, word, words
from pubsub_loadgen.workloads import Filter

_POINT = {"lat": "lat", "lon": "lon"}
_UUID_CHARS = 36
_TEXT_MAX = 100_000


def rule(key: Any, op: str, val: Any, convert: str | None = None) -> Filter:
    return [{"key": key, "op": op, "val": val, **({"as": convert} if convert else {})}]


def _corner(random: Random) -> tuple[float, float]:
    """A longitude and a latitude in Europe."""
    return round(random.uniform(-8, 27), 3), round(random.uniform(37, 57), 3)


def _ranges(random: Random, _: int) -> Filter:
    lon, lat = _corner(random)
    bounds = ("lat", "ge", lat), ("lat", "le", lat + 1), ("lon", "ge", lon), ("lon", "le", lon + 1)
    return [constraint for bound in bounds for constraint in rule(*bound)]


def _box(random: Random, degrees: int) -> Filter:
    lon, lat = _corner(random)
    return rule(_POINT, "within", {"bbox": [lon, lat, lon + degrees, lat + degrees]})


def _circle(random: Random, radius_km: int) -> Filter:
    return rule("at", "within", {"center": _corner(random), "radius_m": 1000 * radius_km})


def _star(random: Random, points: int) -> Filter:
    """A polygon whose long spikes put many edges near any point inside it."""
    (lon, lat), corners = _corner(random), max(points - 1, 3)
    ring = []
    for corner in range(corners):
        angle, radius = math.tau * corner / corners, 20 if corner % 2 else 1
        x, y = lon + radius * math.cos(angle), lat + radius * math.sin(angle)
        ring.append([round(x, 5), round(y, 5)])
    return rule("at", "within", {"type": "Polygon", "coordinates": [[*ring, ring[0]]]})


def _nested(random: Random, levels: int) -> Filter:
    inner = rule("goods", "suffix", word(random, 4))
    for level in range(1, levels):
        inner = [{"not": inner} if level % 2 else {"or": [inner, inner]}]
    return inner


def _any(random: Random, count: int) -> Filter:
    return rule("items", "any", [rule("sku", "ne", sku)[0] for sku in words(random, count, 6)])


def _alternatives(random: Random, count: int) -> Filter:
    return [{"or": [_ranges(random, 1) for _ in range(count)]}]


def _product(random: Random, count: int) -> Filter:
    """A conjunction of `or`s, whose disjunctive form has 2 ** `count` terms."""
    return [
        {"or": [rule(f"f{i}", "eq", i), rule(f"f{i}", "eq", word(random, 4))]} for i in range(count)
    ]


FILTERS: dict[str, Shape[Filter]] = {
    "everything": Shape(lambda r, n: []),
    "eq": Shape(lambda r, n: rule("id", "eq", word(r, n)), _TEXT_MAX),
    "same_eq": Shape(lambda r, n: rule("goods", "eq", "a")),
    "ne": Shape(lambda r, n: rule("goods", "ne", word(r, 8))),
    "in_ids": Shape(lambda r, n: rule("id", "in", words(r, n, 11)), LIMITS.max_in_values),
    "in_uuids": Shape(
        lambda r, n: rule("id", "in", words(r, n, _UUID_CHARS)), LIMITS.max_in_values
    ),
    "nin": Shape(lambda r, n: rule("id", "nin", words(r, n, 11)), LIMITS.max_in_values),
    "ranges": Shape(_ranges),
    "text_order": Shape(lambda r, n: rule("id", r.choice(["lt", "gt"]), word(r, n)), 1000),
    "prefix": Shape(lambda r, n: rule("text", "prefix", "a" * r.randint(1, n)), _TEXT_MAX),
    "suffix": Shape(lambda r, n: rule("goods", "suffix", word(r, n)), 1000),
    "contains": Shape(lambda r, n: rule("text", "contains", f"{word(r, n)}-{word(r, 4)}"), 1000),
    "contains_goods": Shape(lambda r, n: rule("goods", "contains", word(r, 8))),
    "wildcard": Shape(lambda r, n: rule("text", "wildcard", "*a" * n + f"*{word(r, 4)}-*"), 10_000),
    "exists": Shape(lambda r, n: rule(f"f{r.randrange(n)}", "exists", r.random() < 0.5), 100_000),
    "as_number": Shape(lambda r, n: rule("id", "gt", r.random(), "number")),
    "as_time": Shape(lambda r, n: rule("eta", "lt", f"{r.randint(2000, 2040)}-03-02", "time")),
    "as_lowercase": Shape(lambda r, n: rule("text", "contains", f"{word(r, 6)}-", "lowercase")),
    "sender": Shape(lambda r, n: rule(r.choice(["$publisher", "$sender"]), "ne", word(r, 6))),
    "box": Shape(_box, 30),
    "circle": Shape(_circle, 20_000),
    "polygon": Shape(_star, LIMITS.max_polygon_points),
    "any": Shape(_any, LIMITS.max_constraints - 1),
    "or": Shape(_alternatives, LIMITS.max_constraints // 4 - 1),
    "and_of_ors": Shape(_product, LIMITS.max_constraints // 3),
    "nested": Shape(_nested, LIMITS.max_filter_levels),
    "long_path": Shape(
        lambda r, n: rule("in." * n + word(r, 4), "eq", 1), LIMITS.max_path_chars // 3 - 2
    ),
}
