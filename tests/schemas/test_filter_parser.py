import copy
import math
import random
from datetime import date

import pytest

from pubsub_schemas.errors import InvalidFilter
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.limits import Limits
from support import generators
from support.cases import own_cases, rule

SQUARE = [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]


def within(shape):
    return [rule("at", "within", shape)]


def nested(levels):
    return [] if levels == 1 else [{"not": nested(levels - 1)}]


@pytest.mark.parametrize("case", [case for case in own_cases("refused") if "filter" in case])
def test_refused_cases(case):
    with pytest.raises(InvalidFilter):
        parse_filter(case["filter"])


@pytest.mark.parametrize(
    ("document", "field"),
    [
        ({}, "filter"),
        ([5], "filter[0]"),
        ([rule("a", "eq", 1), rule("a", 5, 1)], "filter[1].op"),
        ([rule("", "eq", 1)], "filter[0].key"),
        ([rule("a..b", "eq", 1)], "filter[0].key"),
        ([rule("a\\", "eq", 1)], "filter[0].key"),
        ([rule("$publisher.x", "eq", 1)], "filter[0].key"),
        ([rule("$sender", "any", [])], "filter[0].key"),
        ([rule({"lat": "a", "lon": "b"}, "eq", 1)], "filter[0].key"),
        ([rule({"lat": "a"}, "within", {"bbox": [0, 0, 1, 1]})], "filter[0].key.lon"),
        ([rule("a", "eq", [1])], "filter[0].val"),
        ([rule("a", "in", [1, {}])], "filter[0].val[1]"),
        ([rule("a", "lt", None)], "filter[0].val"),
        ([rule("a", "exists", 1)], "filter[0].val"),
        ([rule("a", "wildcard", "a\\")], "filter[0].val"),
        ([rule("a", "prefix", "a", "time")], "filter[0].as"),
        ([rule("a", "eq", 1, "lowercase")], "filter[0].val"),
        ([{"or": [[]], "not": []}], "filter[0].or"),
        ([{"or": [rule("a", "eq", 1)]}], "filter[0].or[0]"),
        ([rule("a", "any", [{"not": [rule("b", "near", 1)]}])], "filter[0].val[0].not[0].op"),
        (within({"bbox": [0, 2, 1, 1]}), "filter[0].val.bbox"),
        (within({"center": [0, 0], "radius_m": -1}), "filter[0].val.radius_m"),
        (within({"type": "Polygon", "coordinates": [SQUARE[:4]]}), "filter[0].val.coordinates[0]"),
        (within({"type": "Point", "coordinates": [0, 0]}), "filter[0].val.type"),
    ],
)
def test_an_error_names_its_place(document, field):
    with pytest.raises(InvalidFilter) as refusal:
        parse_filter(document)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    "value", [math.nan, -math.inf, 10**400, date(2026, 3, 1)], ids=["nan", "inf", "huge", "date"]
)
def test_a_value_that_toml_has_and_json_lacks_is_refused(value):
    for document in (
        [rule("a", "eq", value)],
        [rule("a", "nin", [1, value], "number")],
        [rule("a", "gt", value)],
        within({"center": [0, value], "radius_m": 1}),
        within({"center": [0, 0], "radius_m": value}),
    ):
        with pytest.raises(InvalidFilter, match=r"^filter\[0\]\.val"):
            parse_filter(document)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda n: [rule("a", "eq", 1)] * n, 256),
        (lambda n: [{"or": [[]] * (n - 1)}], 256),
        (nested, 8),
        (lambda n: [rule("a", "in", list(range(n)))], 10_000),
        (
            lambda n: within({"type": "Polygon", "coordinates": [SQUARE, [[0, 0]] * (n - 5)]}),
            100_000,
        ),
        (lambda n: [rule("a" * n, "eq", 1)], 1024),
    ],
)
def test_limits_are_exact(make, limit):
    assert parse_filter(make(limit), Limits())
    with pytest.raises(InvalidFilter, match=f"over {limit} "):
        parse_filter(make(limit + 1), Limits())


def test_a_damaged_filter_is_read_or_refused_and_never_quoted():
    rng, refused = random.Random(3), 0
    for _ in range(1000):
        document = copy.deepcopy(generators.constraints(rng)) or [{"not": []}]
        node = document
        while True:
            spot = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (isinstance(node[spot], (dict, list)) and node[spot] and rng.random() < 0.8):
                break
            node = node[spot]
        node[spot] = rng.choice(["$secret", ["$secret"], {"$secret": 1}, None, 1e308, True, [], {}])
        try:
            parse_filter(document)
            detail = ""
        except InvalidFilter as refusal:
            detail = refusal.detail
        refused += bool(detail)
        assert "secret" not in detail
    assert refused > 500
