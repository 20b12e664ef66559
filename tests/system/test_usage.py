"""/v1/usage, for an org's admin and for the operator."""

import time
from functools import partial

from pubsub_schemas.limits import MIB
from pubsub_schemas.times import SECOND_NS, parse_time
from pubsub_sgx import Client
from pubsub_sgx._core import targets
from support.broker import Broker, problem, wait_until
from support.in_process import run
from support.metrics import Scrape


def usage(caller, **query):
    return caller.ok("GET", "/v1/usage", params=query)


def consumers(caller):
    return {each["id"]: each for each in usage(caller)["consumers"]}


def acknowledged(caller, consumer, cursor, **query):
    """An open stream of a new consumer, whose ack of that cursor is stored."""
    (stream := caller.stream(consumer=consumer, **query)).ack(cursor)
    wait_until(lambda: consumer in str(caller.ok("GET", "/v1/consumers")["items"]))
    return stream


def lag_starts_at(caller, consumer, time_text):
    """Whether its lag is the time since then, to within what the request took."""
    before_s, lag_s, after_s = time.time(), consumers(caller)[consumer]["lag_s"], time.time()
    return before_s - 0.002 <= parse_time(time_text) / SECOND_NS + lag_s <= after_s + 0.002


def test_an_admin_gets_its_orgs_figures_and_nothing_of_anothers(orgs):
    acme, other = orgs("desk", "acme"), orgs("desk", "other")
    other.subscribe()
    acknowledged(other, "theirs", other.publish({"bulk": "x" * 1000})["cursor"])
    empty = usage(acme)
    assert (empty["log_bytes"], empty["oldest_event"], empty["consumers"]) == (0, None, [])
    assert {each["used"] for each in empty["quotas"].values()} == {0}

    acme.grant("p", group="org:nobody")
    acme.publish([{"n": 1}, {"n": 2}, {"n": 3}], params={"id": "n"})
    acme.publish({"n": 1}, params={"id": "n"})  # It stores no event, and still takes some bytes.
    own = usage(acme)
    assert own["oldest_event"] == acme.ok("POST", "/v1/events:search", {})["items"][0]["time"]
    assert (own["events_per_s"], own["bytes_per_s"]) == (0.05, round(own["log_bytes"] / 60, 3))
    assert own["quotas"]["max_policies"] == {"used": 1, "limit": 100_000}
    assert own["quotas"]["max_org_log_bytes"] == {"used": own["log_bytes"], "limit": None}
    assert own["quotas"]["max_org_ids"]["used"] == 3
    other.publish({"bulk": "x" * 1000})
    assert usage(acme) == own
    problem(acme.http.get("/v1/usage?all=true"), 403, "missing_role")


def test_lag_runs_from_the_acknowledged_event_or_else_from_the_ack(orgs):
    acme, other = orgs("desk", "acme"), orgs("desk", "other")
    acme.subscribe()
    acme.publish({"n": 1})
    [event] = acme.stream().take(1)
    behind = acknowledged(acme, "behind", event["cursor"])
    # Measured against the log, the lag would give away the time of one of these two events.
    other.publish({})
    position = acme.stream(after="now").ready["cursor"]
    other.publish({})
    acknowledged(acme, "idle", position)

    behind.close()
    wait_until(lambda: not consumers(acme)["behind"]["connected"])
    assert consumers(acme)["idle"]["connected"]
    assert lag_starts_at(acme, "behind", event["time"])
    assert lag_starts_at(acme, "idle", consumers(acme)["idle"]["acked"])


def test_consumers_come_in_pages_across_identities_and_shards(common, orgs, monkeypatch):
    wanted = []
    for name in ("a", "a b", "a-b"):
        caller = orgs(name, "acme")
        cursor = caller.publish({})["cursor"]
        acknowledged(caller, "work", cursor, shard="0/2", by="n").close()
        acknowledged(caller, "batch", cursor).close()
        wanted += [(name, "batch"), (name, "work:0/2:n")]
    pages = [usage(caller, limit=1)]
    while pages[-1]["next"] is not None:
        pages.append(usage(caller, limit=1, after=pages[-1]["next"]))
    assert [(c["name"], c["id"]) for page in pages for c in page["consumers"]] == wanted
    assert ["quotas" in page for page in pages] == [True] + [False] * 5

    monkeypatch.setattr(targets, "with_query", partial(targets.with_query, limit="4"))
    admin = common.issue("ann", orgs.name("acme"), roles=["admin"])
    with Client(common.url, ca=common.ca, cert=admin) as client:
        assert [(each["name"], each["id"]) for each in client.usage()["consumers"]] == wanted


def test_the_operator_gets_totals_and_acks_outlast_a_checkpoint(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB)) as broker:
        acme, shop = broker.caller("desk", "acme"), broker.caller("app", "shop")
        operator = broker.caller("olga", "cloud", roles=["operator"])
        acknowledged(shop, "gone", acme.publish({})["cursor"]).close()
        for _ in range(20):
            cursor = acme.publish({"bulk": "x" * 100_000})["cursor"]
        wait_until(lambda: consumers(shop)["gone"]["gap"])
        acknowledged(acme, "kept", cursor)
        operator.ok("PUT", "/v1/cluster/blocks/port")

        gone = wait_until(lambda: not (c := consumers(shop)["gone"])["connected"] and c)
        assert (gone["lag_s"], usage(shop)["oldest_event"]) == (None, None)
        first = usage(operator, limit=2)
        totals = first["items"] + usage(operator, after=first["next"])["items"]
        names = "org", "blocked", "consumers", "consumers_connected", "consumers_past_retention"
        assert [[each[name] for name in names] for each in totals] == [
            ["acme", False, 1, 1, 0],
            ["port", True, 0, 0, 0],
            ["shop", False, 1, 0, 1],
        ]
        assert [each["consumer_lag_s"] is None for each in totals] == [False, True, True]
        assert [each["log_bytes"] > 0 for each in totals] == [True, False, False]
        metrics = Scrape(operator)
        assert [metrics.total("consumers", state=s) for s in ("connected", "gone")] == [1, 1]
        assert metrics.total("consumers_past_retention") == metrics.total("blocked_orgs") == 1
        assert 0 < metrics.total("consumer_lag_seconds") < metrics.total("oldest_event_age_seconds")

        broker.stop()
        broker.start()
        place = "usage", "--dir", broker.dir, "--url", broker.url, "--token"
        both = broker.issue("app", "shop", roles=["admin", "operator"], token=True)
        [own] = run(*place, both).lines
        assert own["consumers"] == [gone]
        assert [each["org"] for each in run(*place, both, "--all").lines] == [
            "acme",
            "port",
            "shop",
        ]
