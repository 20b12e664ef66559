import json

import pytest

from pubsub_cli.typed_filters import parse_typed_filter
from pubsub_schemas.errors import InvalidFilter

POINT = {"lat": "lat", "lon": "lon"}


@pytest.mark.parametrize(
    ("typed", "key", "op", "val"),
    [
        ("lat > 50", "lat", "gt", 50),
        ("lat>=50.5", "lat", "ge", 50.5),
        ("  lat<-3 ", "lat", "lt", -3),
        ("cargo.temp <= 1e2", "cargo.temp", "le", 100.0),
        ("id = truck-bcd", "id", "eq", "truck-bcd"),
        ("id==truck-bcd", "id", "eq", "truck-bcd"),
        ("id != 7", "id", "ne", 7),
        ("lat GT 50", "lat", "gt", 50),
        ("id = 007", "id", "eq", "007"),
        ("id = '7'", "id", "eq", "7"),
        ('id = "true"', "id", "eq", "true"),
        ('id = ""', "id", "eq", ""),
        (r'note = "a \"b\" and c"', "note", "eq", 'a "b" and c'),
        ('note = "same as time"', "note", "eq", "same as time"),
        ("id = 123456789012345678901234567890", "id", "eq", 123456789012345678901234567890),
        ("phone = +4912345", "phone", "eq", "+4912345"),
        ("hash = c2VhbA==", "hash", "eq", "c2VhbA=="),
        ("late = true", "late", "eq", True),
        ("eta = null", "eta", "eq", None),
        ("city = New York", "city", "eq", "New York"),
        ("ship = O'Hara", "ship", "eq", "O'Hara"),
        ("größe = groß", "größe", "eq", "groß"),
        ("day >= 2026-03-01", "day", "ge", "2026-03-01"),
        ("code < '050'", "code", "lt", "050"),
        ("$publisher = acme", "$publisher", "eq", "acme"),
        (r"a\.b = 1", r"a\.b", "eq", 1),
        ('"wind speed" > 9', "wind speed", "gt", 9),
        ("in in in", "in", "in", ["in"]),
        ("status in late, lost", "status", "in", ["late", "lost"]),
        ("code in [1,'2',007,\"a,b\",null]", "code", "in", [1, "2", "007", "a,b", None]),
        ("code in(1, 2)", "code", "in", [1, 2]),
        ("status NOT  IN ok", "status", "nin", ["ok"]),
        ("zip prefix 10", "zip", "prefix", "10"),
        ("file suffix .csv", "file", "suffix", ".csv"),
        ("note contains cold chain", "note", "contains", "cold chain"),
        ("id wildcard truck-*", "id", "wildcard", "truck-*"),
        ("eta exists", "eta", "exists", True),
        ("eta exists false", "eta", "exists", False),
        ("eta not exists", "eta", "exists", False),
        ("lat,lon within -74.1,40.6,-74,40.7", POINT, "within", {"bbox": [-74.1, 40.6, -74, 40.7]}),
        ("lat, lon within 5km of 52,4", POINT, "within", {"center": [4, 52], "radius_m": 5000}),
        ("at within 80 m of 52, 4", "at", "within", {"center": [4, 52], "radius_m": 80}),
        ('at within {"bbox": [1, 2, 3, 4]}', "at", "within", {"bbox": [1, 2, 3, 4]}),
    ],
)
def test_typed_constraint(typed, key, op, val):
    # Compared as JSON, since Python takes 1, 1.0 and True for equal.
    expected = [{"key": key, "op": op, "val": val}]
    assert json.dumps(parse_typed_filter([typed])) == json.dumps(expected)


def test_conversion():
    assert parse_typed_filter(["eta < 2026-03-01T12:00:00Z as time"]) == [
        {"key": "eta", "op": "lt", "val": "2026-03-01T12:00:00Z", "as": "time"}
    ]


def test_json_and_typed_constraints_join_in_order():
    first, second = {"not": [{"key": "a", "op": "eq", "val": 2**70}]}, {"or": [[]]}
    assert parse_typed_filter([json.dumps([first]), json.dumps(second), "b=1"]) == [
        first,
        second,
        {"key": "b", "op": "eq", "val": 1},
    ]


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        ("", "put each constraint in quotes"),
        ("lat", "put each constraint in quotes"),
        ("> 50", "put each constraint in quotes"),
        ("lat >", "add one after the operator"),
        ("lat => 50", "use = != <"),
        ("id ~ truck", "use = != <"),
        ("id like truck", "use = != <"),
        ("wind speed > 9", "quote a key that has spaces"),
        ("lat > 50,5", "write a number like"),
        ("lat > .5", "write a number like"),
        ("lat > 050", "write a number like"),
        ("speed > 50km", "write a number like"),
        ("lat > 1e999", "too large"),
        ("late = True", "write true, false or null"),
        ("id = a and lat > 5", "its own argument"),
        ("id = a or b", "use in for alternatives"),
        ("id=a,kind=b", "its own argument"),
        ("50 < lat < 60", "its own argument"),
        ("id = 'truck", "straight quotes"),
        ("id = “truck”", "straight quotes"),
        ("id = [1, 2]", "use in for a list"),
        ("id in a,,b", "a, b, c"),
        ("id in [a, b", "a, b, c"),
        ("eta exists yes", "KEY not exists"),
        ("a,b = 1", "give one"),
        ("lon,lat within 1,2,3,4", "lat,lon"),
        ("lat,lon within 1,2,3", "WEST,SOUTH,EAST,NORTH"),
        ('[{"key": "a", "key": "b"}]', "keep one"),
        ("[" * 5000 + "]" * 5000, "flatten"),
    ],
    ids=lambda text: text[:30],
)
def test_unclear_text_is_refused_with_its_number_and_the_fix(typed, fix):
    with pytest.raises(InvalidFilter) as refused:
        parse_typed_filter(["a = 1", typed])
    assert refused.value.field == "constraint 2"
    assert fix in refused.value.detail


@pytest.mark.parametrize("typed", ["a..b = 1", "lat > true", '{"key": "a"}', "[1]"])
def test_what_the_broker_would_refuse_is_refused_here(typed):
    with pytest.raises(InvalidFilter, match=r"filter\[0\]"):
        parse_typed_filter([typed])


def test_a_time_in_the_basic_form_is_not_taken_for_a_number():
    [constraint] = parse_typed_filter(["at > 20260302T103000Z as time"])
    assert constraint["val"] == "20260302T103000Z"


def test_a_shape_from_a_file(tmp_path):
    path, shape = tmp_path / "my yard.json", '{"bbox": [0, 0, 1, 1]}'
    argument = f"at within @{path}"
    with pytest.raises(InvalidFilter, match=r"my yard\.json: No such file"):
        parse_typed_filter([argument])
    for content, problem in [("", "nothing"), (shape * 2, "several"), ("{,}", "line 1, column 2")]:
        path.write_text(content)
        with pytest.raises(InvalidFilter, match=problem):
            parse_typed_filter([argument])
    path.write_text(shape, encoding="utf-8-sig")
    assert parse_typed_filter([argument])[0]["val"] == {"bbox": [0, 0, 1, 1]}
