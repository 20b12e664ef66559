"""Sharing contracts through a real broker: partners, views that transform, expiry and erasure."""

import json
import re
import time

import pytest

from pubsub_schemas.limits import MIB
from pubsub_schemas.times import SECOND_NS, format_time, parse_time
from support.broker import Broker, problem, refused_stream, wait_until
from support.cases import read_lines, rule, shared_file
from support.metrics import Scrape

BULK = "x" * 100_000
OWN = {"key": "customer", "op": "eq", "ref": "subscriber.org"}
END = {"end": True}


@pytest.fixture
def acme(orgs):
    return orgs("truck", "acme")


@pytest.fixture
def shop(orgs):
    made = orgs("app", "shop")
    made.org = orgs.name("shop")
    made.subscribe(start="earliest")
    return made


def register(owner, org, **entry):
    return owner.ok("PUT", f"/v1/partners/{org}", entry)


def so_far(subscriber, stream):
    """All that the stream is due. It keeps log order, so an event of its own marks the end."""
    return [each["data"] for each in stream.until(subscriber.publish(END)["cursor"])]


def history(subscriber, **query):
    return [each for each in so_far(subscriber, subscriber.stream(**query)) if each != END]


def in_seconds(seconds):
    return format_time(time.time_ns() + int(seconds * SECOND_NS))


def test_outside_cases(orgs):
    for n, case in enumerate(read_lines(shared_file("cases/views.ndjson"))):
        text, who = json.dumps(case), case["subscriber"]
        text = text.replace(f'"{who["org"]}"', f'"{orgs.name(f"{n}-partner")}"')
        case = json.loads(text)
        acme, reader = orgs("truck", f"{n}-acme"), orgs(who["name"], f"{n}-partner")
        for org, entry in case.get("partners", {}).items():
            register(acme, org, **entry)
        for i, policy in enumerate(case["policies"]):
            acme.grant(f"p{i}", **policy)
        reader.subscribe(case["filter"])
        reader.subscribe([rule("end", "eq", True)])
        stream = reader.stream()
        acme.publish(case["event"])
        got = json.dumps(so_far(reader, stream))
        expected = [] if case["gets"] is None else [case["gets"]]
        assert json.loads(re.sub("[0-9a-f]{32}", "<pseudonym>", got)) == expected, case["name"]
        for i in range(len(case["policies"])):  # Some are for everyone, on a broker that is shared.
            acme.ok("DELETE", f"/v1/policies/p{i}")


def test_the_register_is_an_orgs_own(acme, shop, orgs):
    entry = {"tags": ["b", "a"], "values": {"gln": ["40", 4]}, "suspended": False}
    made = acme.http.put("/v1/partners/Müller & Co", json=entry)
    assert (made.status_code, made.json()) == (201, {"org": "Müller & Co", **entry})
    assert acme.ok("GET", made.headers["Location"]) == made.json()
    again = acme.http.put(made.headers["Location"], json=made.json())
    assert (again.status_code, again.headers["ETag"]) == (200, made.headers["ETag"])
    assert acme.ok("GET", "/v1/partners") == {"items": [made.json()], "next": None}
    assert shop.ok("GET", "/v1/partners")["items"] == []
    problem(shop.http.delete(made.headers["Location"]), 404)
    problem(orgs("app", "acme", (), ["admin", "subscribe"]).http.get("/v1/partners"), 403)

    register(acme, "Müller & Co", suspended=True)
    stale = {"If-Match": made.headers["ETag"]}
    problem(acme.http.put(made.headers["Location"], json=entry, headers=stale), 412)
    problem(acme.http.delete(made.headers["Location"], headers=stale), 412)
    assert register(acme, "Müller & Co", tags=["c"])["suspended"] is True
    acme.ok("DELETE", made.headers["Location"])
    problem(acme.http.get(made.headers["Location"]), 404)


