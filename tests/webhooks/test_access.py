"""A webhook sends only what its credential may see at the moment of sending."""

import pytest

from support.broker import wait_until
from support.enrolment import id_of
from support.webhooks import acknowledged, once

END = {"end": True}
SECRET = {"price": 9}


@pytest.fixture
def acme(common, org):
    """Another org, which shares its events with Ann's."""
    caller = common.caller("truck", f"{org}-acme")
    caller.grant("shared", group=f"org:{org}")
    return caller


def test_a_retry_lacks_what_was_withdrawn_since_the_last_try(ann, acme, receiver):
    receiver.status = None
    acme.publish(SECRET)
    ann.publish({"own": 1})
    receiver.put(ann)
    first = receiver.next()
    assert first.data[0] == SECRET
    acme.ok("DELETE", "/v1/policies/shared")
    first.answer(500)
    retry = receiver.next().answer(204)
    assert retry.data == [{"own": 1}]
    assert retry.headers["webhook-id"] != first.headers["webhook-id"]


def test_what_is_withdrawn_while_it_connects_is_not_sent(ann, acme, receiver):
    receiver.may_shake_hands.clear()
    receiver.put(ann)
    acme.publish(SECRET)
    wait_until(lambda: receiver.accepted)
    acme.ok("DELETE", "/v1/policies/shared")
    receiver.may_shake_hands.set()
    ann.publish(END)
    assert receiver.data_until(END) == []


def test_nothing_more_goes_to_a_url_that_was_replaced(common, ann, receiver, receivers):
    receiver.may_shake_hands.clear()
    receiver.put(ann)
    ann.publish(SECRET)
    wait_until(lambda: receiver.accepted)
    (successor := receivers(common)).put(ann)
    receiver.may_shake_hands.set()
    assert successor.next().data == [SECRET]
    assert not receiver.requests


def stopped(admin, words):
    def found():
        [listed] = admin.ok("GET", "/v1/usage")["webhooks"]
        return listed["state"] == "stopped" and words in listed["last_error"]

    return wait_until(found)


@pytest.mark.parametrize("how", ["revoked", "blocked", "before its identity was blocked"])
def test_it_stops_with_its_credential_and_goes_on_with_a_new_one(common, org, ann, receiver, how):
    bob = common.caller("bob", org)
    bob.subscribe()
    ann.grant("own", group=f"org:{org}")
    receiver.put(bob)
    acknowledged(bob, ann.publish({"n": 0})["cursor"])
    if how == "revoked":
        ann.ok("DELETE", f"/v1/credentials/{id_of(bob)}")
    else:
        ann.ok("PUT", "/v1/blocks/bob")
    if how.startswith("before"):
        ann.ok("DELETE", "/v1/blocks/bob")
    witness = ann.stream(after="now")
    ann.publish({"n": 1})
    witness.take(1)
    stopped(ann, how)
    if how == "blocked":
        ann.ok("DELETE", "/v1/blocks/bob")
    renewed = common.caller("bob", org)
    receiver.put(renewed, url=receiver.url + "/new")
    assert [(each.path, each.data) for each in (receiver.next(), receiver.next())] == [
        ("/in", [{"n": 0}]),
        ("/in/new", [{"n": 1}]),
    ]
    renewed.ok("DELETE", "/v1/webhooks/hook")


def test_it_waits_while_its_org_is_blocked(common, org, ann, acme, receiver):
    operator = common.caller("olga", "cloud", roles=["operator"])
    receiver.put(ann)
    acme.subscribe()
    operator.ok("PUT", f"/v1/cluster/blocks/{org}")
    acme.publish(SECRET)
    acme.stream().take(1)
    [totals] = [each for each in operator.ok("GET", "/v1/usage")["items"] if each["org"] == org]
    assert (totals["webhooks_stopped"], receiver.accepted) == (1, [])
    operator.ok("DELETE", f"/v1/cluster/blocks/{org}")
    assert receiver.next().data == [SECRET]
    once(ann, state="active", last_error=None)
