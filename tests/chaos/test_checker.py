"""The checker on small, made-up histories: each rule holds at its very edge."""

import pytest

from chaos.checker import EXERCISES, SOCKET_BYTES, check, check_coverage
from chaos.history import (
    Request,
    Shard,
    StoredAck,
    Version,
)
from chaos.rules import LATE_TRY_S
from chaos.scenario import OPEN, Scenario, passes
from pubsub_policy.pseudonyms import pseudonym
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import UNMETERED
from pubsub_schemas.times import SECOND_NS, format_time


@pytest.mark.parametrize(
    ("frames", "kinds"),
    [
        ([1, 2, 3], set()),
        ([1, 3], {"lost"}),
        ([1, 2, passes(3)], {"lost"}),
        ([1, 2, 2, 3], {"repeated"}),
        ([1, 3, 2], {"reordered"}),
        ([1, 2, passes(1)], {"reordered"}),
        ([passes(2, "gap:retention"), 3], {"false_gap"}),
    ],
)
def test_each_event_comes_once_and_in_order(frames, kinds):
    assert Scenario().read(*frames).kinds == kinds


def test_a_resumed_stream_owes_exactly_what_follows_its_cursor():
    assert Scenario().read(2, 3, after=1).kinds == set()
    assert Scenario().read(1, 2, 3, after=1).kinds == {"repeated"}
    assert Scenario().read(3, after=1).kinds == {"lost"}


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"data": {"id": 1}}, "wrong_view"),
        ({"subscriptions": ("s", "other")}, "wrong_subscriptions"),
        ({"subscriptions": ("s", "s")}, "wrong_subscriptions"),
        ({"subscriptions": ()}, "wrong_subscriptions"),
        ({"sender": "truck"}, "wrong_envelope"),
        ({"cursor": "another"}, "wrong_envelope"),
        ({"time_ns": 5}, "wrong_envelope"),
        ({"data": {"id": 99}}, "invented"),
    ],
)
def test_every_part_of_a_delivery_counts(changes, kind):
    scenario = Scenario().read(1)
    assert kind in scenario.read(scenario.event(1, **changes)).kinds


def test_hidden_fields_and_ungranted_events_are_caught():
    assert Scenario(policy={**OPEN, "fields": ["id"]}).read(1).kinds == {"wrong_view"}
    assert Scenario(policy={**OPEN, "group": "org:depot"}).read(1).kinds == {"unentitled"}
    since = {**OPEN, "since": format_time(2 * SECOND_NS)}
    assert Scenario(policy=since).read(2, 3).kinds == set()
    assert Scenario(policy=since).read(1, 2, 3).kinds == {"unentitled"}


def test_only_a_change_within_the_window_leaves_a_choice():
    assert Scenario().delete_policy(2.9, 3.1).read(1, 2, 3).kinds == set()
    assert Scenario().delete_policy(2.9, 3.1).read(passes(3)).kinds == set()
    assert Scenario().delete_policy(2.8, 2.9).read(1, 2, 3).kinds == {"revoked"}
    assert Scenario().delete_policy(51, 52).read(passes(3)).kinds == {"lost"}
    counts = check(Scenario().delete_policy(49, 52).read(1, 2, 3).history).counts
    assert (counts["required"], counts["allowed"]) == (0, 3)


def test_a_stream_opened_after_a_delete_gets_nothing_under_it():
    assert Scenario().delete_policy(5, 6).read(1, opened_s=5.9).kinds == set()
    assert Scenario().delete_policy(5, 6).read(1, opened_s=6.1, proxy="b").kinds == {"revoked"}


@pytest.mark.parametrize(
    ("size", "proxy", "resumed_s", "kinds"),
    [
        (SOCKET_BYTES, "a", 7, set()),
        (SOCKET_BYTES + 1, "a", 7, {"revoked"}),
        (SOCKET_BYTES + 1, "a", 5.9, set()),
        (SOCKET_BYTES + 1, "b", 6.1, {"revoked"}),
    ],
)
def test_a_stalled_stream_gets_no_more_than_its_socket_held(size, proxy, resumed_s, kinds):
    scenario = Scenario().delete_policy(5, 6)
    assert scenario.read(scenario.event(1, resumed_s, size), 2, proxy=proxy).kinds == kinds


def test_a_subscription_yields_nothing_from_before_its_start():
    scenario = Scenario()
    scenario.subscription[:] = [Version({"filter": []}, "a", 1.6, 1.9)]
    assert scenario.read(2, 3).kinds == set()
    assert scenario.read(1, 2, 3).kinds == {"wrong_subscriptions"}


