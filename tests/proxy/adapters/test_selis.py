"""What SELIS rules and publications mean, without a broker."""

import json

import pytest

from pubsub_proxy.adapters.selis.publications import event_of, line_of
from pubsub_proxy.adapters.selis.rules import filter_of
from pubsub_proxy.adapters.selis.service import Selis
from pubsub_proxy.app.settings import Settings
from pubsub_schemas.errors import Invalid, InvalidFilter, InvalidSetting
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Owner
from pubsub_schemas.limits import Limits
from support.selis import rule

PARTIES = Parties(Owner("acme", "a"), Owner("acme", "b"))


def holds(one, event):
    return matches(parse_filter(filter_of([one], Limits())), event, PARTIES)


@pytest.mark.parametrize(
    ("op", "val", "kind", "yes", "no"),
    [
        ("eq", "20", "int", [20, 20.0, "20"], [21, "x", True, None]),
        ("ne", "20", "int", [21, "21"], [20, "20", "x"]),
        ("gt", "9", "int", [10, "10"], [9, "8"]),
        ("le", "1.500000", "float", [1.5, "1.5", -2], [1.51, "2"]),
        ("lt", "1.0E10", "float", [9999999999], [10**10]),
        ("eq", "9007199254740993", "int", [9007199254740993], [9007199254740992]),
        ("ge", 20, None, [20, "20"], [19]),
        ("eq", "false", "boolean", [False, "false"], [True, "true", 0, ""]),
        ("ne", "false", "boolean", [True, "true"], [False, "false", 1]),
        ("gt", "true", "boolean", [], [True, False]),
        ("eq", True, None, [True, "true"], [1]),
        ("eq", "20", "string", ["20"], [20]),
        ("eq", "007", None, ["007"], [7, "7"]),
        ("lt", "b", "string", ["a"], ["b", 1]),
        ("EQ", "*", "string", ["x", 0, False, None], []),
        ("ne", "*", "string", ["x"], ["*"]),
        ("eq", "a*", "string", ["a*"], ["ab"]),
    ],
)
def test_a_rule_holds_for_the_values_of_either_client(op, val, kind, yes, no):
    one = rule("k", op, val, kind)
    assert [value for value in yes + no if holds(one, {"k": value})] == yes
    assert not holds(one, {})


@pytest.mark.parametrize("key", ["a.b", "$publisher", "a\\.b", "a\\", ".", "a$"])
def test_a_key_is_literal(key):
    assert holds(rule(key, "eq", "acme"), {key: "acme"})
    assert not holds(rule(key, "eq", "acme"), {"a": {"b": "acme"}, "a.b.": "acme"})


@pytest.mark.parametrize(
    ("rules", "field"),
    [
        ({}, "data"),
        (["x"], "data[0]"),
        ([{"key": "k", "op": "eq"}], "data[0].val"),
        ([{**rule("k", "eq", "1"), "as": "number"}], "data[0].as"),
        ([rule("k", "eq", "1"), rule("k", "prefix", "1")], "data[1].op"),
        ([rule("k", "eq", "1", "long")], "data[0].type"),
        ([rule("k", "eq", "NaN", "float")], "data[0].val"),
        ([rule("k", "eq", "yes", "boolean")], "data[0].val"),
        ([rule("k", "eq", ["a"])], "data[0].val"),
        ([rule("", "eq", "a")], "data[0].key"),
        ([rule(5, "eq", "a")], "data[0].key"),
        ([rule("k", "eq", "a")] * 257, "data"),
    ],
)
def test_a_rule_that_is_not_understood_is_refused(rules, field):
    with pytest.raises(InvalidFilter) as refusal:
        filter_of(rules, Limits())
    assert refusal.value.field == field


def test_a_typed_publication_is_matched_by_its_values_and_delivered_as_it_came():
    members = [
        {"key": "n", "val": "20", "type": "int"},
        {"key": "on", "val": "false", "type": "boolean"},
        {"key": "é.x", "val": 10**30, "type": "float"},
    ]
    data = event_of(json.dumps({"publication": members}).encode())
    assert json.loads(data) == {"n": 20, "on": False, "é.x": 10**30, "$publication": members}
    assert json.loads(line_of(data).decode("ascii")) == members


@pytest.mark.parametrize(
    "listed", [[{"key": "n", "val": True}], [{"key": "n", "val": 2}], [], [1], 1]
)
def test_a_list_that_says_something_else_does_not_stand_for_its_event(listed):
    event = {"n": 1, "$publication": listed}
    assert json.loads(line_of(json.dumps(event).encode())) == event


@pytest.mark.parametrize(
    "body",
    [
        "[{}]",
        "{} {}",
        '{"a": 1, "a": 2}',
        '{"publication": [], "authHash": "secret"}',
        '{"publication": [{"key": "a", "val": 1}, {"key": "a", "val": 2}]}',
        '{"publication": [{"key": "$publication", "val": 1}]}',
        '{"publication": [{"key": "a", "val": "x", "type": "int"}]}',
    ],
)
def test_a_publication_that_could_be_misread_is_refused(body):
    with pytest.raises(Invalid):
        event_of(body.encode())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"selis_publisher": "acme/a"}, "the other SELIS settings need it"),
        ({"selis_port": 65534}, "no room"),
        ({"selis_port": 0, "workers": 2}, "a proxy of their own"),
        ({"selis_port": 0, "selis_publisher": "acme"}, "ORG/NAME"),
        ({"selis_port": 0, "selis_publisher": "acme/a/b"}, "a name holds"),
    ],
)
def test_a_bad_setting_is_named(settings, words):
    with pytest.raises(InvalidSetting, match=words):
        Selis(Settings(**settings))


@pytest.mark.parametrize(
    ("settings", "ports"),
    [
        ({}, []),
        ({"selis_port": 20000}, [20000, 20001, 20002]),
        ({"selis_port": 20000, "selis_socket_port": 7}, [20000, 7, 20002]),
        ({"selis_port": 0, "selis_websocket_port": 7}, [0, 0, 7]),
    ],
)
def test_it_is_off_by_default_and_takes_three_ports_in_a_row(settings, ports):
    assert Selis(Settings(**settings)).ports == ports
