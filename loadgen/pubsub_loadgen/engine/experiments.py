"""Experiments on how the matcher's speed changes with more subscriptions, policies and readers.

Speeds are judged as ratios between cases that were timed in the same run. Unless an experiment says
otherwise, it uses the `fleet` workload. A function's name is the experiment's name on the command
line.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any

from pubsub_loadgen import dataset, workloads
from pubsub_loadgen.engine.case import PUBLISHER, Case, Churn
from pubsub_loadgen.engine.measure import Measurement, Runtime, measure
from pubsub_loadgen.engine.timing import FULL, QUICK
from pubsub_loadgen.report.result import Cell, Result, at_least, at_most, bars
from pubsub_schemas.identity import Identity

_MATCH_ALL = b"[]"
_PARTNER_GROUP = "partners"
_ALL_PARTNERS = f"*/{_PARTNER_GROUP}"
_RATIO_COLUMNS = ["Case", "Events/s", "Speed ratio", "Matches an event", "Events checked"]


def growth(runtime: Runtime, quick: bool) -> Result:
    """Time and memory at 100,000 subscriptions and at a million."""
    few, many = _scaled(100_000, quick), _scaled(1_000_000, quick)
    # Enough events that the parts of the index which they touch do not stay in the CPU's cache.
    events = _scaled(50_000, quick)
    rows: list[list[Cell]] = []
    targets = []
    for name in ("tracking", "fleet", "geofence"):
        cases = [Case.of_own_events(dataset.generate(name, size, events)) for size in (few, many)]
        small, large = _measure_cases(cases, runtime, quick)
        ratio, size = small.rates.best / large.rates.best, large.bytes_per_subscription
        times_us = [1e6 / each.rates.best for each in (small, large)]
        checked = f"{small.checked_events:,} and {large.checked_events:,}"
        rows.append([name, *times_us, ratio, size, large.build_s, checked])
        targets += [
            at_most(f"{name}: time an event, {many:,} over {few:,} subscriptions", ratio, 3),
            at_most(f"{name}: bytes a subscription, at {many:,}", size, 1024),
        ]
    times = [f"µs an event at {size:,}" for size in (few, many)]
    rest = ["Time ratio", "Bytes a subscription", "Build (s)", "Events checked"]
    return {
        "title": f"From {few:,} to {many:,} subscriptions",
        "columns": ["Workload", *times, *rest],
        "rows": rows,
        "targets": targets,
        "plot": bars("Workload", times),
    }


def churn(runtime: Runtime, quick: bool) -> Result:
    """Speed while subscriptions are being added and removed."""
    fleet = _fleet(quick)
    draw_filter, _ = workloads.sources("fleet", len(fleet.filters), seed=2)
    spares = [dataset.compact(draw_filter()) for _ in range(_scaled(10_000, quick))]
    unchanging = Case.of_own_events(fleet)
    sides = _measure_cases(
        [unchanging, replace(unchanging, churn=Churn(1000, spares))], runtime, quick
    )
    # Use the mean, because the best pass would be one in which the index happened not to be
    # rebuilt.
    rates = [side.rates.mean for side in sides]
    names = ["No changes", "1,000 adds and 1,000 removes a second"]
    return {
        **_ratios(f"Changes among {unchanging.subscriptions:,} subscriptions", names, sides, rates),
        "targets": [at_least("Speed kept under changes", rates[1] / rates[0], 0.7)],
        "notes": [f"Rates are means over the passes. {sides[1].swaps:,} filters were replaced."],
    }


def policies(runtime: Runtime, quick: bool) -> Result:
    """Speed with 10,000 policies, against that with 4."""
    count, fleet = _scaled(10_000, quick), _fleet(quick)
    four = [
        {"group": _ALL_PARTNERS, "filter": [{"key": "status", "op": "eq", "val": status}]}
        for status in ("moving", "idle", "loading", "customs")
    ]
    one_truck, _ = workloads.sources("tracking", len(fleet.filters), seed=2)
    filters = [one_truck() for _ in range(count - len(four))]
    per_org = [{"group": f"org:{_partner(i).org}", "filter": f} for i, f in enumerate(filters)]
    one_group = [{"group": _ALL_PARTNERS, "filter": each} for each in filters]
    readers = {_partner(i): fleet.filters[i::10] for i in range(10)}
    cases = {
        "4 policies": Case(fleet.events, readers, four),
        f"{count:,}, each for its own org": Case(fleet.events, readers, four + per_org),
        f"{count:,}, all for one group": Case(fleet.events, readers, four + one_group),
    }
    result, slowdowns = _compare("Many policies", cases, runtime, quick)
    result["targets"] = [
        at_most(f"Time an event over that with 4 policies: {name}", slowdown, 1.2)
        for name, slowdown in slowdowns.items()
    ]
    return result


def strangers(runtime: Runtime, quick: bool) -> Result:
    """What match-all subscriptions cost when their org has been granted no events."""
    count, fleet = _scaled(50_000, quick), _fleet(quick)
    alone = Case(fleet.events, {_partner(0): fleet.filters}, [{"group": _ALL_PARTNERS}])
    ungranted = {
        Identity("ungranted", f"user-{i}"): [_MATCH_ALL] * 100 for i in range(count // 100)
    }
    cases = {
        "A partner alone": alone,
        f"Beside {count:,} with no grant": replace(alone, readers={**alone.readers, **ungranted}),
    }
    result, slowdowns = _compare("Match-all subscriptions with no grant", cases, runtime, quick)
    result["targets"] = [
        at_most(f"Time an event over that alone: {name.lower()}", slowdown, 1.1)
        for name, slowdown in slowdowns.items()
    ]
    return result


def neighbours(runtime: Runtime, quick: bool) -> Result:
    """What expensive filters cost when their org has been granted no events.

    Each case overloads the shared index in a different way. Only orgs with no grant are measured,
    because work on granted events delays only the subscriber itself.
    """
    count, fleet = _scaled(100_000, quick), _fleet(quick)
    filters = fleet.filters[: count // 10]
    alone = Case(fleet.events, {_partner(0): filters}, [{"group": _ALL_PARTNERS}])
    noisy_filters: dict[str, tuple[int, Callable[[int], list[dict[str, Any]]]]] = {
        "copies that every event hits": (count, lambda _: [_constraint("type", "eq", "position")]),
        "thresholds that every event passes": (count, lambda i: [_constraint("speed", "ge", -i)]),
        "paths, each converted": (
            count,
            lambda i: [{**_constraint(f"p{i}", "eq", 1), "as": "number"}],
        ),
        "boxes of every size": (count, lambda i: _box(16.0 ** (i % 250), 16.0 ** (i // 400))),
        # About the most that an org can have before it is moved from the shared index to its own.
        "copies, too few to be moved": (60, lambda _: [_constraint("type", "eq", "position")]),
    }
    cases = {"A partner alone": alone}
    for name, (size, make) in noisy_filters.items():
        ungranted = {Identity("ungranted", "app"): [dataset.compact(make(i)) for i in range(size)]}
        cases[f"Beside {size:,} {name}"] = replace(alone, readers={**alone.readers, **ungranted})
    result, slowdowns = _compare("Costly filters of an org with no grant", cases, runtime, quick)
    limits = [1.2 if size == count else 2 for size, _ in noisy_filters.values()]
    result["targets"] = [
        at_most(f"Time an event over that alone: {name.lower()}", slowdown, limit)
        for (name, slowdown), limit in zip(slowdowns.items(), limits, strict=True)
    ]
    return result


def customers(runtime: Runtime, quick: bool) -> Result:
    """Many customers under one policy that refers to the subscriber's org.

    Both cases make the same deliveries: each event goes, projected, to the one customer that it
    names.
    """
    everyone, random = [_partner(i) for i in range(300)], Random(1)
    events = [
        dataset.compact({**json.loads(event), "customer": random.choice(everyone).org})
        for event in _fleet(quick).events
    ]
    policy = {
        "group": _ALL_PARTNERS,
        "filter": [{"key": "customer", "op": "eq", "ref": "subscriber.org"}],
        "fields": ["customer", "id", "lat", "lon"],
    }
    by_name = {
        who: [dataset.compact([{"key": "customer", "op": "eq", "val": who.org}])]
        for who in everyone
    }
    cases = {
        "Each filters on its own name": Case(events, by_name, [policy]),
        "Each matches all": Case(events, {who: [_MATCH_ALL] for who in everyone}, [policy]),
    }
    return _compare("300 customers under one policy with a ref", cases, runtime, quick)[0]


def permissions(runtime: Runtime, quick: bool) -> Result:
    """Speed on an org's own events, on granted events, and on events granted in part."""
    fleet = _fleet(quick)
    readers = {_partner(0): fleet.filters}
    # Grant every field that a filter tests. A filter on a hidden field matches nothing, which would
    # make projection look cheap.
    tested = sorted(
        {constraint["key"] for text in fleet.filters for constraint in json.loads(text)}
    )
    whole: dict[str, Any] = {"group": _ALL_PARTNERS}
    cases = {
        "Own events": Case.of_own_events(fleet),
        "A grant of whole events": Case(fleet.events, readers, [whole]),
        f"A grant of {len(tested)} fields": Case(
            fleet.events, readers, [{**whole, "fields": tested}]
        ),
    }
    return _compare("The cost of permission filtering", cases, runtime, quick)[0]


