"""The checks of queries, `every_s` and `?id=`, on small, made-up histories."""

import pytest

from chaos.checker import check
from chaos.history import Throttle, Version
from chaos.scenario import OPEN, Scenario, passes
from pubsub_schemas.times import SECOND_NS, format_time
from support.cases import rule

ODD, NOT_THIRD = (rule("key", "eq", 1),), (rule("id", "ne", 3),)


@pytest.mark.parametrize(
    ("items", "page", "kinds"),
    [
        ([1, 2, 3], {}, set()),
        ([1, 3], {}, {"lost"}),
        ([1, 2], {}, {"lost"}),
        ([1, 2], {"sent_s": 3.4}, set()),
        ([1, 2, 2, 3], {}, {"repeated"}),
        ([1, 3, 2], {}, {"reordered"}),
        ([3, 2, 1], {"is_newest_first": True}, set()),
        ([2, 1], {"is_newest_first": True}, {"lost"}),
        ([1, 2, 3], {"is_newest_first": True}, {"reordered"}),
        ([1, 3], {"filter": ODD}, set()),
        ([1, 2, 3], {"filter": ODD}, {"unmatched"}),
        ([1, 2], {"limit": 2, "has_next": True}, set()),
        ([1, 3], {"limit": 2, "has_next": True}, {"lost"}),
        ([1], {"limit": 2, "has_next": True}, {"wrong_page"}),
        ([1, 2, 3], {"limit": 2}, {"wrong_page"}),
        ([1, 2, 3], {"has_gap": True}, {"false_gap"}),
    ],
)
def test_a_search_has_each_match_once_and_in_order(items, page, kinds):
    assert Scenario().ask(*items, **page).kinds == kinds


@pytest.mark.parametrize(("is_newest_first", "first", "last"), [(False, 1, 3), (True, 3, 1)])
def test_a_page_owes_exactly_what_follows_the_one_before(is_newest_first, first, last):
    def paged():
        return Scenario().ask(first, limit=1, has_next=True, is_newest_first=is_newest_first)

    assert paged().ask(2, has_next=True).kinds == set()
    assert paged().ask(first, has_next=True).kinds == {"repeated"}
    assert paged().ask(last, has_next=True).kinds == paged().ask().kinds == {"lost"}


def test_a_period_includes_its_start_and_not_its_end():
    def kinds(*items):
        period = {"from_ns": 2 * SECOND_NS, "until_ns": 3 * SECOND_NS}
        return Scenario().read(1, 2, 3).ask(*items, **period).kinds

    assert kinds(2) == set()
    assert kinds() == {"lost"}
    assert kinds(1, 2) == kinds(2, 3) == {"unmatched"}
    assert Scenario().ask(from_ns=2 * SECOND_NS).kinds == set(), "nobody knows the events' times"


def test_a_page_obeys_every_change_that_was_answered_before_it():
    assert Scenario().delete_policy(9, 9.9).ask(1, 2, 3).kinds == {"revoked"}
    assert Scenario().delete_policy(9, 10.1).ask(1, 3).kinds == set()
    assert Scenario().delete_policy(10.9, 12).ask().kinds == set()
    assert Scenario().delete_policy(11.1, 12).ask().kinds == {"lost"}
    assert Scenario().erase_odd(4, 5).ask(2).kinds == set()
    assert Scenario().erase_odd(4, 5).ask(1, 2).kinds == {"erased"}


def test_every_part_of_an_item_counts():
    def kinds(**changes):
        scenario = Scenario(1, {**OPEN, "fields": ["id"]})
        return scenario.ask(scenario.event(1, **changes)).kinds

    assert kinds(data={"id": 1}) == set()
    assert kinds() == {"wrong_view"}
    assert kinds(data={"id": 1}, sender="truck") == {"wrong_envelope"}
    assert "invented" in kinds(data={"id": 7})


@pytest.mark.parametrize("query", [{"filter": ODD}, {"by": "key"}, {"by": "id", "having": ODD}])
def test_a_query_may_not_test_a_hidden_path(query):
    scenario = Scenario(1, {**OPEN, "fields": ["id"]})
    assert scenario.ask(**query).kinds == set()
    assert scenario.ask(scenario.event(1, data={"id": 1}), **query).kinds == {"unmatched"}


def test_a_delayed_query_is_never_early_and_may_end_at_any_event():
    def delayed():
        return Scenario(policy={**OPEN, "delay_s": 8})

    assert delayed().ask(1, 2, 3, delay_s=8).kinds == delayed().ask(1, delay_s=8).kinds == set()
    assert delayed().ask(2, delay_s=8).kinds == {"lost"}
    assert delayed().ask(1, 2, 3, delay_s=8.1).kinds == {"early"}
    assert delayed().ask(1, delay_s=7).kinds == {"undelayed"}


def test_retention_excuses_only_old_events_and_must_be_told_of():
    def kept(retention_bytes):
        return Scenario(retention_bytes=retention_bytes).read(1, 2, 3)

    assert kept(400).ask(2, 3).kinds == set()
    assert kept(400).ask(3).kinds == kept(402).ask(2, 3).kinds == {"lost"}
    assert kept(402).send_unplaced(4).ask(2, 3).kinds == set()
    assert kept(200).ask(1, 3).kinds == {"lost"}
    assert kept(400).ask(2, 3, from_ns=0, has_gap=True).kinds == set()
    assert kept(400).ask(2, 3, from_ns=0).kinds == {"lost"}
    assert kept(200).ask(1, limit=1, has_next=True).ask(3, has_gap=True).kinds == set()
    assert kept(200).ask(1, limit=1, has_next=True).ask(3).kinds == {"lost"}


