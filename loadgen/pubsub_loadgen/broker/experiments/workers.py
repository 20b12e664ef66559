"""Measures how capacity grows with `proxy --workers`."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import NamedTuple

from pubsub_loadgen.broker import capacity
from pubsub_loadgen.broker.capacity import MATCHER, NATS, PROXY, Setup
from pubsub_loadgen.broker.cluster import nats_cluster, proxy_with_workers
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.flow import BATCH, Plan, Subscriber, Workload, checked_fleet, open_flow
from pubsub_loadgen.report.result import Cell, Plot, Result

_CONNECTIONS = 4  # Of each org.


class Size(NamedTuple):
    workers: tuple[int, ...]
    matchers: int
    orgs: int
    subscriptions: int  # Of each org's partner.
    different_events: int
    warm_up_events: int
    turn_events: int
    turns: int


FULL = Size((1, 2, 4), 2, 8, 1000, 20_000, warm_up_events=200_000, turn_events=100_000, turns=4)
QUICK = Size((2,), 1, 2, 200, 500, warm_up_events=1000, turn_events=2000, turns=2)


async def measure(size: Size) -> Result:
    workload = await checked_fleet(size.subscriptions, size.different_events)
    async with AsyncExitStack() as stack:
        setups = [await _set_up(stack, size, workload, workers) for workers in size.workers]
        costs = await capacity.costs_of(setups, size.turns)
    rows: list[list[Cell]] = [
        [
            workers,
            cost.capacity(PROXY),
            cost.capacity(PROXY) / costs[0].capacity(PROXY),
            *map(cost.capacity, (MATCHER, NATS)),
            " / ".join(f"{cpu_s:.2f}" for cpu_s in sorted(cost.cpu_s[PROXY], reverse=True)),
            cost.total_cpu_us,
            cost.events_per_s,
        ]
        for workers, cost in zip(size.workers, costs, strict=True)
    ]
    return report(
        f"Capacity by workers on three JetStream servers: fleet, batches of {BATCH}",
        [
            "workers",
            "workers' capacity",
            "over the first row",
            "matchers' capacity",
            "NATS's capacity",
            "CPU s by worker",
            "CPU µs an event, all processes",
            "events/s by the clock",
        ],
        rows,
        plot=Plot(x="workers", y=["workers' capacity"], log_x=False, log_y=False),
        note=f"{capacity.NOTE} The broker's capacity is the lowest of the three. "
        f"{size.orgs} orgs each publish over {_CONNECTIONS} connections to a "
        f"partner that has {size.subscriptions:,} subscriptions. All workers use the same "
        f"matchers, {size.matchers} in every row. A connection goes to whichever worker accepts it "
        "first, so the workers' shares differ, and differ between runs.",
    )


async def _set_up(stack: AsyncExitStack, size: Size, workload: Workload, workers: int) -> Setup:
    nats = stack.enter_context(nats_cluster())
    flags = "--log", nats.url, *capacity.KEEP_IDLE_CONNECTIONS
    proxy = stack.enter_context(proxy_with_workers(workers, size.matchers, *flags))
    subscriber, flows = Subscriber(proxy.port, range(len(workload.filters))), []
    for number in range(size.orgs):
        plan = Plan(f"carrier{number}", [proxy.port] * _CONNECTIONS, [subscriber])
        flows.append(await stack.enter_async_context(open_flow(proxy.folder, plan, workload)))
    await capacity.publish(flows, size.warm_up_events)
    pids = {PROXY: proxy.pids, MATCHER: proxy.matcher_pids, NATS: nats.pids}
    return Setup(flows, size.turn_events, pids)
