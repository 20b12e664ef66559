"""Experiments on throughput, latency and fan-out, each compared with a baseline."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from pubsub_loadgen.broker import bare_app, jetstream
from pubsub_loadgen.broker.driver import Latency, Load, Result
from pubsub_loadgen.broker.errors import RunFailed, require
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.fan_out import GROUPS, fan_out
from pubsub_loadgen.broker.usage import GENERATOR
from pubsub_loadgen.broker.whole_path import whole_path
from pubsub_loadgen.report.result import Cell, at_least, at_most, bars
from pubsub_loadgen.report.result import Result as Report
from pubsub_loadgen.workloads import generate

_CPU_COLUMNS = ["server CPU %", "generator CPU %"]
_LATENCY_COLUMNS = ["p50 ms", "p99 ms", "p99.9 ms"]


class Scale(NamedTuple):
    subscriptions: int
    few_subscriptions: int
    events: int
    streams: int
    fanned_events: int
    seconds: float
    warm_up_s: float

    def load(self, batch: int, connections: int) -> Load:
        return Load(batch, connections, self.seconds, self.warm_up_s)


FULL = Scale(100_000, 1000, 20_000, 5000, 6, seconds=5, warm_up_s=2)
QUICK = Scale(1000, 100, 2000, 100, 30, seconds=0.6, warm_up_s=0.2)


async def batches(scale: Scale) -> Report:
    """Throughput with batched requests, against NATS JetStream."""
    require("nats")
    jetstream.find_server()
    load = scale.load(batch=500, connections=4)
    results = {}
    for size in (scale.few_subscriptions, scale.subscriptions):
        filters, events = generate("fleet", size, scale.events)
        async with whole_path(filters, events) as path:
            results[f"PubSub-SGX, {size:,} subscriptions"] = await path.measure(load)
    # Pipelined JetStream syncs every message. Its batches are kept small, because on a slow disk
    # one of the usual size would take too long to be acknowledged.
    pipelined = replace(load, batch=25, connections=16)
    results["JetStream, pipelined"] = await jetstream.measure(events, pipelined, atomic=False)
    largest = replace(load, batch=1000)
    results["JetStream, atomic batches"] = await jetstream.measure(events, largest, atomic=True)
    few, many, plain, atomic = (result.events_per_s for result in results.values())
    return report(
        f"Fleet events in batches of {load.batch}, flat out; JetStream filters nothing",
        ["system", "events/s", "deliveries/s", *_CPU_COLUMNS],
        [
            [name, round(result.events_per_s), round(result.deliveries_per_s), *_cpu(result)]
            for name, result in results.items()
        ],
        at_least("events/s, against pipelined JetStream", many / plain, 1),
        at_least("events/s, against JetStream's atomic batches", many / atomic, 1),
        at_least(f"events/s, against {scale.few_subscriptions:,} subscriptions", many / few, 0.334),
        plot=bars("system", ["events/s"]),
        note="Pipelined JetStream syncs once a message, so the disk sets its pace. With atomic "
        "batches, a generator near 100% means that nats-py does, and a faster client gets more.",
    )


async def single_events(scale: Scale) -> Report:
    """Throughput with one event a request, against a server that only parses the body."""
    load = scale.load(batch=1, connections=64)
    filters, events = generate("fleet", scale.subscriptions, scale.events)
    async with whole_path(filters, events) as path:
        ours = await path.measure(load)
    bare = await bare_app.measure(events, load)
    results = {f"PubSub-SGX, {len(filters):,} subscriptions": ours, "Parsing only": bare}
    return report(
        f"One fleet event a request over {load.connections} connections, flat out",
        ["system", "events/s", *_CPU_COLUMNS],
        [[name, round(result.events_per_s), *_cpu(result)] for name, result in results.items()],
        at_least("events/s, against parsing only", ours.events_per_s / bare.events_per_s, 0.5),
        plot=bars("system", ["events/s"]),
    )


async def latency(scale: Scale) -> Report:
    """Latency at half of the highest rate that the broker sustains."""
    rows: list[list[Cell]] = []
    targets = []
    async with whole_path(*generate("fleet", scale.subscriptions, scale.events)) as path:
        for load in (scale.load(batch=100, connections=16), scale.load(batch=1, connections=64)):
            saturation = (await path.measure(load)).events_per_s
            half = await path.measure(replace(load, rate=saturation / 2))
            found = _latency_of(half)
            rates = round(saturation), round(half.events_per_s)
            lag_ms = round(found.send_lag_p50_ms, 2)
            rows.append([load.batch, *rates, *_percentiles(found), lag_ms])
            spread = found.p99_ms / found.p50_ms
            targets.append(at_most(f"p99 against p50, batches of {load.batch}", spread, 10))
    return report(
        f"Latency at half of saturation: fleet, {scale.subscriptions:,} subscriptions",
        ["batch", "events/s flat out", "events/s", *_LATENCY_COLUMNS, "p50 wait to send ms"],
        rows,
        *targets,
    )


async def many_streams(scale: Scale) -> Report:
    """The cost of delivering one event to many streams, with and without field projection."""
    cases = {"whole event": 0, "1 view": 1, f"{GROUPS} views": GROUPS}
    async with fan_out(scale.streams) as streams:
        costs = [await streams.measure(views, scale.fanned_events) for views in cases.values()]
    whole, _, several = (cost.proxy_cpu_ms + cost.matcher_cpu_ms for cost in costs)
    return report(
        f"One event to {scale.streams:,} open streams",
        ["shown", "ms to the last stream", "proxy CPU ms", "matcher CPU ms"],
        [[name, *(round(ms, 1) for ms in cost)] for name, cost in zip(cases, costs, strict=True)],
        # A whole event is forwarded as it was received. This target fails if the broker projects
        # the event once for each stream, and not once for each view.
        at_most(f"CPU with {GROUPS} views, against the whole event", several / whole, 1.5),
        at_most("KiB an idle stream", streams.idle_stream_kib, 100),
    )


def _latency_of(result: Result) -> Latency:
    if result.latency is None:
        raise RunFailed("no event that matches was due in the time", "run at full size")
    return result.latency


def _percentiles(latency: Latency) -> list[float]:
    return [round(ms, 2) for ms in (latency.p50_ms, latency.p99_ms, latency.p99_9_ms)]


def _cpu(result: Result) -> list[int]:
    """The CPU use of all server processes together, and that of the load generator."""
    servers = sum(each.cpu_percent for each in result.usage if each.process != GENERATOR)
    generator = sum(each.cpu_percent for each in result.usage if each.process == GENERATOR)
    return [round(servers), round(generator)]
