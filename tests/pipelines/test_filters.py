"""Filters on columns agree with the plain evaluator."""

import random

import pytest

from pubsub_pipelines._columns.batch import Batch, Extra
from pubsub_pipelines._columns.column import MISSING, Column
from pubsub_pipelines._columns.conversions import convert
from pubsub_pipelines._columns.filters import matches
from pubsub_schemas import evaluator
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import parse_time
from pubsub_schemas.values import CONVERSIONS, as_number
from support import generators, shapes
from support.cases import own_cases, read_lines, rule, shared_file

SENDER = Owner("acme", "x")
INTEGERS = [-2, 0, 1, 2, 3, 2**53 - 1, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [n for n in generators.NUMBERS if type(n) is float] + [float(2**63), 2.0**53 + 2]
POOLS = [INTEGERS, FLOATS, generators.TEXTS, generators.TIMES, [True, False], generators.NUMBERS]


def agree(document, events):
    constraints = parse_filter(document)
    who = {Extra.PUBLISHER: SENDER.org, Extra.SENDER: SENDER.name}
    extras = {name: Column.of([value] * len(events)) for name, value in who.items()}
    found = matches(constraints, Batch.of_events(events).with_fields(extras)).tolist()
    parties = evaluator.Parties(SENDER, SENDER)
    assert found == [evaluator.matches(constraints, e, parties) for e in events], document
    return found


def events_of_one_shape(rng, count):
    """Each field has one type, so its column is an Arrow array."""
    pools = {name: rng.choice(POOLS) for name in generators.NAMES}
    pools |= {"lon": [float(lon) for lon in generators.LONS], "lat": generators.LATS}
    share = rng.choice([0.7, 1])
    return [
        {name: rng.choice(pool) for name, pool in pools.items() if rng.random() < share}
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(2))
def test_random_filters_on_mixed_and_on_typed_columns(seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(12):
        mixed, typed = [generators.event(rng) for _ in range(40)], events_of_one_shape(rng, 40)
        for _ in range(25):
            document = generators.constraints(rng)
            verdicts += agree(document, mixed) + agree(document, typed)
    assert 0.05 < sum(verdicts) / len(verdicts) < 0.9


@pytest.mark.parametrize("pool", [INTEGERS, FLOATS, INTEGERS + FLOATS, [*INTEGERS, 10**20 + 1]])
def test_numbers_compare_exactly(pool):
    events = [{"a": value} for value in pool]
    for op in ("eq", "ne", "lt", "le", "gt", "ge"):
        for bound in [*INTEGERS, *FLOATS, 2**63, 10**20]:
            agree([rule("a", op, bound)], events)


@pytest.mark.parametrize("name", ["filters", "aws-validated"])
def test_worked_cases(name):
    outside = name == "aws-validated"
    for case in read_lines(shared_file(f"cases/{name}.ndjson")) if outside else own_cases(name):
        events = [e for value in case.values() if isinstance(value, list) for e in value]
        agree(case["filter"], [e for e in events if isinstance(e, dict)])


def test_patterns_take_every_character_literally():
    texts = ["a.c", "abc", "a\nc", "a%c", "a_c", "a\\c", "a.c\n", "é😀", "", "\0"]
    events = [{"a": text} for text in texts]
    for text in texts:
        for op in ("prefix", "suffix", "contains", "lt", "ge"):
            agree([rule("a", op, text)], events)
    for pattern in ("a*c", "a.c", "*.*", "é*", "a\\\\*", "*" + "ab*" * 20_000):
        agree([rule("a", "wildcard", pattern)], events)


def test_points_on_the_edge_of_a_shape_and_in_its_hole():
    outline, hole = [[0, 0], [3, 0.9], [0, 3], [0, 0]], [[0.5, 1], [1, 1], [0.5, 2], [0.5, 1]]
    events = [{"x": x / 10, "y": y / 100} for x in range(-1, 32) for y in range(0, 303, 3)]
    point = {"lon": "x", "lat": "y"}
    polygon = {"type": "Polygon", "coordinates": [outline, hole]}
    assert any(agree([rule(point, "within", polygon)], events))
    assert sum(agree([rule(point, "within", {"center": [1, 0.3], "radius_m": 0})], events)) == 1


@pytest.mark.parametrize("points", [100, 5000])
def test_features_within_a_collection(points):
    fence = shapes.collection(*(shapes.polygon(shapes.coastline(points, lon)) for lon in (0, 5)))
    places = [shapes.point(x, y) for x in range(-12, 17) for y in range(-12, 13)]
    events = [{"at": at} for place in places for at in (place, shapes.feature(place))]
    found = agree([rule("at", "within", fence)], events)
    assert found[::2] == found[1::2]
    assert 0 < sum(found) < len(events)


def test_times_in_every_form_are_read_as_the_plain_parser_reads_them():
    dates = ["2026-03-02", "20260302", "2026-02-30", "2199-12-31"]
    clocks = ["", "T10", " 10:30", "T24:00", "T23:59:60", "T10:30:05.25", " 10:30:05,25", "T103005"]
    zones = ["", "Z", "+01", "-0530", "-00:30", "+24", "+0160", "+01:"]
    texts = [date + clock + zone for date in dates for clock in clocks for zone in zones]
    for values in [texts, *([each] for each in texts)]:
        expected = [MISSING if (time := parse_time(each)) is None else time for each in values]
        assert convert(Column.of(values), parse_time).to_list() == expected


SPELLINGS = [
    *(
        "0",
        "-0",
        "007",
        "1.5",
        "-0.0",
        "1e3",
        "1.",
        ".5",
        "1\n",
        "9" * 18,
        "9" * 19,
        "0.1" + "7" * 30,
    ),
    *("2026-03-01T12:00:00", "2026-03-01 12:00:00.5Z", "2026-03-01t12:00:00z", "2026-03-01"),
    *(
        "2026-02-30T12:00:00Z",
        "2026-03-01T24:00:00Z",
        "2016-12-31T23:59:60Z",
        "2026-03-01T12:60:00",
    ),
    *("9999-12-31T23:59:59Z", "0001-01-01T00:00:00", "0000-01-01T00:00:00", "2262-04-11T23:47:17Z"),
    *("2026-03-01T12:00:00+24:00", "2026-03-01T12:00:00-23:59", "2026-03-01T12:00:00+01:60"),
    *("2026-03-01T12:00:00.1234567891Z", "1969-12-31T23:59:59.999999999Z", "٢٠٢٦-03-01T12:00:00"),
    *(
        "2262-04-11T23:47:16.999999999Z",
        "1677-09-21T00:12:44-01:00",
        "ΟΔΟΣ",
        "İ",
        "ABC",
        4,
        4.5,
        None,
    ),
]


@pytest.mark.parametrize("conversion", CONVERSIONS.values())
def test_conversions_read_each_spelling_as_the_plain_ones_do(conversion):
    for values in [SPELLINGS, *([each] for each in SPELLINGS)]:
        expected = [MISSING if (v := conversion(each)) is None else v for each in values]
        assert repr(convert(Column.of(values), conversion).to_list()) == repr(expected)


def test_decimal_text_becomes_the_nearest_float():
    rng = random.Random(1)
    texts = [
        f"{rng.randrange(10**9)}.{rng.randrange(10 ** rng.randint(1, 25))}" for _ in range(5000)
    ]
    assert convert(Column.of(texts), as_number).to_list() == list(map(float, texts))
