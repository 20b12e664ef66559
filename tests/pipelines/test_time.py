"""Watermarks, lateness, events from the future, and idle time."""

import random

import pytest

from pubsub_pipelines import Pipeline
from pubsub_pipelines._columns.batch import Batch, Extra
from pubsub_pipelines._columns.column import Column
from pubsub_pipelines._engine import Engine
from pubsub_schemas.times import SECOND_NS
from support.pipelines import NOW_NS, cut, gathered, plan_of, run, stamp

NOW_S = NOW_NS // SECOND_NS
FUTURE = "2099-01-01T00:00:00Z"


def counting(field="t", **options):
    return Pipeline("p").time(field, **options).reduce({"n": "count()"}, window="10s")


def counts(results):
    return [each["n"] for each in results]


def from_broker(pairs):
    """Each pair is an event's time and its time in the log, in seconds from now."""
    events = [{"t": t if isinstance(t, str) else stamp(NOW_S + t)} for t, _ in pairs]
    logged = Column.of([stamp(NOW_S + at) for _, at in pairs])
    return Batch.of_events(events).with_fields({Extra.LOGGED: logged})


def test_a_window_closes_once_two_events_in_a_row_are_past_its_end_and_the_lateness():
    engine = Engine(plan_of(counting(unit="s", lateness="5s")), 1)
    outcomes = [engine.push(Batch.of_events([{"t": t}]), NOW_NS) for t in (1, 14, 15, 9, 15, 16, 9)]
    assert [counts(gathered([each]).results) for each in outcomes] == [[]] * 5 + [[2], []]
    [notice] = gathered(outcomes).late
    assert (notice["event"], engine.counts["late"]) == ({"t": 9}, 1)


@pytest.mark.parametrize("place", [0, 1, 15, 30])
@pytest.mark.parametrize("strays", [[FUTURE], [FUTURE] * 5, ["2020-01-01T00:00:00Z"]])
def test_misdated_events_in_a_file_make_nothing_late(place, strays):
    events = [{"t": stamp(second)} for second in range(30)]
    events[place:place] = [{"t": stray} for stray in strays]
    for rng in (None, random.Random(1)):
        found = run(counting(), events, rng)
        assert (counts(found.results), found.late) == ([10, 10, 10, len(strays)], [])


@pytest.mark.parametrize("place", [0, 15, 50])
@pytest.mark.parametrize("strays", [1, 2])
def test_events_from_the_future_make_nobody_silent(place, strays):
    events = [{"k": k, "t": stamp(s)} for s in range(30) for k in "ab" if k == "a" or s < 15]
    events[place:place] = [{"k": "a", "t": FUTURE}] * strays
    found = run(Pipeline("p").time("t").silent("10s", by="k"), events)
    assert [each["k"] for each in found.results] == ["b"]


@pytest.mark.parametrize("first_s", [NOW_S + 86_390, NOW_S + 10**8])
def test_silent_keys_are_reported_in_a_file_whose_times_run_into_the_future(first_s):
    events = [{"k": "b" if s == 0 else "a", "t": first_s + s} for s in range(30)]
    found = run(Pipeline("p").time("t", unit="s").silent("20s", by="k"), events)
    assert [each["k"] for each in found.results] == ["b"]


def test_from_the_broker_an_event_dated_far_ahead_is_set_aside():
    engine = Engine(plan_of(counting()), 1)
    batch = from_broker([(0, 0), (FUTURE, 0), (FUTURE, 0), (1, 1), (200_000, 200_000)])
    found = gathered([engine.push(batch, NOW_NS), engine.finish(NOW_NS)])
    assert (counts(found.results), found.late) == ([2, 1], [])
    assert [each["event"] for each in found.failed] == [{"t": FUTURE}] * 2
    assert "time.ahead" in found.failed[0]["reason"]


@pytest.mark.parametrize(
    ("unit", "good", "bad"),
    [
        (None, "1970-01-01T01:00:05+01:00", [5, None, "5 May", "9999-01-01T00:00:00Z", [stamp(5)]]),
        ("s", 5.5, ["5", True, 1e300, 10**30, 2**62]),
        ("ms", 5000, [2**62]),
    ],
)
def test_an_event_with_no_time_is_set_aside(unit, good, bad):
    events = [{"t": good}, {}, *({"t": each} for each in bad)]
    found = run(counting(**{"unit": unit} if unit else {}), events)
    assert found.results == [{"window_start": stamp(0), "window_end": stamp(10), "n": 1}]
    assert [each["event"] for each in found.failed] == events[1:]


