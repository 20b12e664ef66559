"""A quiet org's latency, alone and beside orgs that take all they can."""

from __future__ import annotations

import asyncio
from typing import NamedTuple

from pubsub_loadgen.broker import hog
from pubsub_loadgen.broker.bystander import WAIT_COLUMNS, Bystander, Waits, bystander
from pubsub_loadgen.broker.driver import Load
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.tape import BATCH_MAX
from pubsub_loadgen.broker.whole_path import WholePath, whole_path
from pubsub_loadgen.report.result import Result, at_most, bars
from pubsub_loadgen.workloads import generate
from pubsub_proxy.app.settings import Settings


class Size(NamedTuple):
    filters_over: int  # Enough to pass `max_match_ms` on one event,
    filters_under: int  # and enough to come near it.
    over_s: float  # Long enough to be closed, and to come back.
    seconds: float
    batch: int
    connections: int
    pool: int


FULL = Size(100_000, 300, over_s=30, seconds=8, batch=BATCH_MAX, connections=256, pool=20_000)
QUICK = Size(2000, 20, over_s=1, seconds=0.3, batch=200, connections=16, pool=200)

_BATCH_CONNECTIONS = 16


class _Outcome(NamedTuple):
    waits: Waits
    got: str | None = None  # by the other org


async def measure(size: Size) -> Result:
    batches = Load(size.batch, _BATCH_CONNECTIONS, size.seconds, warm_up_s=0)
    singles = Load(1, size.connections, size.seconds, warm_up_s=0)
    async with (
        whole_path(*generate("fleet", 1000, size.pool)) as path,
        bystander(path.broker) as quiet,
    ):
        await path.measure(Load(size.batch, 1, size.seconds / 4, warm_up_s=0))  # For the JIT.
        await quiet.lap()
        await asyncio.sleep(size.seconds)
        alone = _Outcome(await quiet.lap())
        beside = {
            f"batches of {size.batch:,}": await _flood(path, quiet, batches),
            f"single events, {size.connections} connections": await _flood(path, quiet, singles),
        }
        for count, seconds in (size.filters_under, size.seconds), (size.filters_over, size.over_s):
            beside[f"{count:,} `contains`"] = await _costly(path, quiet, count, seconds)
    limit_ms = Settings().max_match_ms
    return report(
        "A quiet org's time from publishing to delivery",
        ["beside", *WAIT_COLUMNS, "the other org got"],
        [[name, *waits, got] for name, (waits, got) in {"nobody": alone, **beside}.items()],
        *(
            at_most(f"longest wait beside {name}, in `max_match_ms`", waits.max_ms / limit_ms, 4)
            for name, (waits, _) in beside.items()
        ),
        plot=bars("beside", WAIT_COLUMNS, log=True),
    )


async def _flood(path: WholePath, quiet: Bystander, load: Load) -> _Outcome:
    result = await path.measure(load)
    return _Outcome(await quiet.lap(), f"{result.events_per_s:,.0f} events/s")


async def _costly(path: WholePath, quiet: Bystander, filters: int, seconds: float) -> _Outcome:
    other = hog.Hog(path.broker, f"hog-{filters}")
    await other.subscribe(filters)
    await quiet.lap()
    await other.run(seconds)
    got = f"{other.delivered} of its {other.published} events; closings: {other.closings}"
    return _Outcome(await quiet.lap(), got)
