"""Each warning, and the ordinary documents next to it that must get none."""

import json

import pytest

from pubsub_policy.policies import read_policy
from pubsub_policy.policy_warnings import policy_warnings
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filter_warnings import filter_warnings
from pubsub_schemas.limits import Limits
from support.cases import own_cases, read_lines, rule, shared_file


def of_filter(document):
    return [(each.code, each.field) for each in filter_warnings(document, parse_filter(document))]


def of_policy(document, **more):
    _, policy = read_policy(document, "acme", Limits())
    return [(each.code, each.field) for each in policy_warnings(document, policy, **more)]


def own(key):
    return {"key": key, "op": "eq", "ref": "subscriber.org"}


def fence(*lons):
    ring = [*([lon, 0] for lon in lons), *([lon, 1] for lon in lons[::-1]), [lons[0], 0]]
    return {"type": "Polygon", "coordinates": [ring]}


ODD = ["units[0].temp", "a[]", "a[*].b", "a[-1]", 'a["b"]', "a[?(@.b)]", "cargo.*", "*", "a.**.b"]
ODD += ["temp_*", "id, lat", "id,lat", " id", "id ", "cargo. temp", "id\u00a0", "a\\\\ "]
ORDINARY = ["cargo.temp", "Vessel Name", "weight[kg]", "Size (l, w, h)", "l*w*h", "a.0.b", "größe"]
ORDINARY += ["owner\\.id", "units\\[0]", "cargo.\\*", "id\\, lat", "\\ id\\ ", "$publisher"]


@pytest.mark.parametrize("path", ODD)
def test_an_odd_path_warns_in_a_filter_and_in_fields(path):
    assert of_filter([rule(path, "exists", True)]) == [("odd_path", "filter[0].key")]
    assert of_policy({"group": "*", "fields": ["id", path]}) == [("odd_path", "fields[1]")]


@pytest.mark.parametrize("path", ORDINARY)
def test_an_ordinary_or_escaped_path_gives_no_warning(path):
    assert of_filter([rule(path, "exists", True)]) == []


def test_a_warning_names_its_place_at_any_depth():
    point = rule({"lat": "lat", "lon": " lon"}, "within", {"bbox": [170, 0, -170, 1]})
    inner = rule("items[]", "any", [rule("to", "in", ["x", "subscriber.id"])])
    assert of_filter([point, {"or": [[], [{"not": [inner]}]]}]) == [
        ("odd_path", "filter[0].key.lon"),
        ("odd_path", "filter[1].or[1][0].not[0].key"),
        ("ref_as_text", "filter[1].or[1][0].not[0].val[0].val[1]"),
    ]


def test_places_in_the_papers_form_are_those_of_the_request():
    document = [rule("group", "eq", "org: shop"), rule("a[0]", "eq", 1)]
    assert of_policy(document) == [("odd_path", "policy[0].val"), ("odd_path", "policy[1].key")]


@pytest.mark.parametrize(
    ("group", "is_odd"),
    [(each, True) for each in ("org: shop", "ops ", "shop /ops", "*/ ops", "user:shop/ app")]
    + [(each, False) for each in ("org:Shop, Inc.", "night shift", "*", "*/ops", "user:a/b c")],
)
def test_a_space_around_a_name_in_a_group(group, is_odd):
    assert of_policy({"group": group}) == [("odd_path", "group")] * is_odd


@pytest.mark.parametrize(
    ("val", "warns"),
    [(each, True) for each in ("subscriber.org", "subscriber.id", "${subscriber.org}")]
    + [(each, False) for each in ("subscriber", "subscriber.org.example", "subscriber.created")],
)
def test_a_ref_as_text(val, warns):
    document = {"group": "*", "filter": [rule("customer", "ne", val)]}
    assert of_policy(document) == [("ref_as_text", "filter[0].val")] * warns


@pytest.mark.parametrize(
    ("since", "warns"),
    [
        ("2026-01-01T00:00:00Z", True),
        ("2025-01-01T01:00:00+01:00", True),
        ("2025-01-01T00:59:59+01:00", False),
        (None, False),
    ],
)
def test_a_period_that_covers_nothing(since, warns):
    document = {"group": "*", "since": since, "until": "2025-01-01T00:00:00Z"}
    assert of_policy(document) == [("covers_nothing", "until")] * warns


@pytest.mark.parametrize(
    ("lons", "warns"),
    [
        ((178, -178), True),
        ((-180, 0.5), True),
        ((-90, 90), False),
        ((-170, 0, 170), False),
        ((-180, 180), False),
        ((-179.99999999999994, 180), False),
    ],
)
def test_an_edge_that_goes_the_long_way_round(lons, warns):
    [ring], [world] = fence(*lons)["coordinates"], fence(-180, 180)["coordinates"]
    as_a_hole = {"type": "MultiPolygon", "coordinates": [[world], [world, ring]]}
    features = [{"type": "Feature", "geometry": fence(*each)} for each in ((0, 1), lons)]
    for shape in (fence(*lons), as_a_hole, {"type": "FeatureCollection", "features": features}):
        assert of_filter([rule("p", "within", shape)]) == [("crosses_180", "filter[0].val")] * warns


