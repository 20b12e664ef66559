"""Explanations of partners, views that transform, expiry, delay and drafts."""

import json
import random
import time
from collections import Counter

import pytest

from pubsub_schemas.times import SECOND_NS, format_time
from support import sharing
from support.broker import problem
from support.cases import rule

OWN = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
PICKS_BY_ELEMENT = [{**OWN, "key": "load.customer"}]


@pytest.fixture
def acme(orgs):
    return orgs("desk", "acme")


def explain(acme, event, constraints=(), org="shop", **more):
    request = {"filter": list(constraints), "event": event, "subscriber": {"org": org}, **more}
    return acme.ok("POST", "/v1/explain", request)


def test_the_view_is_just_what_the_partner_gets(acme, orgs):
    shop, org = orgs("app", "shop"), orgs.name("shop")
    acme.ok("PUT", f"/v1/partners/{org}", {"tags": ["customer"], "values": {"trips": [7]}})
    fields = [{"path": "lat", "round": 1}, {"path": "truck", "pseudonym": "trucks"}]
    fields += [{"path": "load", "where": [OWN], "fields": ["kg"]}]
    assigned = [{"key": "trip", "op": "eq", "ref": "partner.trips"}]
    acme.grant("p", group="partner:customer", filter=assigned, fields=fields)
    load = [{"customer": org, "kg": 1}, {"customer": "mart", "kg": 2}]
    event = {"trip": 7, "lat": 51.06, "truck": "t7", "load": load}
    shop.subscribe()
    acme.publish(event)
    [got] = shop.stream().data(1)
    assert (got["lat"], got["load"], len(got["truck"])) == (51.1, [{"kg": 1}], 32)

    answer = explain(acme, event, [rule("truck", "eq", got["truck"])], org)
    assert (answer["policies"], answer["view"], answer["delivered"]) == (["p"], got, True)
    answer = explain(acme, event, [rule("truck", "eq", "t7")], org)
    assert (answer["matches"], answer["reason"]) == (True, "the filter does not match the view")
    assert explain(acme, event | {"trip": 8}, org=org)["view"] is None
    assert explain(acme, event, org="mart")["view"] is None


def test_only_the_callers_own_suspension_shows(acme, orgs):
    shop, org = orgs("app", "shop"), orgs.name("shop")
    acme.grant("p", group=f"org:{org}")
    before = explain(acme, {"n": 1}, org=org)
    assert before["delivered"]
    shop.ok("PUT", f"/v1/partners/{orgs.name('acme')}", {"suspended": True})
    assert explain(acme, {"n": 1}, org=org) == before
    acme.ok("PUT", f"/v1/partners/{org}", {"suspended": True})
    answer = explain(acme, {"n": 1}, org=org)
    assert (answer["policies"], answer["view"], answer["delivered"]) == ([], None, False)
    assert "suspended" in answer["reason"]


def test_a_policy_counts_with_enough_delay_and_if_it_outlasts_that(acme):
    in_an_hour = format_time(time.time_ns() + 3600 * SECOND_NS)
    acme.grant("late", group="org:shop", delay_s=60)
    acme.grant("ending", group="org:shop", expires=in_an_hour)
    acme.grant("over", group="org:shop", expires="2020-01-01")
    assert explain(acme, {})["policies"] == explain(acme, {}, delay_s=59)["policies"] == ["ending"]
    assert explain(acme, {}, delay_s=60)["policies"] == ["ending", "late"]
    assert explain(acme, {}, delay_s=3601)["policies"] == ["late"]


def test_a_draft_is_answered_as_if_it_were_saved(acme):
    acme.ok("PUT", "/v1/partners/shop", {})
    stored = acme.ok("PUT", "/v1/policies/p?with_etag=true", {"group": "org:shop", "fields": ["a"]})
    event, fields = {"a": 1, "b": 2.26, "c": 3}, [{"path": "b", "round": 1}]
    answer = explain(acme, event, policy={"group": "partner:*", "fields": fields})
    assert (answer["policies"], answer["view"]) == (["(draft)", "p"], {"a": 1, "b": 2.3})
    assert explain(acme, event, policy=stored | {"group": "org:port"})["policies"] == []
    assert explain(acme, event, policy=[rule("group", "eq", "org:shop")])["view"] == event

    draft = stored | {"fields": [*fields, {"path": "c", "pseudonym": "c"}]}
    answer = explain(acme, event, policy=draft)
    assert acme.ok("GET", "/v1/policies?with_etag=true")["items"] == [stored]
    acme.grant("p", **draft)
    assert answer == explain(acme, event)


