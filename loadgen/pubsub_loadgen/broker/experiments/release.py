"""Compares the whole path's throughput with that of another release, in the same run."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from pubsub_loadgen.broker import driver
from pubsub_loadgen.broker.driver import Load
from pubsub_loadgen.broker.errors import run
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.whole_path import whole_path
from pubsub_loadgen.report.result import Cell, Result, at_least, bars
from pubsub_loadgen.workloads import generate

_PROCESSES = "proxy", "matcher-0"


class Size(NamedTuple):
    subscriptions: int
    events: int
    rounds: int  # One more comes first, as a warm-up.
    load: Load


FULL = Size(100_000, 20_000, rounds=3, load=Load(500, 4, seconds=3, warm_up_s=0.5))
QUICK = Size(200, 500, rounds=1, load=Load(500, 4, seconds=0.2, warm_up_s=0))


def against(python: str, quick: bool) -> Result:
    """`python` is that of the installation which holds the other release."""
    return run(_compare(python, QUICK if quick else FULL))


async def _compare(python: str, size: Size) -> Result:
    filters, events = generate("fleet", size.subscriptions, size.events)
    async with (
        whole_path(filters, events) as this,
        whole_path(filters, events, python=python) as other,
    ):
        rounds = [
            [await path.measure(size.load) for path in (this, other)]
            for _ in range(1 + size.rounds)
        ]
    ours, theirs = zip(*rounds[1:], strict=True)
    rows: list[list[Cell]] = [
        ["this one", *_cells(ours), this.broker.interpreter],
        ["the baseline", *_cells(theirs), other.broker.interpreter],
    ]
    return report(
        f"Beside another release: fleet, {size.subscriptions:,} subscriptions, "
        f"batches of {size.load.batch}, flat out",
        ["release", "events/s", "proxy CPU µs an event", "matcher CPU µs an event", "matcher on"],
        rows,
        at_least("events/s, against the baseline release", _rate(ours) / _rate(theirs), 2),
        plot=bars("release", ["events/s"]),
        note=f"Each has one proxy and one matcher. Medians of {size.rounds} rounds of "
        f"{size.load.seconds} s, taken in turns.",
    )


def _cells(rounds: tuple[driver.Result, ...]) -> list[Cell]:
    cpu_us = (statistics.median(_cpu_us(each, name) for each in rounds) for name in _PROCESSES)
    return [round(_rate(rounds)), *cpu_us]


def _rate(rounds: tuple[driver.Result, ...]) -> float:
    return statistics.median(each.events_per_s for each in rounds)


def _cpu_us(result: driver.Result, process: str) -> float:
    [percent] = (each.cpu_percent for each in result.usage if each.process == process)
    return 1e6 * percent / 100 / result.events_per_s