ANY_OWN = rule("load", "any", [own("customer")])
ALL_OWN = {"not": [rule("load", "any", [{"not": [own("customer")]}])]}


@pytest.mark.parametrize(
    ("constraints", "fields", "warns"),
    [
        ([ANY_OWN], None, True),
        ([ANY_OWN], ["load"], True),
        ([ANY_OWN], ["load.kg"], True),
        ([{"or": [[own("owner")], [ANY_OWN]]}], None, True),
        ([own("consignments.customer")], ["eta", "consignments"], True),
        ([own("data.eventList.to")], ["data"], True),
        ([rule("stops.load", "any", [own("customer")])], ["stops.city"], True),
        ([ANY_OWN], [{"path": "load.kg", "round": 0}], True),
        ([ANY_OWN], [{"path": "load", "where": [rule("kg", "gt", 1)]}], True),
        ([ANY_OWN], [{"path": "load", "where": [own("customer")]}, "load.kg"], True),
        ([ANY_OWN], [{"path": "load", "where": [own("customer")], "fields": ["kg"]}], False),
        ([ANY_OWN], ["eta", "loaded"], False),
        ([ANY_OWN], [], False),
        ([ANY_OWN, ALL_OWN], None, False),
        ([{"not": [ANY_OWN]}], None, False),
        ([rule("load", "any", [own("$publisher")])], None, False),
        ([own("data.items.customer")], ["data.eta"], False),
        ([own("customer"), rule("load", "any", [rule("kg", "gt", 1)])], None, False),
        ([own("recipients")], None, False),
        *(([own(f"{name}.org")], None, False) for name in ("data", "address", "properties")),
    ],
)
def test_a_list_that_shows_others_elements(constraints, fields, warns):
    document = {
        "group": "*",
        "filter": constraints,
        **({} if fields is None else {"fields": fields}),
    }
    assert of_policy(document) == [("shows_other_elements", "fields")] * warns


@pytest.mark.parametrize(
    ("name", "value", "warns"),
    [("load", [{"to": "a"}, {"to": "b"}], True), ("goods", {"to": "a"}, False)],
)
def test_an_event_settles_what_is_a_list(name, value, warns):
    document = {"group": "*", "filter": [own(f"data.{name}.to")]}
    assert bool(of_policy(document)) != warns
    assert bool(of_policy(document, event={"data": {name: value}})) == warns


@pytest.mark.parametrize(
    ("group", "warns"),
    [("*/premium", True), ("shop/premium", True)]
    + [(each, False) for each in ("port/a", "a", "acme/a", "org:shop", "user:shop/app", "*")],
)
def test_a_group_that_an_outsider_can_state(group, warns):
    found = of_policy({"group": group}, may_state_any_group=lambda org: org != "port")
    assert found == [("self_asserted_group", "group")] * warns


@pytest.mark.parametrize("name", ["filters", "policies", "aws-validated", "views"])
def test_no_worked_example_gets_a_warning(name):
    is_own = name in ("filters", "policies")
    cases = own_cases(name) if is_own else read_lines(shared_file(f"cases/{name}.ndjson"))
    assert cases
    for case in cases:
        assert of_filter(case["filter"]) == [], case["name"]
        for each in case["policies"] if name == "policies" else []:
            assert of_policy(each["policy"]) == [], case["name"]


def test_entries_of_fields_get_warnings_at_any_depth():
    where = [rule("id", "eq", "${partner.ids}"), rule("type", "eq", "partner.created")]
    entry = {"path": "load[0]", "where": where, "fields": [{"path": "kg ", "round": 0}]}
    assert of_policy({"group": "*", "fields": ["eta", entry]}) == [
        ("odd_path", "fields[1].path"),
        ("ref_as_text", "fields[1].where[0].val"),
        ("odd_path", "fields[1].fields[0].path"),
    ]


@pytest.mark.parametrize(("now_ns", "warns"), [(10**9 - 1, False), (10**9, True)])
def test_an_expiry_that_has_passed(now_ns, warns):
    document = {"group": "*", "expires": "1970-01-01T00:00:01Z"}
    assert of_policy(document, now_ns=now_ns) == [("covers_nothing", "expires")] * warns


def test_no_warning_quotes_the_document():
    secret = "s3cret"
    document = {
        "group": f"{secret} /{secret}",
        "filter": [
            rule(f"{secret}[0]", "any", [own(secret), rule(f"{secret} ", "eq", "subscriber.id")]),
            rule(f"{secret},", "within", fence(177.25, -177.25)),
        ],
        "since": "1999-01-01T00:00:00Z",
        "until": "1999-01-01T00:00:00Z",
    }
    _, policy = read_policy(document, "acme", Limits())
    found = [each.to_json() for each in policy_warnings(document, policy, lambda _: True)]
    assert len({each["code"] for each in found}) == 6
    assert not any(quoted in json.dumps(found) for quoted in (secret, "177", "1999"))
