"""Each operator against a model that takes one event at a time, however the input is cut."""

import random
import statistics
from collections import defaultdict
from fractions import Fraction

import pytest

from pubsub_pipelines import Pipeline, PipelineError
from pubsub_pipelines._columns.groups import identity
from pubsub_schemas.values import is_number
from support.cases import rule
from support.pipelines import run, stamp

LATENESS_S = 4
TIMED = Pipeline("p").time("t", unit="s", lateness=f"{LATENESS_S}s")
KEYS = [["a", "b", "c"], [1, 2, 3], [1, 1.0, "1", True, None, [1], {"a": 1}, 0.0, -0.0]]
VALUES = [
    range(-5, 6),
    [0.1, 0.2, 0.7, 1e16, -1e16, 3.0],
    [2**62, 2**63 - 1, -(2**63), 2**53 + 1, 1],
    [1, 2, 0.1, 10**30 + 1, 2**53 + 1, "3", None, True, [4]],
]
SEEDS = pytest.mark.parametrize("seed", range(12))


def stream(seed, count=120):
    """Somewhat out of order, with some events late and some fields missing."""
    rng, now, events = random.Random(seed), -20, []
    keys, values = KEYS[seed % 3], VALUES[seed % 4]
    for number in range(count):
        now += rng.choice([0, 0, 1, 1, 2, 2, 3, 25 * (number % 9 == 0)])
        event = {"k": rng.choice(keys), "v": rng.choice(values), "x": rng.choice([1, 1, 5, 5, 200])}
        event = {name: value for name, value in event.items() if seed < 4 or rng.random() < 0.9}
        events.append({"n": number, "t": now - rng.choice([0, 0, 0, 2, 4, 9]), "y": 1, **event})
    return events


def on_time(events):
    front, kept = -1e9, []
    for before, event in zip([{"t": -1e9}, *events], events, strict=False):
        kept += [event] * (event["t"] >= front - LATENESS_S)
        front = max(front, min(before["t"], event["t"]))
    return sorted(kept, key=lambda event: event["t"])


def results(pipeline, events, seed):
    """The same to the last digit, whole or in pieces."""
    whole, pieces = run(pipeline, events), run(pipeline, events, random.Random(seed))
    assert whole.results == pieces.results
    assert whole.late == pieces.late
    assert len(whole.late) == len(events) - len(on_time(events)) > 0
    assert whole.results
    return whole.results


def tracks(events):
    """Each event that has a key, with the earlier ones of that key."""
    seen = defaultdict(list)
    for event in events:
        if "k" in event:
            yield event, list(seen[identity(event["k"])])
            seen[identity(event["k"])].append(event)


def aggregated(events):
    values = [event["v"] for event in events if "v" in event]
    numbers = list(filter(is_number, values))
    best = sorted((e for e in events if is_number(e.get("v"))), key=lambda e: -e["v"])[:2]
    found = {
        "count": len(events),
        "values": len(values),
        "distinct": len(set(map(identity, values))),
        "top": [event["v"] for event in best],
        "who": [{"n": event["n"], "v": event["v"]} for event in best],
    }
    if numbers:
        total, middle = sum(map(Fraction, numbers)), statistics.median(map(Fraction, numbers))
        slack = 1e-12 * float(max(map(abs, numbers)))
        is_exact = all(type(number) is int for number in numbers)
        found["sum"] = int(total) if is_exact else pytest.approx(float(total), abs=slack)
        found["mean"] = pytest.approx(float(total / len(numbers)), abs=slack)
        found["median"] = middle if len(numbers) % 2 else pytest.approx(float(middle), abs=slack)
        found |= {"min": min(numbers), "max": max(numbers)}
    return found