@pytest.mark.parametrize(
    ("entry", "field"),
    [
        ([], "body"),
        ({"tag": ["a"]}, "tag"),
        ({"tags": "a"}, "tags"),
        ({"tags": ["a", "*"]}, "tags[1]"),
        ({"tags": [str(n) for n in range(65)]}, "tags"),
        ({"values": ["a"]}, "values"),
        ({"values": {"a": "b"}}, "values.a"),
        ({"values": {"a": [["b"]]}}, "values.a[0]"),
        ({"values": {"a": [0] * 6000, "b": [0] * 6000}}, "values.b"),
        ({"suspended": "yes"}, "suspended"),
        ({"since": "yesterday"}, "since"),
        ({"org": "other"}, "org"),
    ],
)
def test_a_bad_entry_is_refused(acme, entry, field):
    refusal = problem(acme.http.put("/v1/partners/shop", json=entry), 400, "invalid_partner")
    assert refusal["field"] == field
    assert acme.ok("GET", "/v1/partners")["items"] == []


def test_an_org_cannot_register_itself(acme, orgs):
    answer = acme.http.put(f"/v1/partners/{orgs.name('acme')}", json={"suspended": True})
    assert problem(answer, 400, "invalid_partner")["field"] == "org"


def test_a_tag_counts_from_when_it_was_added_and_until_it_is_removed(acme, shop):
    acme.grant("p", group="partner:premium", since=None)
    live = shop.stream()
    for n, tags in enumerate([["basic"], ["basic", "premium"], ["premium"]]):
        register(acme, shop.org, tags=tags)
        acme.publish({"n": n})
    assert so_far(shop, live) == history(shop) == [{"n": 1}, {"n": 2}]
    register(acme, shop.org, tags=[])
    acme.publish({"n": 3})
    register(acme, shop.org, tags=["premium"])
    assert history(shop) == []
    register(acme, shop.org, tags=[])
    register(acme, shop.org, tags=["premium"], since=None)
    assert history(shop) == [{"n": n} for n in range(4)]


def test_a_carrier_sees_a_shipment_only_while_it_is_assigned(acme, shop):
    assigned = {"key": "id", "op": "eq", "ref": "partner.shipments"}
    acme.grant("p", group="partner:*", filter=[assigned])
    live = shop.stream()
    for step, shipments in enumerate([["P1"], ["P1", "P2"], ["P2"]]):
        register(acme, shop.org, values={"shipments": shipments})
        acme.publish([{"id": each, "step": step} for each in ("P1", "P2")])
        assert so_far(shop, live) == [{"id": each, "step": step} for each in shipments]
    assert history(shop) == [{"id": "P2", "step": 1}, {"id": "P2", "step": 2}]


def test_events_can_be_sent_to_a_tag(acme, shop):
    live = shop.stream()
    acme.publish({"n": 0}, params={"to": "partner:premium"})
    register(acme, shop.org, tags=["premium"])
    acme.publish({"n": 1}, params={"to": "partner:premium"})
    acme.publish({"n": 2}, params={"to": "partner:other"})
    assert so_far(shop, live) == history(shop) == [{"n": 1}]


@pytest.mark.parametrize("by_publisher", [True, False])
def test_suspension_cuts_both_ways_and_overrides_every_grant(acme, shop, orgs, by_publisher):
    suspender, suspended = (acme, shop.org) if by_publisher else (shop, orgs.name("acme"))
    acme.grant("p", group=f"org:{shop.org}")
    live = shop.stream()
    acme.publish({"n": 0})
    assert so_far(shop, live) == [{"n": 0}]
    register(suspender, suspended, suspended=True)
    acme.publish({"n": 1})
    acme.publish({"n": 2}, params={"to": f"org:{shop.org}"})
    assert so_far(shop, live) == history(shop) == []
    register(suspender, suspended, suspended=False)
    acme.publish({"n": 3})
    assert [each for each in so_far(shop, live) if each != END] == [{"n": 3}]
    assert history(shop) == [{"n": n} for n in range(4)]