def shapes(runtime: Runtime, quick: bool) -> Result:
    """Speed with the same rectangles written as ranges, as boxes and as polygons."""
    ranges = dataset.generate("geofence", _scaled(100_000, quick), _scaled(20_000, quick))
    boxes, polygons = [], []
    for text in ranges.filters:
        bounds = {
            (constraint["key"], constraint["op"]): constraint["val"]
            for constraint in json.loads(text)
        }
        w, s, e, n = (bounds[key, op] for op in ("ge", "le") for key in ("lon", "lat"))
        ring = [[w, s], [e, s], [e, n], [w, n], [w, s]]
        boxes.append(_within({"bbox": [w, s, e, n]}))
        polygons.append(_within({"type": "Polygon", "coordinates": [ring]}))
    forms = {"Four ranges": ranges.filters, "within a box": boxes, "within a polygon": polygons}
    cases = {name: Case(ranges.events, {PUBLISHER: filters}) for name, filters in forms.items()}
    return _compare(f"{len(boxes):,} geofences", cases, runtime, quick)[0]


def interpreters(runtime: Runtime, quick: bool) -> Result:
    """The matcher's interpreter, normally PyPy, against the one that runs this benchmark."""
    rows: list[list[Cell]] = []
    for size in (100, 1000) if quick else (100, 1000, 10_000, 100_000):
        case = Case.of_own_events(dataset.generate("fleet", size, _scaled(20_000, quick)))
        runtimes = [runtime, runtime._replace(interpreter=sys.executable)]
        sides = measure([(case, each) for each in runtimes], QUICK if quick else FULL)
        ours, theirs = (side.rates.best for side in sides)
        rows.append([size, round(ours), round(theirs), ours / theirs])
    rates = [f"{sides[0].interpreter} (events/s)", f"{sides[1].interpreter} (events/s)"]
    return {
        "title": f"{sides[0].interpreter} against {sides[1].interpreter}",
        "columns": ["Subscriptions", *rates, "Speed ratio"],
        "rows": rows,
        "targets": [],
        "plot": {"x": "Subscriptions", "y": rates, "log_x": True, "log_y": False},
    }


