"""What a subscriber can learn of the policies for it, and a publisher of those for one org."""

import json
import time

import pytest

from pubsub_schemas.times import SECOND_NS, format_time, parse_time
from support.broker import Broker, problem, wait_until
from support.cases import rule


@pytest.fixture
def acme(orgs):
    return orgs("desk", "acme")


@pytest.fixture
def shop(orgs):
    made = orgs("app", "shop", ["buyers"])
    made.org = orgs.name("shop")
    return made


def pages(caller, path="/v1/grants", **query):
    page = caller.ok("GET", path, params=query)
    return [page, *(pages(caller, path, **query | {"after": page["next"]}) if page["next"] else ())]


def described(caller, **query):
    return sorted(each["description"] for page in pages(caller, **query) for each in page["items"])


def test_a_grant_has_the_terms_and_nothing_that_is_secret(acme, shop, orgs):
    acme.ok("PUT", f"/v1/partners/{shop.org}", {"tags": ["secret-tag"], "since": None})
    where = [rule("secret-key", "eq", "secret-value")]
    inner = ["id", {"path": "kg", "round": -1}, {"path": "parts", "where": where}]
    fields = ["eta", {"path": "lat", "round": 2}, {"path": "load", "where": where, "fields": inner}]
    fields += [{"path": "truck", "pseudonym": name} for name in ("secret-1", "secret-2")]
    terms = {"since": None, "until": "2998-01-01", "expires": "2999-01-01", "delay_s": 60}
    for name in "ab":
        policy = {"group": "partner:secret-tag", "filter": where, "fields": fields}
        acme.grant(f"secret-{name}", **policy, **terms, description="Your <b>load</b>")
    expected = {
        "publisher": orgs.name("acme"),
        "description": "Your <b>load</b>",
        **terms,
        "fields": [
            {"path": "eta", "kind": "whole"},
            {"path": "lat", "kind": "round", "round": 2},
            {"path": "load.id", "kind": "where"},
            {"path": "load.kg", "kind": "round", "round": -1},
            {"path": "load.parts", "kind": "where"},
            {"path": "truck", "kind": "pseudonym"},
        ],
    }
    both = pages(shop, limit=1)
    assert [page["items"] for page in both] == [[expected], [expected]]
    assert "secret" not in json.dumps(both)


def test_a_policy_is_listed_for_just_those_in_its_group(tmp_path):
    groups = ["*", "*/buyers", "shop/buyers", "org:shop", "user:shop/app", "partner:*", "partner:a"]
    others = ["buyers", "*/ops", "port/buyers", "org:port", "user:shop/ann", "partner:b"]
    with Broker(tmp_path, "--checkpoint-bytes", "1", "--anonymous") as broker:
        acme, shop = broker.caller("desk", "acme"), broker.caller("app", "shop", ["buyers"])
        acme.ok("PUT", "/v1/partners/shop", {"tags": ["a"]})
        acme.ok("PUT", "/v1/partners/port", {"tags": ["b"]})
        shop.ok(
            "PUT", "/v1/partners/acme", {"tags": ["b"]}
        )  # Only the publisher's register counts.
        for i, group in enumerate(groups + others):
            acme.grant(f"p{i}", group=group, description=group)
        wait_until(
            lambda: broker.caller("o", "o", roles=["operator"]).ok("GET", "/v1/log/checkpoint")[
                "items"
            ]
        )
        broker.stop()
        broker.start()
        assert described(shop) == described(shop, limit=2) == sorted(groups)
        assert described(broker.caller("app", "far")) == ["*"]
        problem(broker.caller_with(None).http.get("/v1/grants"), 401)

        def groups_for(org):
            found = pages(acme, "/v1/policies", org=org, limit=3)
            return {each["group"] for page in found for each in page["items"]}

        wildcards = {"*", "*/buyers", "*/ops"}
        assert groups_for("shop") == {*groups, *wildcards, "user:shop/ann"}
        assert groups_for("port") == {
            *wildcards,
            "port/buyers",
            "org:port",
            "partner:*",
            "partner:b",
        }
        assert groups_for("acme") == {*wildcards, "buyers"}
        assert groups_for("sho") == wildcards
        for org in ("", "*", "shop/buyers"):
            assert (
                problem(acme.http.get("/v1/policies", params={"org": org}), 400)["field"] == "org"
            )


