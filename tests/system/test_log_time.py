"""A clock that was wrong must not decide for good who gets what."""

import time
from contextlib import closing
from itertools import groupby

import pytest

from pubsub_schemas.times import SECOND_NS, parse_time
from support.broker import Broker, problem, wait_until
from support.cases import rule
from support.clock import DAY_S, Clock
from support.contracts import ROLES, Contracts, in_days, lasting_caller
from support.in_process import run
from support.logs import sql
from support.metrics import Scrape
from support.queries import data

REWIND = "/v1/cluster/time:rewind"


@pytest.fixture
def clock(tmp_path):
    return Clock(tmp_path)


def is_recent(text):
    return abs(parse_time(text) - time.time_ns()) < 600 * SECOND_NS


def starts_with_gap(caller, **query):
    with closing(caller.stream(**query)) as stream:
        return stream.frame()["type"] == "gap"


def check_queries(contracts, times):
    """They go by the corrected times of the events numbered 1 to 4, as streams do."""
    numbered = [{"key": "n", "op": "exists", "val": True}]

    def found(caller, kind="search", **query):
        return [each["n"] for each in data(caller, kind, filter=numbered, **query)]

    assert found(contracts.future) == found(contracts.future, "latest", by="n") == [4]
    assert found(contracts.present, **{"from": in_days(1)}) == []
    for cut in times:
        earlier = [n for n, each in enumerate(times, 1) if each < cut]
        assert found(contracts.present, until=cut, order="newest") == earlier[::-1]
        assert earlier + found(contracts.present, **{"from": cut}) == [1, 2, 3, 4]
        assert contracts.present.stream(**{"from": cut}).data(1) == [{"n": len(earlier) + 1}]


def test_a_short_jump_leaves_no_trace(tmp_path, clock):
    with Broker(tmp_path, env=clock.env) as broker:
        contracts = Contracts(broker)
        desk = contracts.desk
        with clock.shifted(60 * DAY_S):
            desk.publish({"n": 1})
            assert desk.ok("GET", "/readyz")["problems"] == ["clock_jumped"]
            assert Scrape(desk).total("clock_jump_seconds") == pytest.approx(60 * DAY_S, abs=5)
            wait_until(lambda: "the clock has jumped ahead by 60 days" in broker.output)
        desk.publish({"n": 2})
        broker.stop()
        broker.start()
        desk.publish({"n": 3})
        assert desk.ok("GET", "/readyz") == {"status": "ready"}
        assert contracts.replayed_to(contracts.future) == []
        assert contracts.replayed_to(contracts.present) == [1, 2, 3]


def test_a_jump_that_lasts_is_believed(tmp_path, clock):
    with Broker(tmp_path, "--clock-settle-s", "1", env=clock.env) as broker:
        contracts = Contracts(broker)
        contracts.desk.publish({"n": 1})
        clock.set(60 * DAY_S)
        wait_until(lambda: contracts.desk.ok("GET", "/readyz") == {"status": "ready"})
        contracts.desk.publish({"n": 2})
        assert contracts.replayed_to(contracts.future) == [2]
        assert contracts.replayed_to(contracts.present) == [1]


def test_a_step_back_does_not_revive_a_policy_that_has_ended(tmp_path, clock):
    with Broker(tmp_path, env=clock.env) as broker:
        desk = lasting_caller(broker, "desk", "acme")
        desk.grant("ended", group="*", until=in_days(2 / DAY_S))
        time.sleep(3)  # Nothing is written, so the log's time stays before that end.
        with clock.shifted(-120):
            problem(desk.http.post("/v1/events", json={}), 503, "time_in_doubt")
        desk.publish({})


def test_a_jump_ahead_drops_no_event_early_and_none_stays_for_long_after_it(tmp_path, clock):
    flags = "--clock-settle-s", "1", "--retention-s", "6"
    with Broker(tmp_path, *flags, env=clock.env) as broker:
        desk = lasting_caller(broker, "desk", "acme")
        desk.subscribe()
        desk.publish({"n": 1})
        published_s = time.monotonic()
        clock.set(60 * DAY_S)
        wait_until(lambda: starts_with_gap(desk))
        assert time.monotonic() - published_s > 5
        after = desk.stream().gap()["cursor"]
        desk.publish({"n": 2})
        wait_until(lambda: starts_with_gap(desk, after=after))