def test_under_a_suspended_default_entry_only_registered_orgs_are_heard(acme, shop, orgs):
    stranger, colleague = orgs("app", "stranger"), orgs("desk", "shop")
    for each in (acme, stranger, colleague):
        each.grant("p", group=f"org:{shop.org}", description="Everything")
    colleague.grant("outward", group=f"org:{orgs.name('stranger')}")
    stranger.subscribe()
    live, outside = shop.stream(), stranger.stream()

    def heard(n):
        """Who of those that publish now reaches the shop's open stream."""
        for who, each in {"acme": acme, "stranger": stranger, "colleague": colleague}.items():
            each.publish({"who": who, "n": n})
            each.publish({"who": who, "n": n}, params={"to": f"org:{shop.org}"})
        return [each["who"] for each in so_far(shop, live) if each.get("n") == n]

    def granting():
        listed = {each["publisher"] for each in shop.ok("GET", "/v1/grants?limit=1000")["items"]}
        return {each for each in ("acme", "stranger", "shop") if orgs.name(each) in listed}

    register(shop, orgs.name("acme"))
    register(shop, "*", suspended=True)
    assert heard(0) == ["acme", "acme", "colleague", "colleague"]
    assert granting() == {"acme", "shop"}
    assert {"who": "colleague", "n": 0} in so_far(stranger, outside)
    shop.ok("DELETE", f"/v1/partners/{orgs.name('acme')}")
    register(shop, orgs.name("stranger"))
    assert heard(1) == ["stranger", "stranger", "colleague", "colleague"]
    assert "acme" not in {each.get("who") for each in history(shop)}
    shop.ok("DELETE", "/v1/partners/*")
    assert len(heard(2)) == 6
    assert granting() == {"acme", "stranger", "shop"}


@pytest.mark.parametrize("field", [{"tags": ["customer"]}, {"values": {"gln": [1]}}])
def test_the_default_entry_grants_nothing(acme, field):
    refusal = problem(acme.http.put("/v1/partners/*", json=field), 400)
    assert "can only be suspended" in refusal["detail"]


def test_a_pseudonym_is_found_by_filters_and_differs_between_orgs(acme, shop, orgs):
    port = orgs("app", "port")
    port.subscribe(start="earliest")
    for org in (shop.org, orgs.name("port")):
        register(acme, org)
    # A filter can test `end` only if that is in view.
    acme.grant("p", group="partner:*", fields=["end", {"path": "truck", "pseudonym": "trucks"}])
    acme.publish([{"truck": each} for each in (4, 4.0, "4")])
    number, same, text = (each["truck"] for each in history(shop))
    assert number == same != text
    assert {number, text}.isdisjoint(each["truck"] for each in history(port))
    for value, count in [(number, 2), (text, 1), (4, 0), ("4", 0)]:
        only = shop.subscribe(
            [{"or": [[rule("truck", "eq", value)], [rule("end", "eq", True)]]}], start="earliest"
        )
        assert history(shop, subscription=only) == [{"truck": value}] * count


def test_shards_go_by_the_rounded_value(acme, shop):
    acme.grant("p", group=f"org:{shop.org}", fields=[{"path": "lat", "round": 0}])
    shards = [shop.stream(shard=f"{i}/2", by="lat") for i in range(2)]
    acme.publish([{"lat": 51 + n / 100} for n in range(20)])
    ends = [{"lat": 100 + n} for n in range(2)]  # One for each shard.
    acme.publish(ends)
    counts = [len(list(iter(lambda s=shard: s.data(1)[0]["lat"] >= 100, True))) for shard in shards]
    assert sorted(counts) == [0, 20]


def test_a_policy_that_has_expired_grants_nothing_on_open_streams_or_from_history(acme, shop):
    expires = in_seconds(3)
    acme.grant("p", group=f"org:{shop.org}", expires=expires)
    acme.grant("lasting", group=f"org:{shop.org}", fields=["n"])
    live = shop.stream()
    acme.publish({"n": 0, "price": 9})
    before = so_far(shop, live)
    assert before == [{"n": 0, "price": 9}] or time.time_ns() > parse_time(expires) - SECOND_NS
    time.sleep(max(0, parse_time(expires) / SECOND_NS - time.time()))
    acme.publish({"n": 1, "price": 9})
    assert so_far(shop, live) == [{"n": 1}]
    assert history(shop) == [{"n": 0}, {"n": 1}]
    [warning] = acme.grant("late", group=f"org:{shop.org}", expires=expires)["warnings"]
    assert (warning["code"], warning["field"]) == ("covers_nothing", "expires")


def test_a_delayed_policy_counts_only_for_a_stream_that_runs_that_far_behind(acme, shop):
    acme.grant("late", group=f"org:{shop.org}", delay_s=2)
    acme.grant("live", group=f"org:{shop.org}", fields=["n"])
    live, short, long = (shop.stream(delay_s=delay_s) for delay_s in (0, 1.5, 2))
    for n in range(3):
        acme.publish({"n": n, "price": 9})
        time.sleep(0.3)
    for n in range(3):
        [event] = long.take(1)
        assert time.time_ns() >= parse_time(event["time"]) + 2 * SECOND_NS
        assert event["data"] == {"n": n, "price": 9}
    assert so_far(shop, live) == short.data(3) == [{"n": n} for n in range(3)]