def test_only_a_policy_with_a_description_is_listed_and_only_until_it_expires(acme, shop):
    group = f"org:{shop.org}"
    area = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}
    feature = {"type": "Feature", "geometry": area, "properties": {"description": "A depot"}}
    acme.grant("a", group=group, filter=[rule("at", "within", feature)])
    acme.grant("b", group=group, description=None)
    acme.grant("c", group=group, description="")
    acme.grant("d", group=group, description="Over", expires="2020-01-01")
    since = acme.grant("e", group=group, description="First")["since"]
    [page] = pages(shop, limit=1)
    assert [(g["since"], g["fields"], g["delay_s"]) for g in page["items"]] == [(since, None, 0)]
    acme.grant("e", group=group, description="Second")
    assert described(shop) == ["Second"]
    for change in ({}, {"group": "ops", "description": "Moved"}):
        acme.grant("e", **{"group": group, **change})
        assert described(shop) == []
    acme.grant(
        "e", group=group, description="Soon", expires=format_time(time.time_ns() + SECOND_NS)
    )
    wait_until(lambda: described(shop) == [])
    acme.grant("e", group=group, description="Back")
    acme.ok("DELETE", "/v1/policies/e")
    assert described(shop) == []


def test_a_partners_grant_starts_with_its_tag_and_goes_with_it(acme, shop):
    path = f"/v1/partners/{shop.org}"
    acme.grant("p", group="partner:a", since=None, description="Tagged")
    assert described(shop) == []
    before_ns = time.time_ns() - SECOND_NS
    acme.ok("PUT", path, {"tags": ["a"], "values": {"values": [',"values":']}})
    assert parse_time(pages(shop)[0]["items"][0]["since"]) > before_ns
    acme.ok("PUT", path, {"tags": []})
    assert described(shop) == []
    acme.ok("PUT", path, {"tags": ["a"], "since": (last := "9999-12-31T23:59:59-23:59")})
    assert pages(shop)[0]["items"][0]["since"] == last
    acme.ok("DELETE", path)
    assert described(shop) == []


@pytest.mark.parametrize("by_publisher", [True, False])
def test_nothing_is_listed_across_a_suspension(acme, shop, orgs, by_publisher):
    suspender, suspended = (acme, shop.org) if by_publisher else (shop, orgs.name("acme"))
    acme.grant("p", group=f"org:{shop.org}", description="Of acme")
    orgs("desk", "port").grant("p", group=f"org:{shop.org}", description="Of port")
    suspender.ok("PUT", f"/v1/partners/{suspended}", {"suspended": True})
    assert described(shop) == ["Of port"]
    assert len(acme.ok("GET", "/v1/policies", params={"org": shop.org})["items"]) == 1
    suspender.ok("PUT", f"/v1/partners/{suspended}", {"suspended": False})
    assert described(shop) == ["Of acme", "Of port"]


def test_pages_go_by_publisher_and_their_keys_differ_between_orgs(shop, orgs):
    port, publishers = orgs("app", "port"), ["a", "a!", "a-b", "é"]
    for name in reversed(publishers):
        publisher = orgs("desk", name)
        for org in (shop.org, orgs.name("port")):
            publisher.ok("PUT", f"/v1/partners/{org}", {})
        for n in range(3):
            publisher.grant(f"p{n}", group="partner:*", description=f"{name} {n}")
    found = pages(shop, limit=1)
    assert [page["items"][0] for page in found] == pages(shop)[0]["items"]
    assert [page["items"][0]["publisher"] for page in found] == sorted(
        map(orgs.name, publishers * 3)
    )
    assert {page["next"] for page in found} & {page["next"] for page in pages(port, limit=1)} == {
        None
    }