def test_a_draft_has_its_warnings_once_each(acme):
    def warned(policy, event, **more):
        answer = acme.ok(
            "POST", "/v1/explain", {"filter": [], "event": event, "policy": policy, **more}
        )
        return [(each["code"], each["field"]) for each in answer.get("warnings", [])]

    ended = {"group": "org:shop", "until": "2020-01-01", "fields": ["a[0]"]}
    assert warned(ended, {}) == [
        ("covers_nothing", "policy.until"),
        ("odd_path", "policy.fields[0]"),
    ]
    bare = [rule("group", "eq", "ops"), rule("a[0]", "eq", 1)]
    assert warned(bare, {}) == [("odd_path", "policy[1].key")]
    # Only an event shows that `load` is a list, and only its name suggests it of `items`.
    shows_others = [("shows_other_elements", "policy.fields")]
    for name, without_sample in ("load", []), ("items", shows_others):
        policy = {"group": "org:shop", "filter": [{**OWN, "key": f"{name}.customer"}]}
        event = {name: [{"customer": "shop"}, {"customer": "mart"}]}
        assert warned(policy, {}) == without_sample
        assert warned(policy, event, subscriber={"org": "shop"}) == shows_others


@pytest.mark.parametrize(
    ("more", "status", "field"),
    [
        ({"policy": 5}, 400, "policy"),
        ({"policy": None}, 400, "policy"),
        ({"policy": {}}, 400, "policy.group"),
        ({"policy": {"group": "*", "fields": [{"path": "a"}]}}, 400, "policy.fields[0]"),
        ({"policy": {"group": "*", "id": "a/b"}}, 400, "policy.id"),
        ({"policy": {"group": "*", "id": "settings:0"}}, 403, None),
        ({"delay_s": -1}, 400, "delay_s"),
        ({"delay_s": 10**9}, 400, "delay_s"),
        (
            {
                "policy": {"group": "*", "filter": [rule("a", "in", list(range(10_000)))]},
                "event": {"a": [0] * 10_000},
            },
            413,
            "policy",
        ),
    ],
)
def test_a_bad_request_is_refused(acme, more, status, field):
    answer = acme.http.post("/v1/explain", json={"filter": [], "event": {}, **more})
    assert problem(answer, status).get("field") == field


def test_a_draft_takes_the_role_grant(orgs):
    request = {"filter": [], "event": {}, "policy": {"group": "*"}}
    caller = orgs("app", "acme", (), ["publish", "subscribe", "admin"])
    problem(caller.http.post("/v1/explain", json=request), 403, "missing_role")


def with_hidden_change(rng, event):
    """Another event that many views show alike, and a filter that tells the two apart."""
    if (kind := rng.choice(["lat", "lon", "load", "driver"])) == "driver":
        return event | {"driver": "Kim"}, [rule("driver", "eq", "Kim")]
    if kind == "load":
        more = {"customer": "mart", "id": "P9", "kg": 99}
        probe = rule(*rng.choice([("load.id", "eq", "P9"), ("load.kg", "eq", 99)]))
        return event | {"load": [event.get("load", []), more]}, [probe]
    moved = event[kind] + 0.0001
    return event | {kind: moved}, [rule(kind, "ge", moved)]


def test_a_change_that_leaves_the_view_the_same_changes_no_outcome(acme):
    rng, reasons = random.Random(1), Counter()
    acme.ok("PUT", "/v1/partners/shop", {"tags": sharing.TAGS, "values": {"parcels": ["P1", 4]}})
    for _ in range(200):
        policy = {"group": "partner:*", "fields": sharing.fields(rng)}
        policy["filter"] = rng.choice([[], [], PICKS_BY_ELEMENT])
        event = sharing.event(rng) | {name: rng.uniform(-1, 1) for name in ("lat", "lon")}
        other, probe = with_hidden_change(rng, event)
        probe = rng.choice([probe, [{"not": probe}]])
        one, two = (explain(acme, each, probe, policy=policy) for each in (event, other))
        assert one["matches"] != two["matches"]
        if json.dumps(one["view"]) == json.dumps(two["view"]):
            assert (one["delivered"], one["reason"]) == (two["delivered"], two["reason"])
            reasons[one["reason"]] += 1
    assert len(reasons) == 4
    assert min(reasons.values()) >= 5, reasons