def windows(events, size, slide):
    groups = defaultdict(list)
    for event in events:
        for start in range(event["t"] // slide * slide, event["t"] - size, -slide) if size else [0]:
            groups[start, identity([event["k"]] if "k" in event else [])].append(event)
    for (start, _), members in sorted(groups.items(), key=lambda item: item[0][0]):
        head = {"window_start": stamp(start), "window_end": stamp(start + size)} if size else {}
        yield head | {name: members[0][name] for name in {"k"} & members[0].keys()}, members


def window_options(size, slide):
    return {"window": f"{size}s", "slide": f"{slide}s"} if size else {}


@SEEDS
@pytest.mark.parametrize(("size", "slide"), [(10, 10), (10, 4), (0, 1)])
def test_aggregates(seed, size, slide):
    fields = {name: f"{name}(v)" for name in ("sum", "mean", "min", "max", "median", "distinct")}
    fields |= {"count": "count()", "values": "count(v)", "top": "top(v, 2)", "who": "top(v, 2, n)"}
    pipeline, events = TIMED.reduce(fields, by="k", **window_options(size, slide)), stream(seed, 80)
    expected = [head | aggregated(some) for head, some in windows(on_time(events), size, slide)]
    assert results(pipeline, events, seed) == expected


@pytest.mark.parametrize("seed", range(4))
def test_aggregates_without_a_key(seed):
    events = [{name: v for name, v in e.items() if name != "k"} for e in stream(seed)]
    names = ("sum", "min", "max")
    pipeline = TIMED.reduce({name: f"{name}(v)" for name in names}, window="20s")
    assert results(pipeline, events, seed) == [
        head | {name: v for name, v in aggregated(some).items() if name in names}
        for head, some in windows(on_time(events), 20, 20)
    ]


@pytest.mark.parametrize("seed", range(3, 6))
@pytest.mark.parametrize(("size", "slide"), [(10, 10), (10, 4), (0, 1)])
def test_lua_reduce(seed, size, slide):
    lua = "table.insert(state.seen, event.n) return state"
    pipeline = TIMED.reduce(lua=lua, initial={"seen": []}, by="k", **window_options(size, slide))
    events = [{**event, "v": 0} for event in stream(seed)]
    assert results(pipeline, events, seed) == [
        head | {"seen": [event["n"] for event in some]}
        for head, some in windows(on_time(events), size, slide)
    ]


@SEEDS
def test_changed(seed):
    events = stream(seed)
    assert results(TIMED.changed("v", by="k"), events, seed) == [
        {**event, "previous": earlier[-1]["v"]}
        for event, earlier in tracks(e for e in on_time(events) if "v" in e)
        if earlier and identity(earlier[-1]["v"]) != identity(event["v"])
    ]


@SEEDS
def test_moving_average(seed):
    events, last = stream(seed), [1, 2, 3, 7][seed // 3]
    expected = {event["n"]: event for event in on_time(events)}
    for event, earlier in tracks(e for e in on_time(events) if is_number(e.get("v"))):
        numbers = [each["v"] for each in [*earlier, event][-last:]]
        mean = pytest.approx(statistics.fmean(numbers), abs=1e-12 * max(map(abs, numbers)))
        expected[event["n"]] = {**event, "mean": mean}
    pipeline = TIMED.moving_average("v", by="k", last=last, into="mean")
    assert results(pipeline, events, seed) == list(expected.values())


@SEEDS
def test_silent(seed):
    events = stream(seed)
    kept, expected = on_time(events), []
    for place, event in enumerate(kept):
        if "k" in event:
            same = (
                e
                for e in kept[place + 1 :]
                if "k" in e and identity(e["k"]) == identity(event["k"])
            )
            gap = next((each["t"] for each in same), kept[-1]["t"] + 0.5) - event["t"]
            moments = {"last_seen": stamp(event["t"]), "silent_at": stamp(event["t"] + 6)}
            expected += [{"k": event["k"], **moments}] * (gap > 6)
    assert results(TIMED.silent("6s", by="k"), events, seed) == expected


@SEEDS
def test_geofence(seed):
    events, expected, since, told = stream(seed, 200), [], {}, set()
    for event, earlier in tracks(e for e in on_time(events) if e.get("x", 200) <= 180):
        key, inside = identity(event["k"]), event["x"] == 1
        if inside and key not in since:
            since[key] = event["t"]
            expected += [{**event, "geofence": "enter"}] * bool(earlier)
        elif inside and event["t"] - since[key] >= 3 and key not in told:
            told.add(key)
            expected.append({**event, "geofence": "dwell", "inside_s": event["t"] - since[key]})
        elif not inside and key in since:
            told.discard(key)
            expected.append({**event, "geofence": "exit", "inside_s": event["t"] - since.pop(key)})
    fence = {"point": {"lon": "x", "lat": "y"}, "area": {"bbox": [0, 0, 2, 2]}}
    assert {each["geofence"] for each in expected} == {"enter", "exit", "dwell"}
    assert results(TIMED.geofence(by="k", dwell="3s", **fence), events, seed) == expected


@SEEDS
def test_join(seed):
    events, within = stream(seed, 200), [0, 5][seed % 2]
    pipeline = (
        TIMED.filter([rule("x", "le", 5)], name="l")
        .filter([rule("x", "ge", 5)], name="r", from_="input")
        .join("l", "r", by="k", within=f"{within}s", fields={"l": "l.n", "r": "r.n"})
    )
    kept = [event for event in on_time(events) if "k" in event and "x" in event]
    expected = [
        (left["n"], right["n"])
        for left in kept
        for right in kept
        if left["x"] <= 5 <= right["x"] and abs(left["t"] - right["t"]) <= within
        if identity(left["k"]) == identity(right["k"])
    ]
    assert sorted((each["l"], each["r"]) for each in results(pipeline, events, seed)) == sorted(
        expected
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_union_of_events_and_windows_is_in_the_order_of_time(seed):
    events = stream(seed)
    pipeline = (
        TIMED.reduce({"count": "count()"}, window="10s", name="counts")
        .filter([rule("x", "eq", 5)], from_="input", name="fives")
        .union("fives", "counts")
    )
    keyless = [{"t": event["t"]} for event in on_time(events)]
    timed = [(e["t"], e) for e in on_time(events) if e["x"] == 5] + [
        (some[0]["t"] // 10 * 10 + 9.9, head | {"count": len(some)})
        for head, some in windows(keyless, 10, 10)
    ]
    assert results(pipeline, events, seed) == [e for _, e in sorted(timed, key=lambda p: p[0])]


def test_without_time_steps_go_by_the_order_of_arrival():
    events = [{"k": n % 2, "v": n // 4} for n in range(9)]
    pipeline = Pipeline("p").changed("v", by="k").select(["k", "previous"])
    expected = [{"k": 0, "previous": 0}, {"k": 1, "previous": 0}, {"k": 0, "previous": 1}]
    assert run(pipeline, events, random.Random(1)).results == expected


def test_without_time_a_union_keeps_the_order_of_arrival():
    events = [{"n": n} for n in range(50)]
    pipeline = Pipeline("p").map({"n": "-n"}, name="minus").union("minus", "input")
    found = run(pipeline, events, random.Random(1)).results
    assert [each["n"] for each in found] == [sign * n for n in range(50) for sign in (-1, 1)]


def test_select_keeps_values_as_they_came():
    events = [{"a": {"b": v}, "c": 1} for v in (1, 1.0, 10**30, None, "x", [1, {}])] + [{"a": 1}]
    found = run(Pipeline("p").select({"b": "a.b"}), events).results
    assert repr(found) == repr([event["a"] for event in events[:-1]] + [{}])


@pytest.mark.parametrize(
    ("expression", "event", "expected"),
    [
        ("a * b + 1", {"a": 2**62, "b": 4}, 2**64 + 1),
        ("a - b", {"a": -(2**63), "b": 1}, -(2**63) - 1),
        ("-a // -1", {"a": -(2**63)}, -(2**63)),
        ("abs(a)", {"a": -(2**63)}, 2**63),
        ("a / 3", {"a": 2**53 + 1}, (2**53 + 1) / 3),
        ("a % 3 + a // 2", {"a": -7}, -2),
        ("a.b * 1.5", {"a": {"b": 2}}, 3.0),
        ("field('x y')", {"x y": [1]}, [1]),
        ("'late'", {}, "late"),
        ("round(a)", {"a": 2.5}, 2),
        ("round(a, 1)", {"a": 2.26}, 2.3),
        ("round(a, 1)", {"a": 0.15}, round(0.15, 1)),
        ("round(a, 13)", {"a": 98765.4321}, 98765.4321),
        ("µg + a . nº", {"µg": 1, "a": {"nº": 2, "no": 0}}, 3),
        ("round(a)", {"a": 2**60 + 1}, 2**60 + 1),
        ("sqrt(number(a))", {"a": "6.25"}, 2.5),
        ("lowercase(a)", {"a": "ÄB"}, "äb"),
        ("seconds(a) - 60", {"a": "1970-01-01T01:02:00+01:00"}, 60.0),
        *((text, {"a": 1e308, "s": "1", "t": True}, None) for text in ("a / 0", "a * a", "s + 1")),
        *((text, {"a": 10**308, "t": True}, None) for text in ("a * a", "t + 1", "sqrt(-a)", "z")),
    ],
)
def test_expressions(expression, event, expected):
    pipeline = Pipeline("p").map({"r": expression})
    for others in ([], [{"a": 0.5, "b": "x"}]):  # A neighbour makes the column a mixed one.
        found = run(pipeline, [{**event, "r": 0}, *others]).results[0]
        assert repr(found) == repr(event if expected is None else {**event, "r": expected})


def test_a_sum_past_the_range_of_float64_is_left_out():
    pipeline = Pipeline("p").reduce({"sum": "sum(v)", "mean": "mean(v)"}, by="v")
    events = [{"v": 1e308}, {"v": 10**308 + 1}] * 2
    assert run(pipeline, events).results == events[:2]


def test_what_was_passed_over_is_counted(caplog):
    pipeline = Pipeline("p").reduce({"total": "sum(v)", "n": "count(typo)"})
    assert list(pipeline.run([{"v": 1}, {"v": "2"}])) == [{"total": 1, "n": 0}]
    assert caplog.messages == [
        'no event had the field "typo"',
        "events that step 1 (reduce) passed over, as the value for total is no number: 1",
    ]


@pytest.mark.parametrize(
    ("pipeline", "place"),
    [
        (Pipeline("p").reduce({"m": "median(n)"}, by="n"), r"step 1 \(reduce\)"),
        (Pipeline("p").time("t", unit="s", lateness="1d").select(["n", "t"]), "time.lateness"),
        (
            TIMED.select(["n"], name="a").join("a", "input", within="1d", fields=["a.n"]),
            r"step 2 \(join\)",
        ),
    ],
)
def test_the_cap_on_memory_names_what_grew(pipeline, place):
    events = ({"n": n, "t": n // 1000} for n in range(100_000))
    with pytest.raises(PipelineError, match=f"{place}: .* cap of 1 MiB"):
        list(pipeline.run(events, memory_mib=1))


def test_closed_windows_and_silent_keys_take_no_memory():
    events = ({"n": n, "t": n // 1000} for n in range(40_000))
    pipeline = TIMED.silent("1s", by="n").reduce({"m": "median(n)"}, by="n", window="1s")
    assert sum(1 for _ in pipeline.run(events, memory_mib=1)) == 39_000
