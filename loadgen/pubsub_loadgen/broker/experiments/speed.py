"""Experiments on throughput by the clock, each compared with a baseline."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from pubsub_loadgen.broker import bare_app, jetstream
from pubsub_loadgen.broker.driver import Load, Result, drive
from pubsub_loadgen.broker.errors import require
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.usage import GENERATOR
from pubsub_loadgen.broker.whole_path import whole_path
from pubsub_loadgen.report.result import Result as Report
from pubsub_loadgen.report.result import at_least, bars
from pubsub_loadgen.workloads import generate

_CPU_COLUMNS = ["server CPU %", "generator CPU %"]


class Scale(NamedTuple):
    subscriptions: int
    events: int
    seconds: float
    warm_up_s: float

    def load(self, batch: int, connections: int) -> Load:
        return Load(batch, connections, self.seconds, self.warm_up_s)


FULL = Scale(100_000, 20_000, seconds=5, warm_up_s=2)
QUICK = Scale(1000, 2000, seconds=0.6, warm_up_s=0.2)


async def batches(scale: Scale) -> Report:
    """Throughput with batched requests, against NATS JetStream."""
    require("nats")
    jetstream.find_server()
    load = scale.load(batch=500, connections=4)
    filters, events = generate("fleet", scale.subscriptions, scale.events)
    async with whole_path(filters, events) as path:
        ours = await path.measure(load)
    largest = replace(load, batch=1000)
    async with jetstream.route(largest.connections, atomic=True) as through_nats:
        theirs = await drive(through_nats, events, largest)
    results = {f"PubSub-SGX, {len(filters):,} subscriptions": ours, "JetStream": theirs}
    return report(
        f"Fleet events in batches of {load.batch}, flat out; JetStream filters nothing",
        ["system", "events/s", "deliveries/s", *_CPU_COLUMNS],
        [
            [name, round(result.events_per_s), round(result.deliveries_per_s), *_cpu(result)]
            for name, result in results.items()
        ],
        at_least("events/s, against JetStream", ours.events_per_s / theirs.events_per_s, 1),
        plot=bars("system", ["events/s"]),
        note=f"JetStream gets atomic batches of {largest.batch:,}, and syncs once for each. A "
        "generator near 100% means that nats-py sets the pace, and a faster client gets more.",
    )


async def single_events(scale: Scale) -> Report:
    """Throughput with one event a request, against a server that only parses the body."""
    load = scale.load(batch=1, connections=64)
    filters, events = generate("fleet", scale.subscriptions, scale.events)
    async with whole_path(filters, events) as path:
        ours = await path.measure(load)
    bare = await bare_app.measure(bare_app.Kind.HTTP, events, load)
    results = {
        f"PubSub-SGX, {len(filters):,} subscriptions": ours,
        "Parsing only": bare,
        "Parsing and syncing": await bare_app.measure(bare_app.Kind.HTTP_SYNCED, events, load),
    }
    return report(
        f"One fleet event a request over {load.connections} connections, flat out",
        ["system", "events/s", *_CPU_COLUMNS],
        [[name, round(result.events_per_s), *_cpu(result)] for name, result in results.items()],
        at_least("events/s, against parsing only", ours.events_per_s / bare.events_per_s, 0.6),
        plot=bars("system", ["events/s"]),
        note="The last two run on the proxy's own HTTP and TLS code, and deliver nothing.",
    )


def _cpu(result: Result) -> list[int]:
    """The CPU use of all server processes together, and that of the load generator."""
    servers = sum(each.cpu_percent for each in result.usage if each.process != GENERATOR)
    generator = sum(each.cpu_percent for each in result.usage if each.process == GENERATOR)
    return [round(servers), round(generator)]
