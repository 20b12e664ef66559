"""Compares the time from publishing to delivery, at a light load, with a JetStream consumer's."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from pubsub_loadgen.broker import driver, jetstream
from pubsub_loadgen.broker.driver import Latency, Load, drive
from pubsub_loadgen.broker.errors import RunFailed, require
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.whole_path import whole_path
from pubsub_loadgen.report.result import Cell, Result, at_most, bars
from pubsub_loadgen.workloads import generate

_EVENTS_PER_S = 100
_CONNECTIONS = 8  # So that one slow answer does not put off the next request.


class Size(NamedTuple):
    subscriptions: int
    events: int
    rounds: int
    seconds: float
    warm_up_s: float


FULL = Size(10_000, 20_000, rounds=5, seconds=4, warm_up_s=0.5)
QUICK = Size(200, 200, rounds=1, seconds=0.3, warm_up_s=0)


class _Summary(NamedTuple):
    p50_ms: float
    p99_ms: float
    samples: int


async def measure(size: Size) -> Result:
    require("nats")
    jetstream.find_server()
    filters, events = generate("fleet", size.subscriptions, size.events)
    load = Load(1, _CONNECTIONS, size.seconds, size.warm_up_s, _EVENTS_PER_S, timed_from_send=True)
    async with (
        whole_path(filters, events) as path,
        jetstream.route(_CONNECTIONS, atomic=False) as through_nats,
    ):
        rounds = [
            (_latency(await path.measure(load)), _latency(await drive(through_nats, events, load)))
            for _ in range(size.rounds)
        ]
    ours, theirs = map(_summarise, zip(*rounds, strict=True))
    rows: list[list[Cell]] = [
        [f"PubSub-SGX, {size.subscriptions:,} subscriptions", *ours],
        ["JetStream, no filter", *theirs],
    ]
    return report(
        f"From publishing to delivery: {_EVENTS_PER_S} fleet events a second, one a request",
        ["system", "p50 ms", "p99 ms", "deliveries"],
        rows,
        at_most("p50, against JetStream's", ours.p50_ms / theirs.p50_ms, 1.5),
        at_most("p99, against JetStream's", ours.p99_ms / theirs.p99_ms, 1.5),
        plot=bars("system", ["p50 ms", "p99 ms"]),
        note="Both use TLS, and sync every write to the same disk. A delivery is timed from the "
        f"sending of its request. Medians of {size.rounds} rounds of {size.seconds} s, in turns.",
    )


def _latency(result: driver.Result) -> Latency:
    if result.latency is None:
        raise RunFailed("no event that matches was due in the time", "run at full size")
    return result.latency


def _summarise(rounds: tuple[Latency, ...]) -> _Summary:
    return _Summary(
        statistics.median(each.p50_ms for each in rounds),
        statistics.median(each.p99_ms for each in rounds),
        sum(each.samples for each in rounds),
    )
