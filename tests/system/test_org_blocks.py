"""The operator shuts a whole org out. tests/transports has what that does to a backlog."""

import os
import signal

from support.broker import Broker, problem, refused_stream, wait_until
from support.in_process import run, summary
from support.selis import PUBLISHER, Selis

EVERY_ROLE = "publish", "subscribe", "grant", "admin", "operator"


def found_by(reader):
    """The `n` of each event that a replay gives, which a search and `latest` must agree with."""
    replay = reader.stream(subscription=reader.subscribe(start="earliest"))
    events = replay.until(reader.publish({})["cursor"])
    replay.close()
    search = reader.ok("POST", "/v1/events:search", {})["items"]
    latest = reader.ok("POST", "/v1/events:latest", {"by": "n"})["items"]
    first, *others = (
        [each["data"]["n"] for each in way if each["data"]] for way in (events, search, latest)
    )
    assert others == [first, first]
    return first


def share(publisher, org):
    """One event by a policy, and one by `?to=`."""
    publisher.grant("whole", group=f"org:{org}", description="All")
    publisher.publish({"n": 1})
    publisher.publish({"n": 2}, params={"to": f"org:{org}"})


def test_a_blocked_org_is_refused_everywhere_and_comes_back_as_it_was(orgs):
    acme, operator = orgs("desk", "acme"), orgs("olga", "cloud", roles=["operator"])
    org, path = orgs.name("acme"), f"/v1/cluster/blocks/{orgs.name('acme')}"
    acme.subscribe([], "all")
    stream, ticket = acme.stream(consumer="c"), acme.ok("POST", "/v1/tickets")["ticket"]
    standby = acme.stream(consumer="c", standby=True)

    made = operator.http.put(path)
    assert (made.status_code, operator.http.put(path).status_code) == (201, 200)
    assert (made.json()["org"], made.json()["by"]) == (org, f"{orgs.name('cloud')}/olga")
    assert made.json() in operator.ok("GET", "/v1/cluster/blocks")["items"]
    assert (stream.close_code(), standby.close_code()) == (4401, 4401)
    for route in ("whoami", "policies", "usage", "grants", "cluster", "cluster/blocks"):
        problem(acme.http.get(f"/v1/{route}"), 401, "blocked")
    for route in ("events", "events:search", "explain", "tickets"):
        problem(acme.http.post(f"/v1/{route}", json={}), 401, "blocked")
    refused_stream(acme, 401, "blocked")
    refused_stream(acme.broker.caller_with(None), 401, "blocked", ticket=ticket)
    problem(orgs("newcomer", "acme", token=True).http.get("/v1/whoami"), 401, "blocked")

    operator.ok("DELETE", path)
    problem(operator.http.delete(path), 404, "not_found")
    acme.publish({"n": 1})
    assert acme.stream(subscription="all").data(1) == [{"n": 1}]
    trail = acme.ok("GET", "/v1/audit?all=true")["items"]
    assert [(each["action"], each["by"], each["target"]) for each in trail] == [
        ("org.block", None, org),
        ("org.unblock", None, org),
    ]
    assert acme.ok("GET", "/v1/audit")["items"] == []


def test_its_policies_and_its_to_grant_nothing_meanwhile(orgs):
    acme, port, shop = orgs("desk", "acme"), orgs("desk", "port"), orgs("app", "shop")
    operator = orgs("olga", "cloud", roles=["operator"])
    shop.subscribe([], "live")
    live = shop.stream(subscription="live")
    share(acme, orgs.name("shop"))
    port.publish({"n": 3}, params={"to": f"org:{orgs.name('shop')}"})
    assert [each["n"] for each in live.data(3)] == found_by(shop) == [1, 2, 3]

    operator.ok("PUT", path := f"/v1/cluster/blocks/{orgs.name('acme')}")
    assert (found_by(shop), shop.ok("GET", "/v1/grants")["items"]) == ([3], [])

    operator.ok("DELETE", path)
    assert (found_by(shop), len(shop.ok("GET", "/v1/grants")["items"])) == ([1, 2, 3], 1)
    events = live.until(acme.publish({"n": 4})["cursor"])
    assert [each["data"] for each in events if each["data"]] == []


def test_an_operator_of_a_blocked_org_keeps_the_cluster_routes_and_no_others(orgs):
    olga = orgs("olga", "cloud", roles=EVERY_ROLE)
    olga.ok("PUT", path := f"/v1/cluster/blocks/{orgs.name('cloud')}")
    for route in ("/metrics", "/v1/log", "/v1/usage", "/v1/policies", "/v1/clusters"):
        problem(olga.http.get(route), 401, "blocked")
    problem(olga.http.get("/v1/cluster/%2E%2E/policies"), 404)
    problem(olga.http.post("/v1/events", json={}), 401, "blocked")
    assert olga.ok("GET", "/v1/cluster")["matchers"]
    olga.ok("DELETE", path)
    olga.publish({})


def test_a_name_that_no_org_can_have_is_refused(orgs):
    operator = orgs("olga", "cloud", roles=["operator"])
    for name in ("*", "a/b", "x" * 256):
        assert problem(operator.http.put(f"/v1/cluster/blocks/{name}"), 400)["field"] == "org"


def test_a_block_outlasts_a_matcher_a_crash_a_checkpoint_and_a_restore(tmp_path):
    with Broker(tmp_path, *PUBLISHER, "--max-blocked-orgs", "1") as broker:
        place = "--dir", broker.dir, "--url", broker.url
        acme, shop = (broker.issue("a", o, roles=EVERY_ROLE, token=True) for o in ("acme", "shop"))

        def assert_blocked(at):
            problem(at.caller_with(acme).http.get("/v1/whoami"), 401, "blocked")
            assert found_by(at.caller_with(shop)) == []

        share(broker.caller_with(acme), "shop")
        assert run("cluster", "block", "put", "acme", *place, "--token", shop).status == 0
        refusal = run("cluster", "block", "put", "port", *place, "--token", shop).error
        assert "max_blocked_orgs" in refusal
        with Selis(broker) as selis:  # Its port publishes as acme/gateway, with no credential.
            assert selis.http.post("/publish", json={"n": 9}).status_code == 401

        os.kill(first := broker.matcher_pids()["matcher-0"], signal.SIGKILL)
        wait_until(lambda: broker.matcher_pids()["matcher-0"] != first)
        assert_blocked(broker)

        broker.kill()
        broker.flags += ["--checkpoint-bytes", "1"]
        broker.start()
        assert_blocked(broker)
        wait_until(lambda: "after record" in summary("log", "verify", *place)["Checkpoint"])
        summary("backup", tmp_path / "backup", *place)

    summary("restore", tmp_path / "backup", "--dir", tmp_path / "copy/broker")
    with Broker(tmp_path / "copy") as copy:
        assert_blocked(copy)
        reach = "--dir", copy.dir, "--url", copy.url, "--token", shop
        assert [each["org"] for each in run("cluster", "block", "list", *reach).lines] == ["acme"]
        assert run("cluster", "block", "delete", "acme", *reach).status == 0
        assert found_by(copy.caller_with(shop)) == [1, 2]
