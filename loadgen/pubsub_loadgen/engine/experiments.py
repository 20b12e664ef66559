"""Experiments on how the matcher's speed changes with more subscriptions, policies and readers.

Speeds are judged as ratios between cases that were timed in the same run. Unless an experiment says
otherwise, it uses the `fleet` workload. A function's name is the experiment's name on the command
line.
"""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pubsub_loadgen import dataset, workloads
from pubsub_loadgen.engine import contracts
from pubsub_loadgen.engine.case import Case, Churn
from pubsub_loadgen.engine.measure import Measurement, Runtime, measure
from pubsub_loadgen.engine.timing import FULL, QUICK
from pubsub_loadgen.report.result import Cell, Result, at_least, at_most, bars
from pubsub_schemas.identity import Identity

# About the most that an org can have before it is moved from the shared index to its own.
_FEW_COPIES = 60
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
    for name in ("fleet", "geofence"):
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
        "filters that match everything": (count // 2, lambda _: []),
        "copies, too few to be moved": (
            _FEW_COPIES,
            lambda _: [_constraint("type", "eq", "position")],
        ),
    }
    cases = {"A partner alone": alone}
    for name, (size, make) in noisy_filters.items():
        ungranted = {Identity("ungranted", "app"): [dataset.compact(make(i)) for i in range(size)]}
        cases[f"Beside {size:,} {name}"] = replace(alone, readers={**alone.readers, **ungranted})
    result, slowdowns = _compare("Costly filters of an org with no grant", cases, runtime, quick)
    limits = [2 if size == _FEW_COPIES else 1.2 for size, _ in noisy_filters.values()]
    result["targets"] = [
        at_most(f"Time an event over that alone: {name.lower()}", slowdown, limit)
        for (name, slowdown), limit in zip(slowdowns.items(), limits, strict=True)
    ]
    return result


def permissions(runtime: Runtime, quick: bool) -> Result:
    """Speed on an org's own events, on events granted whole or in part, and with many policies."""
    count, fleet = _scaled(10_000, quick), _fleet(quick)
    readers = {_partner(0): fleet.filters}
    # Grant every field that a filter tests. A filter on a hidden field matches nothing, which would
    # make projection look cheap.
    tested = sorted(
        {constraint["key"] for text in fleet.filters for constraint in json.loads(text)}
    )
    whole: dict[str, Any] = {"group": _ALL_PARTNERS}
    one_truck, _ = workloads.sources("tracking", len(fleet.filters), seed=2)
    per_org = [{"group": f"org:{_partner(i).org}", "filter": one_truck()} for i in range(count)]
    granted, crowded = "A grant of whole events", f"Beside {count:,} policies, each for its own org"
    cases = {
        "Own events": Case.of_own_events(fleet),
        granted: Case(fleet.events, readers, [whole]),
        crowded: Case(fleet.events, readers, [whole, *per_org]),
        f"A grant of {len(tested)} fields": Case(
            fleet.events, readers, [{**whole, "fields": tested}]
        ),
    }
    result, slowdowns = _compare("The cost of permission filtering", cases, runtime, quick)
    slowdown = slowdowns[crowded] / slowdowns[granted]
    result["targets"] = [at_most(f"Time an event, {count:,} policies against one", slowdown, 1.2)]
    return result


def consignments(runtime: Runtime, quick: bool) -> Result:
    """One policy for many customers, each of whom sees only its own goods on a shared truck."""
    many, events = _scaled(10_000, quick), _scaled(20_000, quick)
    few = max(1, many // 10)
    rows: list[list[Cell]] = []
    targets = []
    for by_list, indexed in itertools.product([False, True], repeat=2):
        make = partial(contracts.loads, events=events, by_list=by_list, indexed=indexed)
        cases = [make(few, where=False), make(few, where=True), make(many, where=True)]
        sides = _measure_cases(cases, runtime, quick)
        plain, small, large = (1e6 / s.rates.best / max(1, s.matches_per_event) for s in sides)
        ref = "partner.shipments" if by_list else "subscriber.org"
        name = f"{ref}, {'an indexed filter' if indexed else 'no filter'}"
        rows.append([name, plain, small, large, min(side.checked_events for side in sides)])
        targets += [
            at_most(f"{name}: time with where, over plain fields", small / plain, 2),
            at_most(f"{name}: time with {many:,} customers, over {few:,}", large / small, 1.5),
        ]
    times = [f"Plain fields, {few:,} (µs)", f"where, {few:,} (µs)", f"where, {many:,} (µs)"]
    return {
        "title": f"Time for a delivery, on trucks with {contracts.CONSIGNMENTS} customers' goods",
        "columns": ["Case", *times, "Events checked"],
        "rows": rows,
        "targets": targets,
        "plot": bars("Case", times),
        "notes": ["The counts are of customers. Each has one subscription, which matches all."],
    }


def transformed_fields(runtime: Runtime, quick: bool) -> Result:
    """Whether filters on rounded and pseudonymous fields are indexed, as others are."""
    many, events = _scaled(100_000, quick), _scaled(20_000, quick)
    few, others = max(1, many // 100), ["type", "status"]
    kinds: dict[str, tuple[str, list[str], Callable[[dataset.Dataset], Case]]] = {
        "Rounded": (
            "geofence",
            ["lat", "lon"],
            partial(contracts.for_a_port, fields=contracts.ROUNDED),
        ),
        "Pseudonymous": (
            "tracking",
            [*others, "id"],
            partial(contracts.by_pseudonym, other_fields=others),
        ),
    }
    rows: list[list[Cell]] = []
    targets = []
    for name, (workload, plain_fields, make) in kinds.items():
        small, large = (dataset.generate(workload, size, events) for size in (few, many))
        cases = [make(small), make(large), contracts.for_a_port(large, plain_fields)]
        sides = _measure_cases(cases, runtime, quick)
        times_us = [1e6 / side.rates.best for side in sides]
        rows.append([name, *times_us, sides[1].matches_per_event, sides[1].checked_events])
        ratio = times_us[1] / times_us[0]
        targets.append(at_most(f"{name}: time an event, {many:,} over {few:,} filters", ratio, 3))
    times = [f"{few:,} (µs)", f"{many:,} (µs)", f"{many:,} on plain fields (µs)"]
    return {
        "title": "Time for an event, by the number of subscriptions to transformed fields",
        "columns": ["Fields", *times, "Matches an event", "Events checked"],
        "rows": rows,
        "targets": targets,
        "plot": bars("Fields", times),
    }


def interpreters(runtime: Runtime, quick: bool) -> Result:
    """The matcher's interpreter, normally PyPy, against the one that runs this benchmark."""
    rows: list[list[Cell]] = []
    for size in (100, 1000) if quick else (1000, 100_000):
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
        permissions,
        neighbours,
        consignments,
        transformed_fields,
        interpreters,
    )
}


def _constraint(key: str, op: str, val: object) -> dict[str, Any]:
    return {"key": key, "op": op, "val": val}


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