def test_an_unacknowledged_request_is_stored_once_and_whole_or_not_at_all():
    def scenario():
        made = Scenario(count=1)
        made.requests.append(Request(Owner("acme", "truck"), [{"id": 2}, {"id": 3}], 2))
        return made

    whole, twice = scenario(), scenario()
    assert scenario().read(1, passes(9)).kinds == set()
    assert whole.read(1, 2, whole.event(3, time_ns=2 * SECOND_NS)).kinds == set()
    assert scenario().read(1, 2, passes(9)).kinds == {"lost"}
    assert "stored_twice" in twice.read(1, 2, twice.event(2, position=7)).kinds


def test_the_log_keeps_the_order_of_answers_and_of_time():
    scenario = Scenario()
    assert scenario.read(1, scenario.event(2, time_ns=0)).kinds == {"time_went_back"}
    scenario = Scenario()
    scenario.requests[0].position = 4
    assert scenario.kinds == {"reordered"}
    scenario.requests[0].position = 2
    assert scenario.kinds == {"overwritten"}


@pytest.mark.parametrize(("since_s", "is_wrong"), [(1, True), (1.5, False), (2.5, True)])
def test_a_default_since_parts_earlier_events_from_later(since_s, is_wrong):
    scenario, since = Scenario(), format_time(int(since_s * SECOND_NS))
    scenario.history.policies["acme", "q"] = [Version({"group": "*"}, "a", 1.6, 1.9, since)]
    assert scenario.read(1, 2, 3).kinds == ({"wrong_since"} if is_wrong else set())


def test_a_gap_excuses_exactly_what_it_covers():
    gap = passes(1, "gap:retention")
    assert Scenario(retention_bytes=200).read(gap, 2, 3).kinds == set()
    assert Scenario(retention_bytes=200).read(gap, 3).kinds == {"lost"}
    assert Scenario(retention_bytes=500).read(gap, 2, 3).kinds == {"false_gap"}
    assert Scenario(retention_bytes=200).read(passes(1, "gap:unmatchable")).kinds == {"false_gap"}


@pytest.mark.parametrize(
    ("first", "second", "kinds"),
    [
        ([1, 3], [2], set()),
        ([1], [2], {"lost"}),
        ([1, 3], [], {"lost"}),
        ([1], [2, 3], {"wrong_shard", "lost"}),
    ],
)
def test_each_key_goes_to_one_shard(first, second, kinds):
    scenario = Scenario().read(*first, passes(3), shard=Shard(0, 2, "key"))
    assert scenario.read(*second, passes(3), shard=Shard(1, 2, "key")).kinds == kinds


def test_a_shard_may_not_test_a_hidden_key():
    scenario = Scenario(policy={**OPEN, "fields": ["id"]})
    scenario.read(scenario.event(1, data={"id": 1}), shard=Shard(0, 1, "key"))
    assert scenario.kinds == {"wrong_subscriptions"}


@pytest.mark.parametrize(
    ("ready", "frames", "kinds"),
    [(1, [2, 3], set()), (2, [3], {"lost"}), (0, [1, 2, 3], {"ack_lost"})],
)
def test_a_consumer_resumes_after_its_stored_ack(ready, frames, kinds):
    scenario = Scenario().read(1, 2, after=None, consumer="c")
    (first,) = scenario.history.connections
    first.acks.append((4, 1))
    scenario.history.stored_acks.append(StoredAck(first.stream, 1, 5))
    assert scenario.read(*frames, after=None, ready=ready, opened_s=6, consumer="c").kinds == kinds


def test_a_consumer_that_was_taken_over_gets_no_later_event():
    scenario = Scenario().read(1, 2, after=None, consumer="c")
    assert scenario.read(1, 2, 3, after=None, opened_s=2, consumer="c").kinds == set()
    scenario.history.connections[0].frames.append(scenario.event(3))
    assert scenario.kinds == {"two_active"}


def test_a_tag_counts_for_events_after_it_was_added_and_until_it_is_removed():
    def tagged(sent_s, answered_s, **more):
        scenario = Scenario(policy={**OPEN, "group": "partner:gold"}).register({}, 0, 0.1)
        return scenario.register({"tags": ["gold"], **more}, sent_s, answered_s)

    assert tagged(1.6, 1.9).read(2, 3).kinds == set()
    assert tagged(1.6, 1.9).read(3).kinds == {"lost"}
    assert tagged(1.6, 1.9).read(1, 2, 3).kinds == {"unentitled"}
    assert tagged(1.4, 1.9).read(1, 2, 3).kinds == tagged(1.6, 2.1).read(3).kinds == set()
    assert tagged(4, 5, since=None).read(2, 3, opened_s=6).kinds == {"lost"}
    assert tagged(1.6, 1.9).register({"tags": ["gold"]}, 4, 5).read(2, 3, opened_s=6).kinds == set()
    assert tagged(1.6, 1.9).register({}, 4, 5).read(2, 3, opened_s=6).kinds == {"revoked"}


