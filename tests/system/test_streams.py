import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.broker import problem, refused_stream, wait_until
from support.cases import rule

BULK = "x" * 100_000


def numbers(events):
    return [event["data"]["n"] for event in events]


def flood(publisher, count=400):
    """More than sockets and an outbox hold together, so a reader that pauses falls behind."""
    for start in range(0, count, 20):
        publisher.publish([{"n": n, "bulk": BULK} for n in range(start, start + 20)])


def test_an_event_comes_once_with_all_its_subscriptions(orgs):
    desk = orgs("desk", "acme")
    ids = [desk.subscribe([rule("n", "ge", i)], f"s{i}") for i in range(12)]
    everything, one = desk.stream(), desk.stream(subscription="s10")
    answer = desk.publish([{"n": n} for n in range(12)])
    events = everything.take(12)
    assert [set(event["subscriptions"]) for event in events] == [
        set(ids[: n + 1]) for n in range(12)
    ]
    assert one.take(2) == [{**event, "subscriptions": ["s10"]} for event in events[10:]]
    assert answer == {"accepted": 12, "cursor": events[-1]["cursor"], "duplicate": False}


def test_only_the_publishing_org_learns_the_sender(orgs):
    truck, desk, shop = orgs("truck", "acme"), orgs("desk", "acme"), orgs("app", "shop")
    for org in ("acme", "shop"):
        truck.grant(org, group=f"org:{orgs.name(org)}")
    desk.subscribe()
    shop.subscribe()
    truck.publish({"n": 1})
    [inside], [outside] = desk.stream().take(1), shop.stream().take(1)
    assert (inside["sender"], inside["publisher"]) == ("truck", orgs.name("acme"))
    assert set(outside) == {"cursor", "subscriptions", "publisher", "time", "data"}
    assert (outside["cursor"], outside["time"]) == (inside["cursor"], inside["time"])


def test_where_a_stream_starts(orgs):
    desk = orgs("desk", "acme")
    desk.publish({"n": 0})
    desk.subscribe([], "now")
    desk.subscribe([], "earliest", start="earliest")
    desk.publish([{"n": 1}, {"n": 2}])
    late = desk.stream(after="now")
    end = desk.publish({"n": 3})["cursor"]
    events = desk.stream(subscription="earliest").until(end)
    assert numbers(events) == [0, 1, 2]
    assert numbers(desk.stream(subscription="now").until(end)) == [1, 2]
    assert numbers(desk.stream(after=events[1]["cursor"]).until(end)) == [2]
    assert late.until(end) == desk.stream(after=late.ready["cursor"]).until(end) == []


def test_an_open_stream_follows_its_subscriptions_and_never_goes_back(orgs):
    desk = orgs("desk", "acme")
    stream = desk.stream()
    desk.subscribe([rule("n", "eq", 1)], "a")
    desk.publish([{"n": 0}, {"n": 1}])
    assert numbers(stream.take(1)) == [1]
    desk.subscribe([rule("n", "le", 0)], "b", start="earliest")
    desk.subscribe([rule("n", "eq", 2)], "a")
    desk.publish([{"n": 1}, {"n": 2}, {"n": -1}])
    assert numbers(stream.take(2)) == [2, -1]
    desk.ok("DELETE", "/v1/subscriptions/b")
    desk.publish([{"n": -2}, {"n": 2}])
    assert numbers(stream.take(1)) == [2]
    assert numbers(desk.stream().take(2)) == [2, 2]


def test_closing_one_stream_leaves_the_others_whole(orgs):
    desk = orgs("desk", "acme")
    batch = [{"id": f"s{i}", "filter": [rule("n", "eq", i)]} for i in range(1500)]
    desk.ok("POST", "/v1/subscriptions:batch", {"subscriptions": batch})
    everything, first, second = desk.stream(), *(desk.stream(subscription="s7") for _ in range(2))
    desk.publish([{"n": n} for n in range(1500)])
    assert numbers(everything.take(1500)) == list(range(1500))
    everything.close()
    first.close()
    desk.publish([{"n": 8}, {"n": 7}])
    assert numbers(second.take(2)) == [7, 7]


