"""The published schemas agree with the parsers. Not in tests/schemas: PyPy has no validator."""

import random

import pytest
from jsonschema import Draft202012Validator

from pubsub_schemas.json_schemas import NAMES, json_schema
from support import generators, sharing
from support.cases import own_cases, rule


def is_valid(name, document):
    return Draft202012Validator(json_schema(name)).is_valid(document)


@pytest.mark.parametrize("name", NAMES)
def test_each_is_a_schema(name):
    Draft202012Validator.check_schema(json_schema(name))


def test_what_the_parsers_take_is_valid():
    rng = random.Random(1)
    filters = [case["filter"] for case in own_cases("filters")]
    for document in filters + [generators.constraints(rng) for _ in range(60)]:
        assert is_valid("subscription", document)
        assert is_valid("subscription-batch", {"subscriptions": [{"id": "a", "filter": document}]})
    policies = [each["policy"] for case in own_cases("policies") for each in case["policies"]]
    for document in policies + [generators.policy(rng) for _ in range(60)]:
        assert is_valid("policy", document)
    for _ in range(30):
        assert is_valid("explain", {"filter": [], "event": {}, "policy": sharing.policy(rng)})
        assert is_valid("partner", sharing.partner(rng))


def test_faults_of_form_are_invalid():
    refused = [case["filter"] for case in own_cases("refused") if "filter" in case]
    # The last two have the right form, with a latitude of 95 and a time of "soon".
    assert [each for each in refused if is_valid("filter", each)] == refused[-2:]
    assert not is_valid("policy", [rule("id", "eq", 1)])
    assert not is_valid("policy", {"group": "*", "feilds": []})
    assert not is_valid("events", [1])
    for entry in ({}, {"round": 16}, {"round": 1, "pseudonym": "a"}, {"round": 1, "fields": []}):
        assert not is_valid("policy", {"group": "*", "fields": [{"path": "a", **entry}]})
    assert not is_valid(
        "policy", {"group": "*", "filter": [{"key": "a", "op": "eq", "ref": "partner."}]}
    )
    assert not is_valid("partner", {"values": {"a": [["b"]]}})
    assert not is_valid("index", {"path": "$sender"})
    assert not is_valid("erasure", {"filter": [{"key": "a", "op": "eq", "ref": "partner.a"}]})