@pytest.mark.parametrize("pair", [("acme", "shop"), ("shop", "acme")])
def test_a_suspension_by_either_org_lasts_until_it_is_lifted(pair):
    def suspended(*later):
        scenario = Scenario().register({"suspended": True}, 1.6, 1.9, pair)
        for entry in later:
            scenario.register(entry, 2.6, 2.9, pair)
        return scenario

    assert suspended().read(1, passes(3)).kinds == set()
    assert suspended().read(1, 2).kinds == suspended({"tags": []}).read(3).kinds == {"suspended"}
    for lifting in (None, {"suspended": False}):
        assert suspended(lifting).read(3).kinds == set()
        assert suspended(lifting).read(passes(3)).kinds == {"lost"}


def test_an_erasure_hides_the_earlier_events_that_match_and_no_others():
    assert Scenario().erase_odd(2.6, 2.9).read(2, 3, opened_s=4).kinds == set()
    assert Scenario().erase_odd(2.6, 2.9).read(1, 2, 3, opened_s=2.8).kinds == set()
    assert Scenario().erase_odd(2.6, 2.9).read(1, 2, 3, opened_s=4).kinds == {"erased"}
    assert Scenario().erase_odd(2.6, 2.9).read(3, opened_s=4).kinds == {"lost"}
    assert Scenario().erase_odd(2.6, 2.9).read(2, passes(3), opened_s=4).kinds == {"lost"}


def test_an_unanswered_try_of_an_erasure_may_land_late():
    def kinds(answered_s):
        scenario = Scenario().erase_odd(answered_s - 1, answered_s, was_repeated=True)
        return scenario.read(2, passes(3)).kinds

    assert kinds(3.1 - LATE_TRY_S) == set()
    assert kinds(2.9 - LATE_TRY_S) == {"lost"}


def test_an_expiry_is_never_late_and_early_only_by_a_clock():
    def expiring(at_s):
        return Scenario(policy={**OPEN, "expires": format_time(int(at_s * SECOND_NS))})

    assert expiring(2.5).read(1, 2, passes(3)).kinds == set()
    assert expiring(2.5).read(1, 2, 3).kinds == {"expired"}
    assert expiring(2.5).read(1, opened_s=4).read(3).kinds == {"expired"}
    assert expiring(50.2).read(passes(3)).kinds == set()
    assert expiring(60).read(passes(3)).kinds == {"lost"}
    assert expiring(60).step_clock("b", 9, 55).step_clock("b", 10, 0).read(3).kinds == set()
    assert expiring(70).step_clock("b", 9, 55).step_clock("b", 10, 0).read(3).kinds == {"lost"}


def test_a_delayed_policy_counts_only_for_a_stream_that_is_never_early():
    def delayed():
        return Scenario(policy={**OPEN, "delay_s": 47})

    assert delayed().read(1, 2, 3, delay_s=47).kinds == set()
    assert delayed().read(1, 3, delay_s=47).kinds == {"lost"}
    assert delayed().read(1, delay_s=46).kinds == {"undelayed"}
    assert delayed().read(1, 2, 3, delay_s=47.1).kinds == {"early"}
    assert delayed().step_clock("a", 9, 1).read(1, 2, 3, delay_s=47.1).kinds == set()
    assert delayed().step_clock("b", 9, 1).read(1, 2, 3, delay_s=47.1).kinds == {"early"}


def test_a_transformed_value_must_be_exactly_the_subscribers():
    def kinds(price, org):
        fields = ["id", {"path": "price", "round": -1}, {"path": "key", "pseudonym": "keys"}]
        scenario = Scenario(policy={**OPEN, "fields": fields}, pseudonym_keys={"acme": b"k"})
        data = {"id": 1, "price": price, "key": pseudonym(b"k", org, "keys", 1, UNMETERED)}
        return scenario.read(scenario.event(1, data=data)).kinds

    assert kinds(10, "shop") == set()
    assert kinds(9, "shop") == kinds(10, "depot") == {"wrong_view"}


def test_a_run_that_demands_little_is_vacuous():
    def unmet(scenario):
        return len(check_coverage(check(scenario.history).counts))

    assert unmet(Scenario().read(1, 2, 3)) == len(EXERCISES) + 2
    assert unmet(Scenario(200).read(*range(1, 201))) == len(EXERCISES)
    erased = Scenario().erase_odd(2.6, 2.9).read(2, 3, opened_s=4)
    assert unmet(erased) == len(EXERCISES) + 1
