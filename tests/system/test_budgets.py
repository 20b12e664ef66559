"""One org's filters, flood or fatal event must not stop the others."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.broker import Broker, problem, refused_stream
from support.cases import rule

TEXT = "ab" * 250_000


def subscribe_costly(caller, count):
    costly = [{"filter": [rule("text", "contains", f"ab{i}")]} for i in range(count)]
    caller.ok("POST", "/v1/subscriptions:batch", {"subscriptions": costly})


def test_filters_that_take_too_long_on_one_event_close_only_their_org(broker):
    noisy, desk = broker.caller("noisy", "greedy"), broker.caller("desk", "acme")
    # Far over the limit on a long text, and far under it on a small event, even on a slow machine.
    subscribe_costly(noisy, 5_000)
    noisy.subscribe([rule("n", "ge", 0)])
    desk.subscribe()
    costly, quiet = noisy.stream(), desk.stream()
    noisy.publish([{"n": 0}, *[{"text": TEXT}] * 7])
    desk.publish({"n": 1})
    assert quiet.data(1) == [{"n": 1}]
    assert costly.close_code() == 4429
    assert costly.data(1) == [{"n": 0}]
    refused_stream(broker.caller("friend", "greedy"), 429, "over_matching_budget")
    desk.stream()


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


def test_costly_policies_pause_their_orgs_publishing(broker):
    noisy, desk = broker.caller("noisy", "greedy"), broker.caller("desk", "acme")
    for i in range(4):
        branches = [[rule("text", "contains", f"ab{i}-{k}", "lowercase")] for k in range(200)]
        noisy.grant(f"p{i}", group="*", filter=[{"or": branches}])
    desk.subscribe()
    stream, _ = desk.stream(), noisy.stream()
    noisy.publish({"text": TEXT})
    assert stream.until(desk.publish({})["cursor"]) == []
    problem(noisy.http.post("/v1/events", json={}), 429, "over_matching_budget")


def test_a_flood_waits_for_the_matchers_and_others_do_not(broker):
    hose, desk = broker.caller("hose", "loud"), broker.caller("desk", "acme")
    desk.subscribe()
    stream, matcher = desk.stream(), broker.matcher_pids()["matcher-0"]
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


@pytest.mark.parametrize("fatal_for", ["org1", "all"])
def test_an_event_that_kills_matchers_becomes_a_gap_for_those_it_kills(tmp_path, fatal_for):
    interpreter = tmp_path / "frail"
    script = Path(__file__).with_name("frail_matcher.py")
    interpreter.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{script}" {fatal_for} "$@"\n')
    interpreter.chmod(0o700)
    with Broker(tmp_path, "--pypy", str(interpreter)) as broker:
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
        assert broker.output.count("ended with status") == deaths
