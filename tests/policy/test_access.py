import pytest

from pubsub_policy.access import Envelope, Subscriber, delivery
from pubsub_policy.audience import parse_audience
from pubsub_policy.policies import normalize, parse_policy
from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import ANONYMOUS, Identity, Owner
from pubsub_schemas.limits import Limits
from pubsub_schemas.times import parse_time
from support.cases import own_cases, rule

NOON = "2026-03-01T12:00:00Z"
ENVELOPE = Envelope(Owner("acme", "truck"), parse_time(NOON))
SHOP = Identity("shop", "app", frozenset({"customers"}))
DESK = Identity("acme", "desk", frozenset({"ops"}))
EVENT = {"id": 1}


def policy_of(document, org="acme"):
    return parse_policy(normalize(document, org, Limits()), org, Limits())


def gets(policy, event=EVENT, constraints=(), who=SHOP):
    parsed = parse_filter(list(constraints))
    return delivery(parsed, [policy_of(policy)], Subscriber(who), ENVELOPE, event)


@pytest.mark.parametrize("case", own_cases("policies"), ids=lambda case: case["name"])
def test_cases(case):
    sender, who = Owner(**case["publisher"]), case["subscriber"]
    to = frozenset(parse_audience(each, sender.org) for each in case.get("to", [])) or None
    got = delivery(
        parse_filter(case["filter"]),
        [policy_of(each["policy"], each["org"]) for each in case["policies"]],
        Subscriber(Identity(who["org"], who["name"], frozenset(who["groups"]))),
        Envelope(sender, 0, to),
        case["event"],
    )
    assert got == case["gets"]


@pytest.mark.parametrize(
    ("group", "members"),
    [
        ("ops", [DESK]),
        ("customers", []),
        ("shop/customers", [SHOP]),
        ("acme/customers", []),
        ("*/customers", [SHOP]),
        ("org:acme", [DESK]),
        ("user:shop/app", [SHOP]),
        ("user:shop/customers", []),
        ("shop/app", []),
        ("*", [SHOP, DESK, ANONYMOUS]),
    ],
)
def test_every_form_of_group(group, members):
    assert [who for who in (SHOP, DESK, ANONYMOUS) if gets({"group": group}, who=who)] == members


@pytest.mark.parametrize(
    "group",
    [
        "",
        "*/*",
        "a/*",
        "org:*",
        "org:a/b",
        "user:a",
        "user:*/a",
        "a/b/c",
        "/a",
        ":a",
        "x:a",
        "a\n",
        5,
    ],
)
def test_other_groups_are_refused(group):
    with pytest.raises(Invalid) as refusal:
        policy_of({"group": group})
    assert refusal.value.field == "group"


@pytest.mark.parametrize(
    ("document", "field"),
    [
        ({}, "group"),
        ([], "policy"),
        ([rule("group", "ne", "a")], "policy"),
        ([rule("group", "eq", "a"), rule("group", "eq", "b")], "policy"),
        ([{"or": [[rule("group", "eq", "a")]]}], "policy"),
        ({"group": "a", "field": ["x"]}, "field"),
        ({"group": "a", "fields": None}, "fields"),
        ({"group": "a", "fields": "x"}, "fields"),
        ({"group": "a", "fields": ["$sender"]}, "fields[0]"),
        ({"group": "a", "filter": None}, "filter"),
        ({"group": "a", "until": "tomorrow"}, "until"),
        (
            {"group": "a", "filter": [{"key": "a", "op": "ne", "ref": "subscriber.org"}]},
            "filter[0].ref",
        ),
        (
            {"group": "a", "filter": [{"key": "a", "op": "eq", "ref": "subscriber"}]},
            "filter[0].ref",
        ),
    ],
)
def test_a_doubtful_policy_is_refused(document, field):
    with pytest.raises(Invalid) as refusal:
        policy_of(document)
    assert refusal.value.field == field


def test_since_is_included_and_until_is_not():
    later = "2026-03-01T12:00:00.000001Z"
    assert gets({"group": "*", "since": NOON, "until": later}) == EVENT
    assert gets({"group": "*", "since": later}) is None
    assert gets({"group": "*", "until": NOON}) is None


def test_a_ref_grants_an_anonymous_subscriber_nothing_even_negated():
    policy = {
        "group": "*",
        "filter": [{"not": [{"key": "x", "op": "eq", "ref": "subscriber.org"}]}],
    }
    assert gets(policy) == EVENT
    assert gets(policy, who=ANONYMOUS) is None


@pytest.mark.parametrize(
    ("fields", "event", "shown"),
    [
        ([], {"a": 1}, {}),
        (["a"], {"a": [], "b": 1}, {"a": []}),
        (["a.b"], {"a": {"b": None, "c": 1}}, {"a": {"b": None}}),
        (["a.b"], {"a": {"c": 1}}, {}),
        (["a.b"], {"a": "secret"}, {}),
        (["a.b"], {"a": [1, {"c": 2}, {"b": 0}, [{"b": 1}], []]}, {"a": [{"b": 0}, [{"b": 1}]]}),
        (["a.b", "a"], {"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 2}}),
        (["a\\.b"], {"a.b": 1, "a": {"b": 2}}, {"a.b": 1}),
    ],
)
def test_a_view_projects_an_event(fields, event, shown):
    assert gets({"group": "*", "fields": fields}, event) == shown


@pytest.mark.parametrize(
    ("constraint", "matches"),
    [
        (rule("a.b.c", "exists", False), True),
        (rule("$publisher", "eq", "acme"), True),
        (rule("a", "exists", True), False),
        (rule("hidden", "exists", False), False),
        (rule("$sender", "exists", True), False),
        ({"or": [[], [rule("hidden", "eq", 1)]]}, False),
        ({"not": [rule({"lat": "a.b", "lon": "lon"}, "within", {"bbox": [0, 0, 0, 0]})]}, False),
        (rule("a", "any", [rule("b", "eq", 1)]), True),
        (rule("a", "any", [rule("b", "exists", False)]), False),
        ({"not": [rule("hidden", "any", [])]}, False),
    ],
)
def test_a_filter_tests_only_what_is_in_view(constraint, matches):
    got = gets({"group": "*", "fields": ["a.b"]}, {"a": [{"b": 1}, {"c": 2}]}, [constraint])
    assert (got is not None) is matches


def test_the_sender_is_in_view_inside_its_org_only():
    by_sender = [rule("$sender", "eq", "truck")]
    assert gets({"group": "*"}, constraints=by_sender, who=DESK) == EVENT
    assert gets({"group": "*"}, constraints=by_sender, who=SHOP) is None
