"""One org's filters, flood or fatal event must not stop the others."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.broker import Broker, problem, refused_stream, wait_until
from support.cases import rule
from support.queries import index

TEXT = "ab" * 250_000


def subscribe_costly(caller, count):
    costly = [{"filter": [rule("text", "contains", f"ab{i}")]} for i in range(count)]
    caller.ok("POST", "/v1/subscriptions:batch", {"subscriptions": costly})


def test_events_that_make_an_orgs_filters_costly_close_none_of_its_streams(broker):
    shop, colleague = broker.caller("app", "shop"), broker.caller("colleague", "shop")
    sender, desk = broker.caller("app", "sender"), broker.caller("desk", "acme")
    subscribe_costly(shop, 1000)
    for caller in (shop, colleague, desk):
        caller.subscribe([rule("n", "ge", 0)])
    streams, quiet = [shop.stream(), colleague.stream()], desk.stream()
    sender.publish([{"n": n, "text": TEXT} for n in range(2)], params={"to": "org:shop"})
    desk.publish({"n": 9})
    assert quiet.data(1) == [{"n": 9}]
    shop.publish({"n": 2}, params={"to": "org:shop"})
    for stream in streams:
        assert [each["n"] for each in stream.data(3)] == [0, 1, 2]


def test_a_costly_org_falls_behind_alone_and_loses_nothing(tmp_path):
    with Broker(tmp_path, "--max-match-ms", "20000") as broker:
        noisy, desk = broker.caller("noisy", "greedy"), broker.caller("desk", "acme")
        subscribe_costly(noisy, 100)
        noisy.subscribe([rule("n", "ge", 0)])
        desk.grant("p", group="org:greedy")
        desk.subscribe([rule("n", "eq", -1)])
        costly, quiet = noisy.stream(), desk.stream()
        matcher = broker.matcher_pids()["matcher-0"]
        os.kill(matcher, signal.SIGSTOP)
        desk.publish([*({"n": n, "text": TEXT[:40_000]} for n in range(100)), {"n": -1}])
        os.kill(matcher, signal.SIGCONT)
        assert quiet.data(1) == [{"n": -1}]
        # This applies to the last event only if that is not yet matched for the noisy org.
        noisy.ok(
            "POST", "/v1/subscriptions", {"filter": [rule("n", "eq", -1)], "start": "earliest"}
        )
        assert [each["n"] for each in costly.data(101)] == [*range(100), -1]


def test_a_stream_does_not_wait_for_an_event_that_cannot_reach_it(broker):
    noisy, desk = broker.caller("noisy", "greedy"), broker.caller("desk", "acme")
    partner = broker.caller("app", "partner")
    # Some 240 million comparisons, for which the partner waits until the policies are deleted.
    for i in range(3):
        branches = [[rule("l", "contains", f"b{i}-{k}")] for k in range(200)]
        noisy.grant(f"p{i}", group="org:partner", filter=[{"or": branches}])
    for caller in (desk, partner):
        caller.subscribe()
    quiet, held = desk.stream(), partner.stream()
    noisy.publish([{"l": [f"a{n}" for n in range(50_000)]}] * 8)
    partner.publish({"own": True})
    for n in range(20):
        desk.publish({"n": n})
        assert quiet.data(1) == [{"n": n}]
    for i in range(3):
        noisy.ok("DELETE", f"/v1/policies/p{i}")
    assert held.data(1) == [{"own": True}]


def test_a_stream_does_not_wait_for_the_views_of_events_that_it_does_not_want(broker):
    noisy, desk = broker.caller("noisy", "public"), broker.caller("desk", "acme")
    own = {"key": "sku", "op": "eq", "ref": "subscriber.org"}
    wheres = [{"path": "items", "where": [rule("sku", "ne", n), own]} for n in range(1000)]
    for i in range(10):  # Billions of comparisons for each org that is shown the events.
        noisy.grant(f"p{i}", group="org:acme", fields=["kind", *wheres])
    desk.subscribe([rule("kind", "eq", "wanted")])
    stream = desk.stream()
    noisy.publish([{"kind": "other", "items": [{"sku": "a"}] * 40_000}] * 6)
    for n in range(3):
        desk.publish({"kind": "wanted", "n": n})
        assert stream.data(1) == [{"kind": "wanted", "n": n}]
    stream.close()


def test_an_org_that_holds_all_connections_gives_way_and_is_told_why(tmp_path):
    with Broker(tmp_path, "--max-connections", "20") as broker:
        greedy, desk = broker.caller("app", "greedy"), broker.caller("desk", "acme")
        streams = [greedy.stream() for _ in range(10)]
        refused_stream(greedy, 503, "too_many_connections")
        desk.subscribe()
        quiet = desk.stream()
        desk.publish({"n": 1})
        assert quiet.data(1) == [{"n": 1}]
        assert streams[0].close_code() == 4429
        refused_stream(greedy, 503, "too_many_connections")


def test_a_bound_on_an_orgs_streams_counts_all_its_identities(tmp_path):
    with Broker(tmp_path, "--max-org-streams", "2") as broker:
        streams = [broker.caller(name, "acme").stream() for name in "ab"]
        refused_stream(broker.caller("c", "acme"), 429, "too_many_streams")
        broker.caller("c", "other").stream()
        streams[0].close()


def test_a_flood_waits_for_the_matchers_and_others_do_not(broker):
    hose, desk = broker.caller("hose", "loud"), broker.caller("desk", "acme")
    desk.subscribe()
    hose.subscribe([rule("n", "exists", True)])
    stream, own, matcher = desk.stream(), hose.stream(), broker.matcher_pids()["matcher-0"]
    for n in range(2):  # Its events are held up only once its stream has caught up and is live.
        hose.publish({"n": n})
        own.take(1)
    os.kill(matcher, signal.SIGSTOP)
    hose.publish([{"text": TEXT}] * 5)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(hose.publish, {})
        for n in range(20):
            desk.publish({"n": n})
        assert not held.done()
        os.kill(matcher, signal.SIGCONT)
        assert held.result()["accepted"] == 1
    assert stream.data(20) == [{"n": n} for n in range(20)]


def test_caps_bind_an_org_that_is_alone(tmp_path):
    with Broker(tmp_path, "--max-org-events-per-s", "10", "--max-org-log-bytes", "9000") as broker:
        fast, large = broker.caller("a", "fast"), broker.caller("a", "large")
        fast.publish([{}] * 1000)
        problem(answer := fast.http.post("/v1/events", json={}), 429, "over_rate")
        assert 60 < int(answer.headers["Retry-After"]) <= 99
        large.publish({"text": TEXT})
        problem(large.http.post("/v1/events", json={}), 429, "over_log_share")


def frail_broker(tmp_path, fatal_for):
    interpreter = tmp_path / "frail"
    script = Path(__file__).with_name("frail_matcher.py")
    interpreter.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" {fatal_for} "$@"\n')
    interpreter.chmod(0o700)
    return Broker(tmp_path, "--pypy", str(interpreter))


def page_of(caller, kind, **query):
    """Asks again after each death of the matcher, once it is back."""
    for _ in range(20):
        if (answer := caller.http.post(f"/v1/events:{kind}", json=query)).is_success:
            break
        problem(answer, 503, "no_matcher")
        wait_until(lambda: caller.http.get("/readyz").is_success)
    page = answer.json()
    return [each["data"]["n"] for each in page["items"]], page.get("unmatchable", False)


def test_a_query_finds_the_event_that_kills_its_matchers_and_then_skips_it(tmp_path):
    with frail_broker(tmp_path, "shop") as broker:
        truck, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
        truck.grant("p", group="*")
        truck.publish([{"n": 0}, {"n": 1}, {"n": 2, "fatal": True}, {"n": 3}])
        assert page_of(shop, "search") == ([0, 1, 3], True)
        deaths = broker.output.count("ended with status")
        assert page_of(shop, "search", limit=2) == ([0, 1], False)
        assert page_of(shop, "search", limit=2, order="newest") == ([3, 1], True)
        assert page_of(truck, "search") == ([0, 1, 2, 3], False)
        index(truck, "n")
        assert page_of(shop, "latest", by="n") == ([0, 1, 3], True)
        stream = shop.stream(subscription=shop.subscribe(start="earliest"))
        assert stream.gap()["reason"] == "unmatchable"
        assert broker.output.count("ended with status") == deaths


@pytest.mark.parametrize("fatal_for", ["org1", "all"])
def test_an_event_that_kills_matchers_becomes_a_gap_for_those_it_kills(tmp_path, fatal_for):
    with frail_broker(tmp_path, fatal_for) as broker:
        truck = broker.caller("truck", "acme")
        truck.grant("p", group="*")
        callers = {f"org{i}": broker.caller("app", f"org{i}") for i in range(5)}
        streams = {org: c.stream(subscription=c.subscribe()) for org, c in callers.items()}
        events = [{"n": 0}, {"n": 1}, {"fatal": True}, {"n": 3}]
        truck.publish(events)
        for org, stream in streams.items():
            if fatal_for in (org, "all"):
                assert stream.gap()["reason"] == "unmatchable"
                assert stream.data(len(stream.unread)) == events[:2]
                assert stream.data(1) == events[3:]
            else:
                assert stream.data(4) == events
        deaths = broker.output.count("ended with status")
        late = callers["org1"].stream()
        assert late.gap()["reason"] == "unmatchable"
        throttled = callers["org1"].stream(every_s=1, by="n")
        assert throttled.gap()["reason"] == "unmatchable"
        assert throttled.data(len(throttled.unread)) == events[:2]
        assert throttled.data(1) == events[3:]
        assert page_of(callers["org1"], "search") == ([0, 1, 3], True)
        assert broker.output.count("ended with status") == deaths