def test_groups_are_those_of_the_streams_own_credential(orgs):
    truck, member, former = (
        orgs("truck", "acme"),
        orgs("desk", "acme", ["ops"]),
        orgs("desk", "acme"),
    )
    truck.grant("ops", group="ops")
    member.subscribe()
    with_group, without = member.stream(), former.stream()
    truck.publish({"n": 1})
    end = member.publish({"n": 2})["cursor"]
    assert (numbers(with_group.until(end)), without.until(end)) == ([1], [])


def test_concurrent_publishers_are_seen_in_one_order(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe()
    live = desk.stream()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: desk.publish({"n": n}), range(200)))
    events = live.take(200)
    assert sorted(numbers(events)) == list(range(200))
    assert desk.stream().take(200) == events
    assert [event["time"] for event in events] == sorted(event["time"] for event in events)


def test_a_reader_that_pauses_loses_nothing_and_delays_nobody(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe([], "all")
    desk.subscribe([rule("n", "eq", 399)], "last")
    paused, prompt = desk.stream(subscription="all"), desk.stream(subscription="last")
    flood(desk)
    assert numbers(prompt.take(1)) == [399]
    events = []
    while len(events) < 400:
        text = paused.websocket.recv(30)
        assert len(text.encode()) < 1024 * 1024
        events += json.loads(text).get("events", [])
    assert numbers(events) == list(range(400))
    assert paused.until(desk.publish({"n": 400})["cursor"]) == []


def test_a_batch_with_too_many_matches_for_one_answer(orgs):
    desk = orgs("desk", "acme")
    desk.ok("POST", "/v1/subscriptions:batch", {"subscriptions": [{"filter": []}] * 1000})
    live = desk.stream()
    desk.publish([{"n": n} for n in range(600)])
    for stream in (live, desk.stream()):
        got = [(event["data"]["n"], len(event["subscriptions"])) for event in stream.take(600)]
        assert got == [(n, 1000) for n in range(600)]


@pytest.mark.parametrize("change", ["revoke", "narrow", "refilter"])
def test_a_change_reaches_a_backlog(orgs, change):
    truck, shop = orgs("truck", "acme"), orgs("app", "shop")
    policy = {"group": f"org:{orgs.name('shop')}", "since": None}
    truck.grant("p", **policy)
    shop.subscribe([], "s")
    paused = shop.stream()
    flood(truck)
    if change == "revoke":
        truck.ok("DELETE", "/v1/policies/p")
    elif change == "narrow":
        truck.grant("p", **policy, fields=["n"])
    else:
        shop.subscribe([rule("n", "ge", 390)], "s")
    truck.publish({"n": 400, "bulk": ""})
    events = paused.until(shop.publish({"n": 999})["cursor"])

    on_the_socket = next(
        i
        for i, e in enumerate([*events, None])
        if not e or e["data"].get("bulk") != BULK or e["data"]["n"] != i
    )
    assert 0 < on_the_socket < 300
    rest = {"revoke": [], "narrow": range(on_the_socket, 401), "refilter": range(390, 401)}[change]
    assert numbers(events[on_the_socket:]) == list(rest)
    assert change != "narrow" or not any("bulk" in e["data"] for e in events[on_the_socket:])


def test_streams_flow_while_the_rules_keep_changing(orgs):
    truck, shop = orgs("truck", "acme"), orgs("app", "shop")
    group = f"org:{orgs.name('shop')}"
    truck.grant("steady", group=group, fields=["n"])
    shop.subscribe()
    stream = shop.stream()

    def churn():
        for i in range(50):
            truck.grant("churn", group=group, fields=[f"other{i}"])
            shop.subscribe([rule("n", "eq", i)], "churn")

    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        for n in range(200):
            truck.publish({"n": n, "hidden": 1})
        assert stream.data(200) == [{"n": n} for n in range(200)]
        churning.result()


def test_a_policy_opens_history_only_when_told_to(orgs):
    truck, shop = orgs("truck", "acme"), orgs("app", "shop")
    group = f"org:{orgs.name('shop')}"
    shop.subscribe()

    def replay():
        return [e["data"] for e in shop.stream().until(shop.publish({})["cursor"]) if e["data"]]

    truck.publish({"n": 0})
    first = truck.grant("p", group=group)
    truck.publish({"n": 1})
    assert truck.grant("p", group=group) == truck.ok("PUT", "/v1/policies/p", first) == first
    assert replay() == [{"n": 1}]
    assert truck.grant("p", group=group, fields=["n"])["since"] > first["since"]
    assert replay() == []
    truck.grant("p", group=group, since=None, until=first["since"])
    assert replay() == [{"n": 0}]
    truck.ok("DELETE", "/v1/policies/p")
    assert replay() == []


def test_a_quiet_stream_gets_positions_that_resume(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe([rule("n", "eq", 1)], "s")
    stream = desk.stream()
    desk.publish({"n": 0})
    frame = stream.frame()
    assert frame["type"] == "position"
    desk.subscribe([], "s")
    assert desk.stream(after=frame["cursor"]).until(desk.publish({"n": 2})["cursor"]) == []


def test_close_codes(orgs):
    desk, brief = orgs("desk", "acme"), orgs("desk", "acme", token=True, valid_for_s=2)
    desk.subscribe([], "s")
    expiring, chatty, single = brief.stream(), desk.stream(), desk.stream(subscription="s")
    chatty.websocket.send("hello")
    desk.ok("DELETE", "/v1/subscriptions/s")
    assert [each.close_code() for each in (chatty, single, expiring)] == [4400, 4404, 4401]
    problem(brief.http.get("/v1/whoami"), 401, "credential_expired")


def test_refusals_come_before_the_upgrade(orgs):
    desk, other = orgs("desk", "acme"), orgs("other", "acme")
    desk.subscribe([], "s")
    refused_stream(other, 404, subscription="s")
    refused_stream(desk, 400, "invalid_cursor", after="yesterday")
    refused_stream(desk, 409, "foreign_cursor", after="0" * 32)
    refused_stream(desk, 400, consumer="a worker")
    refused_stream(desk, 400, shard="2/2", by="id")
    refused_stream(desk, 403, "foreign_origin", headers={"Origin": "https://evil.example"})
    refused_stream(orgs("truck", "acme", roles=["publish"]), 403, "missing_role")
    problem(orgs("truck", "acme", roles=["publish"]).http.get("/v1/stream"), 403, "missing_role")


def test_a_ticket_opens_a_stream_and_nothing_else(common, orgs):
    desk, browser = orgs("desk", "acme"), common.caller_with(None)
    desk.subscribe()
    ticket = desk.ok("POST", "/v1/tickets")["ticket"]
    desk.publish({"n": 1})
    assert browser.stream(ticket=ticket).data(1) == [{"n": 1}]
    refused_stream(browser, 401, "invalid_ticket", ticket=ticket[:-2])
    refused_stream(browser, 401)
    problem(browser.http.get("/v1/whoami", params={"ticket": ticket}), 401)


def test_a_ttl_counts_time_without_a_stream(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe([], "streamed", ttl_s=2)
    stream = desk.stream(subscription="streamed")
    desk.subscribe([], "idle", ttl_s=2)
    desk.subscribe([], "lasting")

    def ids():
        return [each["id"] for each in desk.ok("GET", "/v1/subscriptions")["items"]]

    wait_until(lambda: "idle" not in ids())
    time.sleep(0.6)
    assert ids() == ["lasting", "streamed"]
    stream.close()
    wait_until(lambda: ids() == ["lasting"])