def test_a_rewind_keeps_partners_starts_and_undoes_an_expiry_by_the_wrong_clock(tmp_path, clock):
    with Broker(tmp_path, "--clock-settle-s", "1", env=clock.env) as broker:
        contracts = Contracts(broker)
        desk, newcomer = contracts.desk, contracts.newcomer
        desk.grant("present", group="org:present", expires=in_days(30))
        assigned = {"key": "n", "op": "eq", "ref": "partner.numbers"}
        desk.grant("tagged", group="partner:gold", filter=[assigned])
        desk.publish({"n": 1})
        with clock.shifted(60 * DAY_S):
            wait_until(lambda: desk.ok("GET", "/readyz") == {"status": "ready"})
            for tags, numbers in [([], [1, 2]), (["gold"], [1, 2]), (["gold"], [1, 2, 3])]:
                entry = {"tags": tags, "values": {"numbers": numbers}}
                desk.ok("PUT", "/v1/partners/newcomer", entry)
                desk.publish([{"n": 2}, {"n": 3}])
            desk.ok("POST", "/v1/erasures", {"filter": [rule("n", "eq", 1)]})
            assert contracts.replayed_to(newcomer) == [2, 2, 3]
            assert contracts.replayed_to(contracts.present) == []
        desk.ok("POST", REWIND, {"now": in_days(0)})
        desk.publish({"n": 1})

        def check():
            assert contracts.replayed_to(newcomer) == [2, 2, 3, 1]
            assert contracts.replayed_to(contracts.present) == [2, 3] * 3 + [1]

        check()
        broker.stop()
        broker.start()
        check()


def test_an_expiry_by_a_wrong_clock_that_dated_nothing_ends_with_that_clock(tmp_path, clock):
    with Broker(tmp_path, "--clock-settle-s", "1", env=clock.env) as broker:
        contracts = Contracts(broker)
        desk, present = contracts.desk, contracts.present
        desk.grant("present", group="org:present", expires=in_days(30))
        desk.publish({"n": 1})
        own = present.publish({})["cursor"]
        with clock.shifted(60 * DAY_S):
            wait_until(lambda: desk.ok("GET", "/readyz") == {"status": "ready"})
            assert present.stream().until(own) == []
        wait_until(lambda: desk.ok("GET", "/readyz") == {"status": "ready"})
        assert contracts.replayed_to(present) == [1]


def test_after_a_start_under_a_wrong_clock_nothing_is_guessed_and_there_is_a_way_back(
    tmp_path, clock
):
    with Broker(tmp_path, "--checkpoint-bytes", "1", env=clock.env) as broker:
        contracts = Contracts(broker)
        desk, other = contracts.desk, lasting_caller(broker, "desk", "other")
        desk.publish({"n": 1})
        broker.stop()
        with clock.shifted(60 * DAY_S):
            broker.start()
            desk.publish({"n": 2})
            desk.grant("newcomer", group="org:newcomer")
            desk.publish({"n": 3})
            desk.ok("PUT", "/v1/blocks/driver")
            desk.ok("DELETE", "/v1/blocks/driver")
            wait_until(lambda: "and the log was last written at" in broker.output)
            problem(desk.http.post(REWIND, json={"now": in_days(0)}), 409, "clocks_differ")
            broker.stop()
            broker.start()  # The log's last entry now agrees with the wrong clock.
            time.sleep(1)  # Retention runs meanwhile, and must drop nothing by this clock.

        problem(desk.http.post("/v1/events", json={"n": 0}), 503, "time_in_doubt")
        other.publish({})  # None of its policies depends on the date.
        dated = {"group": "*", "since": in_days(30)}  # It would cover that event.
        problem(other.http.put("/v1/policies/p", json=dated), 503, "time_in_doubt")
        assert desk.ok("GET", "/readyz")["problems"] == ["time_in_doubt", "clock_jumped"]
        assert Scrape(desk).total("log_time_ahead_seconds") == pytest.approx(60 * DAY_S, abs=60)
        wait_until(lambda: "ahead of the clock by 59 days" in broker.output)

        operator = broker.issue("me", "ops", roles=ROLES)
        flags = "--dir", broker.dir, "--url", broker.url, "--cert", operator
        assert "back from" in run("cluster", "rewind-time", *flags).stderr
        assert "not ahead" in run("cluster", "rewind-time", *flags).stderr
        desk.grant("late", group="org:future")
        desk.publish({"n": 4})
        broker.caller("driver", "acme").ok("GET", "/v1/whoami")

        def check():
            assert contracts.replayed_to(contracts.future) == [4]
            assert contracts.replayed_to(contracts.present) == [1, 2, 3, 4]
            assert contracts.replayed_to(contracts.newcomer) == [3, 4]
            times = [event["time"] for event in contracts.present.stream().take(4)]
            audit = [entry["time"] for entry in desk.ok("GET", "/v1/audit")["items"]]
            assert (times, audit) == (sorted(times), sorted(audit))
            assert all(map(is_recent, times + audit))
            check_queries(contracts, times)
            assert desk.ok("GET", "/readyz") == {"status": "ready"}

        check()
        broker.stop()
        # The feature level rose by itself, with the rewind.
        formats = sql(broker.dir, "SELECT hex(substr(sealed, 1, 1)) FROM records")
        assert [each for (each,), _ in groupby(formats)] == ["01", "02"]
        assert run("backup", tmp_path / "backup", "--dir", broker.dir).status == 0
        (broker.dir / "log.sqlite").unlink()
        assert run("restore", tmp_path / "backup", "--dir", broker.dir).status == 0
        broker.start()
        check()
