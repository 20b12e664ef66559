"""Crashes and outages, none of which may look like a rollback or hold up a publisher."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pubsub_proxy.identity.authority import new_key
from pubsub_proxy.log import levels
from pubsub_schemas.limits import KIB
from support.broker import WAIT_S, problem, wait_until
from support.enrolment import csr_of, id_of, invite
from support.logs import record_of
from support.witnesses import (
    drops_answers,
    drops_requests,
    on_nats,
    on_sqlite,
    passes,
    refusal,
    set_conduct,
)

pytestmark = pytest.mark.processes

# How far a change has got with each witness, when the broker and the first witness are killed.
STEPS = [
    (drops_requests, drops_requests, drops_requests),
    (drops_answers, drops_requests, drops_requests),
    (drops_requests, drops_answers, passes),
    (passes, passes, drops_requests),
]


def test_a_kill_at_any_step_of_a_change_is_no_rollback(site, witnesses):
    owner = site.broker.start().caller("owner", "acme")
    for i, conducts in enumerate(STEPS):
        set_conduct(site.middlemen, *conducts)
        answer = owner.http.put(f"/v1/policies/p{i}", json={"group": "org:shop"})
        assert answer.status_code == (201 if conducts.count(passes) > 1 else 503)
        site.broker.kill()
        witnesses[0].kill()
        witnesses[0].launch()
        set_conduct(site.middlemen, drops_requests, passes, passes)
        site.broker.start()
        witnesses[0].wait_until_ready()
        set_conduct(site.middlemen, passes, passes, drops_requests)
        wait_until(lambda i=i: owner.http.delete(f"/v1/policies/p{i}").status_code == 404)
    actions = [each["action"] for each in owner.ok("GET", "/v1/audit")["items"]]
    assert actions.count("policy.put") == actions.count("policy.delete") == len(STEPS)


def test_without_a_majority_a_change_takes_effect_but_no_retry_calls_it_safe(site, witnesses):
    broker = site.broker.start()
    owner, shop = broker.caller("owner", "acme"), broker.caller("desk", "shop")
    operator = broker.caller("root", "ops", roles=["operator"])
    stolen, code = id_of(broker.caller("truck", "acme")), invite(owner, "new")
    owner.grant("p", group="org:shop")
    witnesses[0].pause()
    owner.grant("kept", group="org:shop", filter=[{"key": "kept", "op": "eq", "val": True}])
    set_conduct(site.middlemen, drops_requests, drops_requests, passes)
    witnesses[0].resume()
    changes = [
        (owner, "DELETE", "/v1/policies/p", None),
        (owner, "PUT", "/v1/policies/q", {"group": "org:port"}),
        (owner, "PUT", "/v1/partners/port", {"suspended": True}),
        (owner, "PUT", "/v1/blocks/thief", None),
        (owner, "POST", "/v1/erasures", {"filter": [{"key": "gone", "op": "eq", "val": 1}]}),
        (owner, "DELETE", f"/v1/credentials/{stolen}", None),
        (owner, "POST", "/v1/invitations", {"name": "other"}),
        (
            broker.caller_with(None),
            "POST",
            "/v1/credentials",
            {"csr": csr_of(new_key()), "invitation": code},
        ),
        (operator, "PUT", "/v1/cluster/blocks/rogue", None),
    ]
    for (caller, method, path, body), _ in itertools.product(changes, range(2)):
        problem(caller.http.request(method, path, json=body), 503, "unwitnessed")
    wait_until(lambda: "unwitnessed" in shop.ok("GET", "/readyz").get("problems", ()))

    for _ in range(2):
        shop.subscribe(subscription_id="all")
        owner.ok("PUT", "/v1/indexes/i", {"path": "n"})
        operator.ok("POST", "/v1/cluster/level:raise", {"level": levels.LATEST})
    for path in "/v1/indexes/none", "/v1/id-windows/none":
        problem(owner.http.delete(path), 404)
    problem(shop.http.delete("/v1/subscriptions/none"), 404)
    stream = shop.stream()
    last = owner.publish([{"kept": False}, {"kept": True}])["cursor"]
    assert stream.until(last) == []

    set_conduct(site.middlemen, passes)
    wait_until(lambda: owner.http.delete("/v1/policies/p").status_code == 404)
    number = record_of(broker, owner.publish({"n": 1})["cursor"])
    wait_until(lambda: all(each.holds(broker.dir).head.number >= number for each in witnesses))


@on_sqlite
def test_witnesses_that_hang_cost_a_change_its_timeout(site, witnesses):
    site.broker.flags += ["--witness-timeout-s", "1"]
    owner = site.broker.start().caller("owner", "acme")
    for each in witnesses[:2]:
        each.pause()
    problem(owner.http.put("/v1/blocks/thief"), 503, "unwitnessed")
    owner.publish({"n": 1})
    site.broker.stop()
    assert "does not answer in time" in refusal(site.broker, "--witness-start-s", 1)
    witnesses.revive()


@on_sqlite
def test_changes_that_wait_for_witnesses_hold_up_no_other_request(site):
    """They are more than an org has threads, and more than may have a large body parsed at once."""
    broker, released = site.broker.start(), threading.Event()
    owners = [broker.caller("owner", org) for org in ("acme", "corp")]
    large = {"values": {"ids": [f"{n:020}" for n in range(5000)]}}
    changes = [(owner, "/v1/partners/shop", large) for owner in owners]
    changes += [(owners[0], f"/v1/policies/p{n}", {"group": "org:shop"}) for n in range(13)]
    events = [{"n": n, "bulk": "x" * 100} for n in range(900)]
    set_conduct(site.middlemen, lambda request, ask: released.wait(WAIT_S) and ask(request))
    with ThreadPoolExecutor(len(changes)) as pool:
        puts = [pool.submit(owner.http.put, path, json=body) for owner, path, body in changes]
        try:
            wait_until(lambda: all(owner.http.get(path).is_success for owner, path, _ in changes))
            owners[0].publish(events, params={"id": "n"})
            assert not any(each.done() for each in puts)
        finally:
            released.set()
    assert {each.result().status_code for each in puts} == {201}


def test_a_witness_may_be_behind_a_checkpoint_or_retention_but_a_majority_never(site, witnesses):
    broker = site.broker
    broker.flags += ["--retention-bytes", str(512 * KIB), "--checkpoint-bytes", str(128 * KIB)]
    owner = broker.start().caller("owner", "acme")
    operator = broker.caller("root", "ops", roles=["operator"])

    def is_trimmed(number):
        return operator.http.get("/v1/log/records", params={"first": number}).status_code == 404

    def flood():
        """Returns the number of the first record, once a checkpoint has replaced that before."""
        before = operator.ok("GET", "/v1/log/checkpoint")
        cursors = [owner.publish({"bulk": "x" * 100_000})["cursor"] for _ in range(10)]
        wait_until(lambda: operator.http.get("/v1/log/checkpoint").json() != before)
        return record_of(broker, cursors[0])

    set_conduct(site.middlemen, drops_requests, passes, passes)
    first = flood()
    wait_until(lambda: is_trimmed(first))
    set_conduct(site.middlemen, drops_requests)
    unwitnessed = flood()
    flood()
    assert not is_trimmed(unwitnessed)
    broker.kill()
    assert witnesses[0].holds(broker.dir).head.number < first
    set_conduct(site.middlemen, passes, passes, drops_requests)
    broker.start()
    assert witnesses[0].holds(broker.dir).head.number > unwitnessed
    wait_until(lambda: is_trimmed(unwitnessed))


@on_nats
def test_proxies_and_workers_that_vouch_at_once_all_succeed(site, witnesses):
    site.broker.start()
    other, _ = site.another()
    other.flags += ["--cores", "4"]
    brokers = [site.broker, other.start()] * 2

    def change_policies(i):
        for n in range(10):
            callers[i].grant(f"p{n}", group="org:shop")

    callers = [each.caller("owner", f"org{i}") for i, each in enumerate(brokers)]
    before = record_of(site.broker, callers[0].publish({})["cursor"])
    with ThreadPoolExecutor(len(callers)) as pool:
        list(pool.map(change_policies, range(len(callers))))
    numbers = sorted(each.holds(other.dir).head.number for each in witnesses)
    assert numbers[1] >= before + 10
