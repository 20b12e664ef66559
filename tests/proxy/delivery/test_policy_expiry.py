import json

import pytest

from pubsub_policy.audience import Audience
from pubsub_proxy.delivery.policy_expiry import STEP_NS, PolicyExpiry
from pubsub_proxy.state.model import PolicyChanged, StoredPolicy
from pubsub_schemas.times import SECOND_NS, format_time


class Scene:
    """It stands in for `RuleChanges`. Each policy's audience is its id."""

    def __init__(self):
        self.clock_ns, self.has_settled, self.voided = 0, False, []
        self.expiry = PolicyExpiry(self, lambda: self.clock_ns, lambda: self.has_settled)

    def of_expiry(self, org, audience):
        self.voided.append(audience)

    def put(self, name, expires_s):
        expires = expires_s and format_time(round(expires_s * SECOND_NS))
        policy = StoredPolicy(name, Audience(name), json.dumps({"expires": expires}), False)
        self.expiry.follow(PolicyChanged("acme", name, None, policy))

    def voided_at(self, clock_s):
        self.clock_ns, self.voided = round(clock_s * SECOND_NS), []
        self.expiry.enforce()
        return self.voided


@pytest.fixture
def scene():
    return Scene()


def test_a_whole_second_is_exact_and_voids_matches_once(scene):
    scene.put("p", 10)
    scene.put("lasting", None)
    assert scene.voided_at(9.999999) == []
    assert scene.expiry.now_ns() < 10 * SECOND_NS
    assert scene.voided_at(10) == ["p"]
    assert scene.expiry.now_ns() >= 10 * SECOND_NS
    assert scene.voided_at(10**6) == []


def test_all_within_a_step_take_effect_at_its_start(scene):
    for name, expires_s in [("a", 10.01), ("b", 10.199999), ("c", 10.2)]:
        scene.put(name, expires_s)
    assert scene.voided_at(9.999999) == []
    assert scene.voided_at(10) == ["a", "b"]
    assert scene.voided_at(10.199999) == []
    assert scene.voided_at(10.2) == ["c"]


def test_asking_for_the_time_voids_earlier_matches_too(scene):
    scene.put("p", 10)
    scene.clock_ns = 10 * SECOND_NS
    assert scene.expiry.now_ns() == 10 * SECOND_NS + STEP_NS - 1
    assert scene.voided == ["p"]


@pytest.mark.parametrize("cause", ["rewind", "settled clock"])
def test_a_policy_comes_back_only_with_a_cause_and_then_expires_again(scene, cause):
    scene.put("p", 10)
    assert scene.voided_at(20) == ["p"]
    scene.put("late", 15)
    assert scene.voided_at(5) == []
    assert scene.expiry.now_ns() > 20 * SECOND_NS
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


def test_rewrites_leave_a_bounded_number_of_old_expiries_and_the_current_ones(scene):
    scene.put("kept", 10)
    for n in range(5000):
        scene.put("rewritten", 20 + n)
    voided = scene.voided_at(10**6)
    assert voided[0] == "kept"
    assert 1 <= voided.count("rewritten") < 1100
