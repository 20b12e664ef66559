"""The checker on small, made-up histories: each rule holds at its very edge."""

import pytest

from chaos.checker import SOCKET_BYTES, check, check_coverage
from chaos.history import (
    Connection,
    Delivery,
    Frame,
    History,
    Request,
    Shard,
    StoredAck,
    Stream,
    Version,
)
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.times import SECOND_NS, format_time

SHOP = Identity("shop", "app")
OPEN = {"group": "org:shop", "since": None}


class Scenario:
    """Event N has position N. It is sent at N seconds, and answered half a second later."""

    def __init__(self, count=3, policy=OPEN, **more):
        self.history = History(**more)
        self.requests = self.history.requests
        for n in range(1, count + 1):
            event = {"id": n, "key": n % 2, "price": 9}
            self.requests.append(Request(Owner("acme", "truck"), [event], n, (), 100, n + 0.5, n))
        self.policy = self.history.policies["acme", "p"] = [Version(policy, "a", 0, 0.1)]
        self.subscription = [Version({"filter": []}, "a", 0, 0.1)]
        self.history.subscriptions[SHOP.owner, "s"] = self.subscription

    def event(self, n, at_s=None, size=0, position=None, **changes):
        data = next(e for request in self.requests for e in request.events if e["id"] == n)
        got = Delivery(position or n, f"c{n}", ("s",), "acme", None, n * SECOND_NS, data)
        return Frame("events", got.position, at_s or 50, size, (got._replace(**changes),))

    def read(self, *frames, after=0, ready=0, opened_s=0.2, proxy="a", **stream):
        """A number stands for that event's frame."""
        frames = [self.event(each) if isinstance(each, int) else each for each in frames]
        frames.insert(0, Frame("ready", after or ready, opened_s + 0.1))
        connection = Connection("shop", Stream(SHOP, **stream), proxy, after, opened_s, frames)
        self.history.connections.append(connection)
        return self

    def delete_policy(self, sent_s, answered_s):
        self.policy.append(Version(None, "a", sent_s, answered_s))
        return self

    @property
    def kinds(self):
        return {violation.kind for violation in check(self.history).violations}


def passes(position, kind="position"):
    return Frame(kind, position, 50)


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


def test_a_run_that_demands_little_is_vacuous():
    assert len(check_coverage(check(Scenario().read(1, 2, 3).history).counts)) == 4
    assert len(check_coverage(check(Scenario(200).read(*range(1, 201)).history).counts)) == 2
