import json

import pytest

from pubsub_policy.audience import Audience
from pubsub_proxy.delivery.policy_expiry import PolicyExpiry
from pubsub_proxy.state.model import PolicyChanged, StoredPolicy
from pubsub_schemas.times import SECOND_NS, format_time


class Scene:
    """It stands in for `RuleChanges`. Each policy's audience is its id."""

    def __init__(self):
        self.clock_ns, self.has_settled, self.voided = 0, False, []
        self.stored = {}
        self.expiry = PolicyExpiry(self, lambda: self.clock_ns, lambda: self.has_settled)

    def of_expiry(self, org, audiences):
        self.voided += audiences

    def put(self, name, expires_s):
        expires = expires_s and format_time(round(expires_s * SECOND_NS))
        policy = StoredPolicy(name, Audience(name), json.dumps({"expires": expires}), False)
        self.expiry.follow(PolicyChanged("acme", name, self.stored.get(name), policy))
        self.stored[name] = policy

    def voided_at(self, clock_s):
        self.clock_ns, self.voided = round(clock_s * SECOND_NS), []
        self.expiry.enforce()
        return self.voided


@pytest.fixture
def scene():
    return Scene()


def test_a_lone_expiry_is_exact_and_voids_matches_once(scene):
    scene.put("p", 10)
    scene.put("lasting", None)
    assert scene.voided_at(9.999999) == []
    assert scene.expiry.now_ns() < 10 * SECOND_NS
    assert scene.voided_at(10) == ["p"]
    assert scene.expiry.now_ns() >= 10 * SECOND_NS
    assert scene.voided_at(10**6) == []


def test_a_run_of_expiries_leaves_pauses_and_ends_none_late_or_over_a_pause_early(scene):
    times_s = {f"p{n}": 10 + n / 5 for n in range(100)}
    for name, expires_s in times_s.items():
        scene.put(name, expires_s)
    voided_s = {name: n / 10 for n in range(400) for name in scene.voided_at(n / 10)}
    assert all(0 <= round(times_s[name] - voided_s[name], 3) <= 2 for name in times_s)
    moments_s = sorted(set(voided_s.values()))
    assert all(later - first > 2 for first, later in zip(moments_s, moments_s[2:], strict=False))


def test_matchers_are_told_of_an_org_whose_expiries_are_early(scene):
    for name, expires_s in [("a", 10), ("b", 11), ("c", 12.5)]:
        scene.put(name, expires_s)
    assert (scene.voided_at(10), scene.voided_at(11)) == (["a"], ["b", "c"])
    assert scene.expiry.times_for(["acme", "shop"]) == (11 * SECOND_NS, {"acme": 13 * SECOND_NS})


def test_many_that_expire_together_void_matches_once(scene):
    for n in range(1000):
        scene.put(f"p{n}", 10)
    assert scene.voided_at(10) == ["*"]


def test_asking_for_the_time_voids_earlier_matches_too(scene):
    scene.put("p", 10)
    scene.clock_ns = 10 * SECOND_NS
    assert scene.expiry.now_ns() == 10 * SECOND_NS
    assert scene.voided == ["p"]


@pytest.mark.parametrize("cause", ["rewind", "settled clock"])
def test_a_policy_comes_back_only_with_a_cause_and_then_expires_again(scene, cause):
    scene.put("p", 10)
    assert scene.voided_at(20) == ["p"]
    scene.put("late", 15)
    assert scene.voided_at(5) == []
    assert scene.expiry.now_ns() == 20 * SECOND_NS
    if cause == "rewind":
        scene.expiry.follow_rewind()
    else:
        scene.has_settled = True
    assert scene.expiry.now_ns() < 6 * SECOND_NS
    assert scene.voided_at(20) == ["p", "late"]


def test_a_small_step_back_brings_no_policy_back(scene):
    scene.put("p", 10)
    scene.has_settled = True
    assert scene.voided_at(10) == ["p"]
    scene.clock_ns = 8 * SECOND_NS
    assert scene.expiry.now_ns() >= 10 * SECOND_NS


def test_a_rewrite_replaces_the_old_expiry(scene):
    scene.put("kept", 10)
    for n in range(50):
        scene.put("rewritten", 20 + n)
    assert (scene.voided_at(10), scene.voided_at(68), scene.voided_at(69)) == (
        ["kept"],
        [],
        ["rewritten"],
    )