EXPERIMENTS: dict[str, Callable[[Runtime, bool], Result]] = {
    each.__name__: each
    for each in (
        growth,
        churn,
        policies,
        strangers,
        neighbours,
        customers,
        permissions,
        shapes,
        interpreters,
    )
}


def _within(shape: dict[str, Any]) -> bytes:
    return dataset.compact([{"key": {"lat": "lat", "lon": "lon"}, "op": "within", "val": shape}])


def _constraint(key: str, op: str, val: object) -> dict[str, Any]:
    return {"key": key, "op": op, "val": val}


def _box(lon_max: float, lat_max: float) -> list[dict[str, Any]]:
    reaches = {"lon": lon_max, "lat": lat_max}
    return [
        _constraint(key, op, sign * reach)
        for key, reach in reaches.items()
        for op, sign in (("ge", -1), ("le", 1))
    ]


def _scaled(size: int, quick: bool) -> int:
    return size // 50 if quick else size


def _fleet(quick: bool) -> dataset.Dataset:
    return dataset.generate("fleet", _scaled(100_000, quick), _scaled(20_000, quick))


def _partner(number: int) -> Identity:
    return Identity(f"partner-{number}", "dispatch", frozenset([_PARTNER_GROUP]))


def _measure_cases(cases: list[Case], runtime: Runtime, quick: bool) -> list[Measurement]:
    return measure([(case, runtime) for case in cases], QUICK if quick else FULL)


def _compare(
    title: str, cases: dict[str, Case], runtime: Runtime, quick: bool
) -> tuple[Result, dict[str, float]]:
    """Times the cases. Returns the result, and each later case's slowdown relative to the first."""
    names, sides = list(cases), _measure_cases(list(cases.values()), runtime, quick)
    rates = [side.rates.best for side in sides]
    slowdowns = {name: rates[0] / rate for name, rate in zip(names[1:], rates[1:], strict=True)}
    return _ratios(title, names, sides, rates), slowdowns


def _ratios(title: str, names: list[str], sides: list[Measurement], rates: list[float]) -> Result:
    return {
        "title": title,
        "columns": _RATIO_COLUMNS,
        "rows": [
            [name, round(rate), rate / rates[0], side.matches_per_event, side.checked_events]
            for name, side, rate in zip(names, sides, rates, strict=True)
        ],
        "targets": [],
        "plot": bars("Case", ["Events/s"]),
    }
