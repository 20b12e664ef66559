"""Measures a quiet org's latency, first alone and then beside several kinds of costly org."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.isolation.apart import run_apart
from pubsub_loadgen.broker.isolation.cases import cases
from pubsub_loadgen.broker.isolation.outcome import LONGEST_MS, P99_FACTOR, P99_MS, Outcome
from pubsub_loadgen.broker.isolation.trial import Options
from pubsub_loadgen.broker.probe import EVENTS_PER_S, LATENCY_COLUMNS
from pubsub_loadgen.report.result import Cell, Result, Target, at_most, bars


class Size(NamedTuple):
    scale: float
    options: Options
    only: tuple[str, ...]
    again_with_partners_only: tuple[str, ...] = ()


# These cases come nearest to the targets, or miss them. `bench isolation` runs every case.
_HARDEST = (
    "huge_filters",
    "costly_gift",
    "many_views",
    "stream_churn",
    "many_shardings",
    "batch_flood",
    "request_flood",
    "mqtt_flood",
    "public_flood",
    "public_views",
    "largest_requests",
    "policy_rewrites",
    "policy_churn",
)

FULL = Size(1, Options(limit_s=60), _HARDEST, ("public_flood", "largest_requests"))
QUICK = Size(0.02, Options(alone_s=0.2, load_s=0.3), only=("many_views", "late_junk"))

_COLUMNS = [
    "beside",
    *LATENCY_COLUMNS,
    "setup max ms",
    "alone p50 / p99 / max",
    "proxy MiB",
    "proxy CPU s",
    "matcher MiB",
    "matcher CPU s",
    "targets",
    "other orgs",
    "the costly org",
]
_NOTE = (
    f"Each row has a new broker. The quiet org publishes {EVENTS_PER_S} small events a second to "
    "itself, and times each from when it was due to be sent. `setup max` is its longest wait while "
    "the costly org stored filters and policies; the first three figures are from the load that "
    f"followed. The targets: a p99 under {P99_MS} ms or {P99_FACTOR} times that alone, no wait "
    f"over {LONGEST_MS} ms, and no fault. A fault is anything that another org is refused or "
    "misses, or that befalls the costly org without a stated cause. Memory is the peak. "
    "The costly org's clients run at the lowest priority, as they stand for other machines."
)


async def measure(size: Size) -> Result:
    scenarios = cases(size.scale)
    chosen = [scenarios[name] for name in size.only]
    for name in size.again_with_partners_only:
        chosen.append(replace(scenarios[name].with_partners_only(), name=f"{name}, partners only"))
    return as_result([await asyncio.to_thread(run_apart, each, size.options) for each in chosen])


def as_result(outcomes: Sequence[Outcome]) -> Result:
    return report(
        "A quiet org's time from publishing to delivery",
        _COLUMNS,
        [_row(outcome) for outcome in outcomes],
        *(target for outcome in outcomes for target in _targets(outcome)),
        plot=bars("beside", LATENCY_COLUMNS, log=True),
        note=_NOTE,
    )


def _row(outcome: Outcome) -> list[Cell]:
    return [
        outcome.scenario.name,
        *(ms or None for ms in outcome.during_load),  # Zero if all its events were refused.
        outcome.during_setup.max_ms,
        " / ".join(f"{ms:.1f}" for ms in outcome.alone),
        *(round(figure, 1) for name in ("proxy", "matcher") for figure in outcome.usage[name]),
        "met" if outcome.harm <= 1 else "MISSED",
        outcome.describe_others(),
        outcome.describe_costly(),
    ]


def _targets(outcome: Outcome) -> list[Target]:
    name = outcome.scenario.name
    return [
        at_most(f"p99 beside {name}, ms", outcome.during_load.p99_ms, outcome.p99_allowed_ms),
        at_most(f"longest wait beside {name}, ms", outcome.longest_ms, LONGEST_MS),
        at_most(f"faults beside {name}", outcome.faults, 0),
    ]
