"""Warnings in the broker's answers. tests/policy/test_warnings.py has the rules for each."""

import json
import time

import pytest

from pubsub_proxy.identity import authority
from support.broker import Broker
from support.cases import rule, shared_file

ODD = [rule("units[0].temp", "lt", 30)]


@pytest.fixture
def ann(orgs):
    return orgs("ann", "acme")


def warned(answer):
    return [(each["code"], each["field"]) for each in answer["warnings"]]


@pytest.mark.parametrize(
    ("name", "method", "path", "code"),
    [
        ("index_path", "POST", "/v1/explain", "odd_path"),
        ("unsplit_180", "POST", "/v1/explain", "crosses_180"),
        ("until_before_since", "PUT", "/v1/policies/p", "covers_nothing"),
    ],
)
def test_inputs_of_the_kinds_in_bug_reports(ann, name, method, path, code):
    document = json.loads(shared_file(f"cases/inputs/{name}.json").read_text())
    assert [each["code"] for each in ann.ok(method, path, document)["warnings"]] == [code]


@pytest.mark.parametrize(("kind", "more"), [("policies", {"group": "ops"}), ("subscriptions", {})])
def test_a_write_is_stored_and_its_warnings_are_not(ann, kind, more):
    made = ann.ok("POST", f"/v1/{kind}", {"filter": ODD, **more})
    path = f"/v1/{kind}/{made['id']}"
    assert warned(made) == [("odd_path", "filter[0].key")]
    assert made["warnings"][0]["detail"].startswith("filter[0].key: a bracket")
    assert ann.ok("PUT", path, made) == made
    assert ann.ok("GET", path) == {name: made[name] for name in made if name != "warnings"}
    assert "warnings" not in ann.ok("PUT", path, made | {"filter": []})


def test_a_batch_names_each_place_up_to_a_bound(ann):
    def put(*filters):
        batch = {"subscriptions": [{"filter": each} for each in filters]}
        return ann.ok("POST", "/v1/subscriptions:batch", batch)

    assert "warnings" not in put([])
    assert warned(put([], ODD)) == [("odd_path", "subscriptions[1].filter[0].key")]
    many = put(*[ODD * 3] * 50)
    assert (len(many["ids"]), len(many["warnings"])) == (50, 20)


def test_an_until_is_held_against_the_since_that_the_broker_fills_in(ann):
    past = {"group": "ops", "until": "2020-01-01T00:00:00Z"}
    for _ in range(2):  # The second changes nothing.
        assert warned(ann.grant("p", **past)) == [("covers_nothing", "until")]
    assert "warnings" not in ann.grant("p", **past, since=None)
    assert "warnings" not in ann.grant("p", group="ops", until="2999-01-01T00:00:00Z")


def test_explain_finds_a_shared_list_that_the_write_could_not_know_of(orgs, ann):
    shop = orgs.name("shop")
    own = {"key": "load.to", "op": "eq", "ref": "subscriber.org"}
    assert "warnings" not in ann.grant("loads", group=f"org:{shop}", filter=[own])

    def explain(*receivers):
        event = {"load": [{"to": each} for each in receivers]}
        body = {"filter": [], "event": event, "subscriber": {"org": shop}}
        return ann.ok("POST", "/v1/explain", body)

    assert "warnings" not in explain(shop)
    assert "warnings" not in explain("rival", "other")
    assert warned(shared := explain(shop, "rival")) == [("shows_other_elements", "subscriber")]
    assert "the policy loads" in shared["warnings"][0]["detail"]


def test_a_group_warns_only_where_an_outside_ca_may_state_any(ann, tmp_path):
    assert "warnings" not in ann.grant("p", group="*/nobody-has-this")
    broker, entries = Broker(tmp_path, "--matchers", "1"), ""
    broker.dir.mkdir()
    for org, groups in (("shop", ""), ("port", 'groups = ["pilots"]')):
        (broker.dir / f"{org}.pem").write_bytes(
            authority.new_authority(org, time.time()).public_pem()
        )
        entries += (
            f'[[client_cas]]\nca = "{org}.pem"\norgs = ["{org}"]\nroles = ["subscribe"]\n{groups}\n'
        )
    (broker.dir / "config.toml").write_text(entries)
    with broker:
        desk = broker.caller("desk", "acme")
        for group in ("*/premium", "shop/premium"):
            assert warned(desk.grant("p", group=group)) == [("self_asserted_group", "group")]
        for group in ("port/pilots", "mart/premium", "org:shop"):
            assert "warnings" not in desk.grant("p", group=group)