def test_fractions_of_a_second_fall_in_their_own_window():
    pipeline = Pipeline("p").time("t", unit="s").reduce({"n": "count()"}, window="100ms")
    events = [{"t": 1_700_000_000 + tenth / 10} for tenth in range(10)]
    assert counts(run(pipeline, events).results) == [1] * 10


def test_after_the_idle_timeout_the_watermark_follows_the_clock():
    engine = Engine(plan_of(counting(idle="3s", lateness="1s")), 1)
    engine.push(from_broker([(1, 1), (4, 4)]), NOW_NS)
    waits = [counts(gathered([engine.wait(SECOND_NS, NOW_NS)]).results) for _ in range(12)]
    assert waits.index([2]) + 1 == 3 + (10 - 4) + 1


def test_idle_time_does_not_start_from_a_misdated_event():
    engine = Engine(plan_of(counting(idle="1s")), 1)
    engine.push(from_broker([(-(10**8), 0), (1 - 10**8, 0), (0, 0)]), NOW_NS)
    engine.wait(2 * SECOND_NS, NOW_NS)
    assert not gathered([engine.push(from_broker([(5 - 10**8, 2)]), NOW_NS)]).late


@pytest.mark.parametrize("before", [[], [(0, 0), (1, 1)]])
def test_a_lone_event_dated_hours_ahead_makes_nothing_late_after_a_pause(before):
    engine = Engine(plan_of(counting(idle="1s")), 1)
    engine.push(from_broker([*before, (80_000, 1)]), NOW_NS)
    engine.wait(2 * SECOND_NS, NOW_NS)
    assert not gathered([engine.push(from_broker([(4, 4), (5, 5), (99, 99)]), NOW_NS)]).late


@pytest.mark.parametrize("options", [{}, {"idle": "5s"}])
def test_from_the_broker_a_run_of_events_dated_hours_ahead_makes_nothing_late(options):
    pairs = [(0, 0), (1, 1), *[(80_000, 2)] * 5, (2, 2), (3, 3), (11, 11), (12, 12)]
    for rng in (None, random.Random(1)):
        engine = Engine(plan_of(counting(**options)), 1)
        found = gathered([engine.push(from_broker(some), NOW_NS) for some in cut(pairs, rng)])
        assert (counts(found.results), found.late) == ([4], [])
        assert counts(gathered([engine.finish(NOW_NS)]).results) == [2, 5]


def test_idle_time_closes_the_window_of_an_event_that_comes_days_after_the_last():
    engine = Engine(plan_of(counting(idle="1s")), 1)
    batch = from_broker([(at, at) for at in (0, 200_000, 400_000)])
    outcomes = [engine.push(batch, NOW_NS), engine.wait(12 * SECOND_NS, NOW_NS)]
    assert counts(gathered(outcomes).results) == [1, 1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_backlog_gives_what_a_live_run_gave(seed):
    rng, pairs, at = random.Random(seed), [], 0
    for _ in range(80):
        at += rng.choice([0, 1, 1, 20])
        pairs.append((at - rng.choice([0, 0, 15]), at))
    live, backlog = (Engine(plan_of(counting(idle="2s", lateness="1s")), 1) for _ in range(2))
    outcomes = []
    for (_, before), pair in zip([pairs[0], *pairs], pairs, strict=False):
        outcomes += [live.wait(SECOND_NS, NOW_NS) for _ in range(pair[1] - before - 1)]
        outcomes.append(live.push(from_broker([pair]), NOW_NS))
    replayed = [backlog.push(from_broker(some), NOW_NS) for some in cut(pairs, rng)]
    found = gathered([*outcomes, live.finish(NOW_NS)])
    assert found == gathered([*replayed, backlog.finish(NOW_NS)])
    assert found.late


def test_the_time_of_publication_can_be_the_event_time():
    engine = Engine(plan_of(counting("$time")), 1)
    batch = from_broker([(FUTURE, at) for at in (1, 2, 11)])
    assert counts(gathered([engine.push(batch, NOW_NS), engine.finish(NOW_NS)]).results) == [2, 1]