@pytest.mark.parametrize(
    ("items", "page", "kinds"),
    [
        ([2, 3], {}, set()),
        ([3], {}, {"lost"}),
        ([1, 2, 3], {}, {"superseded"}),
        ([1, 2], {}, {"superseded", "lost"}),
        ([1, 2], {"filter": NOT_THIRD}, set()),
        ([2], {"having": NOT_THIRD}, set()),
        ([1, 2], {"having": NOT_THIRD}, {"superseded"}),
        ([2, 3], {"having": NOT_THIRD}, {"unmatched"}),
        ([1, 2], {"as_of": 2, "sent_s": 3.4}, set()),
        ([1, 2], {"as_of": 2}, {"wrong_page"}),
        ([1, 2, 3], {"as_of": 2, "sent_s": 3.4}, {"unmatched"}),
        ([2], {"limit": 1, "has_next": True}, set()),
        ([3], {"limit": 1, "has_next": True}, {"lost"}),
    ],
)
def test_latest_has_the_last_match_of_each_key(items, page, kinds):
    assert Scenario().ask(*items, by="key", **page).kinds == kinds


def test_all_pages_of_latest_are_as_of_one_cursor():
    def paged():
        return Scenario().ask(1, by="key", limit=1, has_next=True, as_of=2, sent_s=3)

    assert paged().ask(2, as_of=2).kinds == set()
    assert paged().ask(as_of=2).kinds == {"lost"}
    assert "wrong_page" in paged().ask(2, has_next=True, as_of=3).kinds


def test_a_last_match_that_may_have_been_withdrawn_leaves_a_choice():
    def kinds(*items, erased_s):
        scenario = Scenario()
        scenario.history.erasures["acme"] = [
            Version({"filter": [rule("id", "eq", 3)]}, "a", 9, erased_s)
        ]
        return scenario.ask(*items, by="key").kinds

    assert kinds(2, 3, erased_s=10.5) == kinds(1, 2, erased_s=10.5) == set()
    assert kinds(2, erased_s=9.5) == {"lost"}


def test_an_event_that_nobody_got_may_be_a_keys_last_where_it_need_not_be_listed():
    having = {"by": "key", "having": (rule("price", "eq", 9),)}
    assert Scenario().ask(2, **having).kinds == {"lost"}
    assert Scenario().send_unplaced(1).ask(2, **having).kinds == set()
    assert Scenario().send_unplaced(1).ask(2, by="key").kinds == {"lost"}
    for harmless in (11.1,), (1, 2.9), (1, 9, "bolt"):
        assert Scenario().send_unplaced(*harmless).ask(2, **having).kinds == {"lost"}


@pytest.mark.parametrize(
    ("every_s", "frames", "kinds"),
    [
        (4, [2, 3], set()),
        (4, [3], {"lost"}),
        (4, [2, passes(3)], {"lost"}),
        (4, [1, 2, 3], {"superseded"}),
        (3, [1, 2, 3], set()),
        (3, [2, 3], {"lost"}),
    ],
)
def test_a_throttled_stream_has_each_keys_last_match_in_each_window(every_s, frames, kinds):
    scenario = Scenario().read(1, 2, 3)  # So that the events' times are known.
    assert scenario.read(*frames, throttle=Throttle(every_s, "key")).kinds == kinds


def test_a_throttled_stream_may_go_by_any_later_event_that_can_have_matched():
    def kinds(scenario, *frames):
        return scenario.read(*frames, passes(3), throttle=Throttle(4, "key")).kinds

    def until_third():
        return Scenario(policy={**OPEN, "until": format_time(3 * SECOND_NS)}).read(1, 2, 3)

    assert kinds(Scenario().erase_odd(20, 21), 1, 2) == set()
    assert kinds(Scenario().send_unplaced(1), 2) == set()
    assert "lost" in kinds(until_third(), 2)
    assert "superseded" not in kinds(until_third(), 1, 2)


def test_a_request_that_was_skipped_by_id_must_be_in_the_log():
    def skipped(**more):
        return Scenario(**more).send_unplaced(1.6, 1.9)

    assert skipped().read(1, 2).kinds == {"lost"}
    assert skipped().read(1).kinds == skipped().read(3, after=2).kinds == set()
    assert skipped().erase_odd(4, 5).read(2).kinds == set()
    assert skipped(retention_bytes=200).read(passes(2, "gap:retention"), 3).kinds == set()
    assert Scenario().send_unplaced(1.6).read(1, 2).kinds == set()


def test_what_was_required_of_queries_is_counted():
    scenario = Scenario().ask(1, 2, 3).ask(2, 3, by="key").read(2, 3, throttle=Throttle(4, "key"))
    counts = check(scenario.send_unplaced(4, 5, "bolt").history).counts
    names = "search_required", "latest_required", "superseded", "skipped"
    assert [counts[name] for name in names] == [3, 2, 1, 1]
