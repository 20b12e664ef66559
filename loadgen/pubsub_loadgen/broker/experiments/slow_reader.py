"""Measures what a stalled subscriber costs the proxy in memory, and other orgs in latency.

A subscriber to every event stops reading, and later catches up. Publishing continues throughout.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from websockets.asyncio.client import ClientConnection

from pubsub_loadgen.broker.connection import HttpConnection, connections
from pubsub_loadgen.broker.deployment import (
    Deployment,
    client_tls,
    deployed,
    next_events,
    subscribe,
)
from pubsub_loadgen.broker.driver import sleep_until
from pubsub_loadgen.broker.errors import RunFailed, WrongDelivery
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.probe import LATENCY_COLUMNS, Latencies, Probe, running_probe
from pubsub_loadgen.broker.request_source import SEQ, SEQ_STRIDE, RequestSource
from pubsub_loadgen.report.result import Result, at_most
from pubsub_loadgen.workloads import Event, generate
from pubsub_schemas.identity import Identity

_READER = Identity("shipper", "archive", roles=frozenset({"subscribe"}))
_BATCH = 500
_POOL = 5000
_POLL_S = 0.05
_PHASE_TIMEOUT_S = 120


class Size(NamedTuple):
    missed: int  # Events published while the reader is stopped.
    events_per_s: int


FULL = Size(1_000_000, 30_000)
QUICK = Size(10_000, 10_000)


class _Phase(NamedTuple):
    seconds: float
    behind: int  # How many events the reader was behind when the phase ended.
    peak_mib: float
    latencies: Latencies


class SequenceChecker:
    """Checks that a stream gets a `RequestSource`'s events unchanged, exactly once and in order."""

    def __init__(self, pool: Sequence[Event], batch: int) -> None:
        self._pool, self._batch = pool, batch
        self.count = 0

    def check(self, deliveries: list[dict[str, Any]]) -> None:
        for number, delivery in enumerate(deliveries, self.count):
            request, index = divmod(number, self._batch)
            wanted = {
                SEQ: (request + 1) * SEQ_STRIDE + index,
                **self._pool[number % len(self._pool)],
            }
            if delivery["data"] != wanted:
                raise WrongDelivery(f"event {number} was lost, changed or overtaken")
        self.count += len(deliveries)


class _Run:
    def __init__(self, broker: Deployment, probe: Probe) -> None:
        self._broker, self._probe = broker, probe
        _, pool = generate("fleet", 1000, _POOL)
        self._source = RequestSource(pool, _BATCH)
        self.read = SequenceChecker(pool, _BATCH)
        self.published = 0

    async def publish(self, connection: HttpConnection, events_per_s: int) -> None:
        start_s = perf_counter()
        for request in itertools.count(1):
            await sleep_until(start_s + self.published / events_per_s)
            await connection.publish(self._source.body(request))
            self.published += _BATCH

    async def receive(self, stream: ClientConnection) -> None:
        while True:
            self.read.check(await next_events(stream))

    async def phase(self, is_over: Callable[[], bool]) -> _Phase:
        """Samples the proxy's memory until `is_over()`, then collects the probe's latencies."""
        start_s, peak_mib = perf_counter(), 0.0
        while not peak_mib or not is_over():
            if perf_counter() > start_s + _PHASE_TIMEOUT_S:
                problem = f"the reader had {self.read.count:,} of {self.published:,} events"
                raise RunFailed(problem, "the rest were lost, or this machine is too slow")
            await asyncio.sleep(_POLL_S)
            peak_mib = max(peak_mib, self._broker.meter.read().resident_mib("proxy"))
        seconds, behind = perf_counter() - start_s, max(0, self.published - self.read.count)
        return _Phase(seconds, behind, peak_mib, await self._probe.collect())


async def measure(size: Size) -> Result:
    with deployed() as broker:
        tls = client_tls(broker.folder, _READER)
        await broker.put_policy("all", {"group": "org:shipper"})
        await subscribe(broker.port, tls, [[]])
        async with (
            running_probe(broker) as probe,
            await broker.open_stream(tls) as stream,
            connections(1, broker.port, broker.publisher_tls) as [connection],
            asyncio.TaskGroup() as tasks,
        ):
            run, quarter = _Run(broker, probe), size.missed // 4
            publishing = tasks.create_task(run.publish(connection, size.events_per_s))
            reading = tasks.create_task(run.receive(stream))
            await run.phase(lambda: run.read.count >= quarter // 2)  # The JIT warms up.
            usual = await run.phase(lambda: run.read.count >= quarter // 2 + quarter)
            reading.cancel()
            early = await run.phase(lambda: run.published - run.read.count >= quarter)
            late = await run.phase(lambda: run.published - run.read.count >= size.missed)
            reading = tasks.create_task(run.receive(stream))
            catching_up = await run.phase(lambda: run.published - run.read.count <= 4 * _BATCH)
            publishing.cancel()
            await run.phase(lambda: run.read.count >= run.published)
            reading.cancel()
    phases = {
        "keeps up": usual,
        "stopped": early,
        "still stopped": late,
        "catches up": catching_up,
    }
    stopped_p99_ms = max(early.latencies.p99_ms, late.latencies.p99_ms)
    usual_p99_ms = usual.latencies.p99_ms
    return report(
        f"A reader stops for {size.missed:,} fleet events, published at {size.events_per_s:,}/s",
        ["reader", "s", "events behind at the end", "proxy's peak MiB", *LATENCY_COLUMNS],
        [
            [name, round(phase.seconds, 2), phase.behind, round(phase.peak_mib), *phase.latencies]
            for name, phase in phases.items()
        ],
        at_most("memory, against a quarter as far behind", late.peak_mib / early.peak_mib, 1.1),
        at_most("memory while catching up, likewise", catching_up.peak_mib / early.peak_mib, 1.25),
        at_most("other's p99 while stopped, against keeping up", stopped_p99_ms / usual_p99_ms, 2),
        at_most(
            "other's p99 while catching up, against keeping up",
            catching_up.latencies.p99_ms / usual_p99_ms,
            3,
        ),
        note=f"The reader got all {run.read.count:,} events, unchanged and in order. Latencies are "
        "another org's, from publishing to delivery. Publishing goes on throughout.",
    )
