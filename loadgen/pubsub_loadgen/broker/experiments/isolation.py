"""Measures a quiet org's latency, first alone and then beside each kind of noisy neighbour."""

from __future__ import annotations

import asyncio
from typing import NamedTuple

from pubsub_loadgen.broker.driver import Load
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.noisy_neighbour import NoisyNeighbour
from pubsub_loadgen.broker.probe import LATENCY_COLUMNS, Latencies, Probe, running_probe
from pubsub_loadgen.broker.request_source import BATCH_MAX
from pubsub_loadgen.broker.whole_path import WholePath, whole_path
from pubsub_loadgen.report.result import Result, at_most, bars
from pubsub_loadgen.workloads import generate
from pubsub_proxy.app.settings import Settings


class Size(NamedTuple):
    filters_over: int  # Enough `contains` filters to exceed `max_match_ms` on one event.
    filters_under: int  # Enough to come close to that limit without exceeding it.
    over_s: float  # Long enough for a stream over the limit to be closed and to reconnect.
    seconds: float
    batch: int
    connections: int
    pool: int


FULL = Size(100_000, 300, over_s=30, seconds=8, batch=BATCH_MAX, connections=256, pool=20_000)
QUICK = Size(2000, 20, over_s=1, seconds=0.3, batch=200, connections=16, pool=200)

_BATCH_CONNECTIONS = 16


class _Outcome(NamedTuple):
    latencies: Latencies
    got: str | None = None  # What the noisy neighbour achieved meanwhile, as text.


async def measure(size: Size) -> Result:
    batches = Load(size.batch, _BATCH_CONNECTIONS, size.seconds, warm_up_s=0)
    singles = Load(1, size.connections, size.seconds, warm_up_s=0)
    async with (
        whole_path(*generate("fleet", 1000, size.pool)) as path,
        running_probe(path.broker) as probe,
    ):
        # Warm up the matcher's JIT.
        await path.measure(Load(size.batch, 1, size.seconds / 4, warm_up_s=0))
        await probe.collect()
        await asyncio.sleep(size.seconds)
        alone = _Outcome(await probe.collect())
        beside = {
            f"batches of {size.batch:,}": await _beside_flood(path, probe, batches),
            f"single events, {size.connections} connections": await _beside_flood(
                path, probe, singles
            ),
        }
        for count, seconds in (size.filters_under, size.seconds), (size.filters_over, size.over_s):
            beside[f"{count:,} `contains`"] = await _beside_costly_filters(
                path, probe, count, seconds
            )
    limit_ms = Settings().max_match_ms
    return report(
        "A quiet org's time from publishing to delivery",
        ["beside", *LATENCY_COLUMNS, "the other org got"],
        [[name, *latencies, got] for name, (latencies, got) in {"nobody": alone, **beside}.items()],
        *(
            at_most(
                f"longest wait beside {name}, in `max_match_ms`", latencies.max_ms / limit_ms, 4
            )
            for name, (latencies, _) in beside.items()
        ),
        plot=bars("beside", LATENCY_COLUMNS, log=True),
    )


async def _beside_flood(path: WholePath, probe: Probe, load: Load) -> _Outcome:
    """The probe's latency while another org publishes as fast as it can."""
    result = await path.measure(load)
    return _Outcome(await probe.collect(), f"{result.events_per_s:,.0f} events/s")


async def _beside_costly_filters(
    path: WholePath, probe: Probe, filters: int, seconds: float
) -> _Outcome:
    """The probe's latency while another org runs `filters` expensive filters."""
    other = NoisyNeighbour(path.broker, f"noisy-{filters}")
    await other.subscribe(filters)
    await probe.collect()
    await other.run(seconds)
    got = f"{other.delivered} of its {other.published} events; closings: {other.closings}"
    return _Outcome(await probe.collect(), got)