def test_an_edit_that_cannot_open_history_keeps_it(acme):
    policy = {"group": "ops", "delay_s": 60, "expires": "2999-01-01"}
    since = acme.grant("p", **policy)["since"]
    for edit in ({"description": "Yesterday's positions"}, {"expires": "2001-01-01"}):
        assert acme.grant("p", **policy | edit)["since"] == since
    revived = acme.grant("p", **policy)["since"]
    assert since < revived < acme.grant("p", **policy | {"delay_s": 30})["since"]


def test_a_delayed_now_that_retention_has_passed_gives_a_gap(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB)) as broker:
        acme = broker.caller("truck", "acme")
        acme.subscribe()
        for n in range(30):
            acme.publish({"n": n, "bulk": BULK})
        wait_until(lambda: acme.ok("POST", "/v1/events:search", {})["items"][0]["data"]["n"])
        assert acme.stream(after="now", delay_s=600).gap()["reason"] == "retention"


def test_an_erasure_stops_a_backlog_of_events_that_retention_has_dropped(tmp_path):
    with Broker(tmp_path, "--retention-s", "2") as broker:
        acme, operator = (
            broker.caller("truck", "acme"),
            broker.caller("o", "ops", roles=["operator"]),
        )
        acme.subscribe()
        stream = acme.stream()
        for _ in range(15):
            acme.publish([{"driver": "Kim", "bulk": BULK}] * 10)
        wait_until(lambda: not acme.ok("POST", "/v1/events:search", {"limit": 1})["items"])
        acme.ok("POST", "/v1/erasures", {"filter": [rule("driver", "eq", "Kim")]})
        written = Scrape(operator).total("delivered_events_total")
        stream.gap()
        assert len(stream.unread) == written < 150


def test_now_and_cursors_are_delayed_too(acme, shop):
    acme.grant("late", group=f"org:{shop.org}", delay_s=5)
    acme.publish({"n": 0})
    time.sleep(5)
    recent = [acme.publish({"n": n})["cursor"] for n in (1, 2)]
    from_now, from_cursor = (
        shop.stream(after="now", delay_s=5),
        shop.stream(after=recent[0], delay_s=5),
    )
    [event] = from_cursor.take(1)
    assert time.time_ns() >= parse_time(event["time"]) + 5 * SECOND_NS
    assert event["data"] == {"n": 2}
    assert from_now.data(2) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("delay_s", [-1, "soon", 24 * 3600 + 1])
def test_a_delay_that_cannot_be_served_is_refused(acme, delay_s):
    assert refused_stream(acme, 400, delay_s=delay_s)["field"] == "delay_s"
    answer = acme.http.put("/v1/policies/p", json={"group": "ops", "delay_s": delay_s})
    assert problem(answer, 400, "invalid_policy")["field"] == "delay_s"


def test_erased_events_are_served_to_nobody_and_later_ones_are(acme, shop):
    acme.grant("p", group=f"org:{shop.org}", fields=["n"])
    acme.subscribe(start="earliest")
    acme.publish([{"n": 0, "driver": "Kim"}, {"n": 1, "driver": "Lee"}])
    acme.publish({"n": 2, "driver": "Kim"}, params={"to": f"org:{shop.org}"})
    shop.publish({"n": 3, "driver": "Kim"})
    answer = acme.http.post("/v1/erasures", json={"filter": [rule("driver", "eq", "Kim")]})
    assert (answer.status_code, sorted(answer.json())) == (201, ["by", "id", "time"])
    acme.publish({"n": 4, "driver": "Kim"})
    assert [each["n"] for each in history(shop)] == [1, 3, 4]
    assert [each["n"] for each in history(acme)] == [1, 4]
    trail = acme.ok("GET", "/v1/audit", params={"all": "true"})["items"]
    assert answer.json()["id"] in [each["target"] for each in trail]
    assert "Kim" not in json.dumps(trail)


@pytest.mark.parametrize("document", [{}, {"filter": [OWN]}, {"filter": [], "until": None}])
def test_a_bad_erasure_is_refused(acme, document):
    problem(acme.http.post("/v1/erasures", json=document), 400)
