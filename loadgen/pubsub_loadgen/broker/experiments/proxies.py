"""Measures the capacity of several proxies on one JetStream log, against that of one."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from operator import sub
from typing import NamedTuple

from pubsub_loadgen.broker import capacity
from pubsub_loadgen.broker.capacity import MATCHER, NATS, PROXY, Cost, Setup
from pubsub_loadgen.broker.cluster import another_proxy, nats_cluster
from pubsub_loadgen.broker.connection import connections
from pubsub_loadgen.broker.deployment import client_tls, deployed, matcher_pids
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.flow import BATCH, Plan, Subscriber, Workload, checked_fleet, open_flow
from pubsub_loadgen.report.result import Cell, Result, Target, at_least, bars
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity

_OPERATOR = Identity("ops", "bench", roles=frozenset({"operator"}))
_CONNECTIONS = 4  # At each site.


class Size(NamedTuple):
    sites: int  # Each has a publisher and a subscriber. All share one proxy, or each has its own.
    subscriptions: int
    different_events: int
    warm_up_events: int
    turn_events: int
    turns: int


FULL = Size(4, 10_000, 20_000, warm_up_events=160_000, turn_events=100_000, turns=5)
QUICK = Size(2, 200, 500, warm_up_events=1000, turn_events=2000, turns=2)

# Takes the port of each site's proxy, and the number of filters in the workload.
_Layout = Callable[[Sequence[int], int], list[Plan]]


def _an_org_at_each_site(ports: Sequence[int], filters: int) -> list[Plan]:
    return [
        Plan(f"carrier{site}", [port] * _CONNECTIONS, [Subscriber(port, range(filters))])
        for site, port in enumerate(ports)
    ]


def _one_org_at_all_sites(ports: Sequence[int], filters: int) -> list[Plan]:
    subscribers = [
        Subscriber(port, range(site, filters, len(ports))) for site, port in enumerate(ports)
    ]
    return [Plan("carrier", [*ports] * _CONNECTIONS, subscribers)]


class _Cluster(NamedTuple):
    setup: Setup
    folder: Folder
    ports: list[int]  # Of its proxies.


class _Commits(NamedTuple):
    records: float
    token_held_s: float  # By all proxies together.


async def measure(size: Size) -> Result:
    workload = await checked_fleet(size.subscriptions, size.different_events)
    cases = [(f"{size.sites} orgs", _an_org_at_each_site, 3), ("1 org", _one_org_at_all_sites, 2.5)]
    rows: list[list[Cell]] = []
    targets: list[Target] = []
    for name, layout, wanted in cases:
        (one, one_commits), (several, commits) = await _compare(size, workload, layout)
        rows.append([f"{name}, 1 proxy", *_cells(one, one_commits)])
        rows.append([f"{name}, {size.sites} proxies", *_cells(several, commits)])
        gain = several.capacity() / one.capacity()
        targets.append(
            at_least(f"capacity of {size.sites} proxies against 1, {name}", gain, wanted)
        )
    return report(
        f"Capacity by proxies on three JetStream servers: fleet, batches of {BATCH}",
        [
            "case",
            "capacity",
            *(f"of the busiest {kind}" for kind in (PROXY, MATCHER, NATS)),
            "CPU µs an event, all processes",
            "events/s by the clock",
            "events a record",
            "ms the token is held",
        ],
        rows,
        *targets,
        plot=bars("case", ["capacity"]),
        note=f"{capacity.NOTE} Each proxy has one matcher. With {size.sites} orgs, each publishes "
        f"to a partner that has {size.subscriptions:,} subscriptions, and the two use the same "
        f"proxy. With 1 org, it publishes through every proxy, and {size.sites} subscribers, "
        f"spread over the proxies, share the {size.subscriptions:,} subscriptions. One record is "
        "written at a time, by the proxy that has the writer token. The time for which it holds "
        "the token includes waits for the cores that all the processes share.",
    )


async def _compare(size: Size, workload: Workload, layout: _Layout) -> list[tuple[Cost, _Commits]]:
    """The cost of the counted events and their commits, with one proxy and with one for a site."""
    async with AsyncExitStack() as stack:
        clusters = [await _start(stack, size, workload, layout, n) for n in (1, size.sites)]
        before = [await _commits(cluster) for cluster in clusters]
        costs = await capacity.costs_of([cluster.setup for cluster in clusters], size.turns)
        return [
            (cost, _Commits(*map(sub, await _commits(cluster), earlier)))
            for cost, cluster, earlier in zip(costs, clusters, before, strict=True)
        ]


async def _start(
    stack: AsyncExitStack, size: Size, workload: Workload, layout: _Layout, proxies: int
) -> _Cluster:
    nats = stack.enter_context(nats_cluster())
    flags = "--log", nats.url, *capacity.KEEP_IDLE_CONNECTIONS
    first = stack.enter_context(deployed(1, None, *flags))
    others = [stack.enter_context(another_proxy(first, *flags)) for _ in range(proxies - 1)]
    matchers = [first.matcher_pids, *map(matcher_pids, others)]
    pids = {
        PROXY: [first.pid, *(each.pid for each in others)],
        MATCHER: [pid for each in matchers for pid in each.values()],
        NATS: nats.pids,
    }
    ports = [first.port, *(each.port for each in others)]
    flows = [
        await stack.enter_async_context(open_flow(first.folder, plan, workload))
        for plan in layout(ports * (size.sites // proxies), len(workload.filters))
    ]
    await capacity.publish(flows, size.warm_up_events)
    return _Cluster(Setup(flows, size.turn_events, pids), first.folder, ports)


async def _commits(cluster: _Cluster) -> _Commits:
    scrapes, tls = [], client_tls(cluster.folder, _OPERATOR)
    for port in cluster.ports:
        async with connections(1, port, tls) as [connection]:
            scrapes.append(await connection.call(b"GET /metrics", b""))

    def values(name: bytes) -> list[float]:
        return list(map(float, re.findall(rb"(?m)^pubsub_sgx_%b (\S+)$" % name, b"".join(scrapes))))

    return _Commits(max(values(b"log_records_total")), sum(values(b"log_commit_seconds_total")))


def _cells(cost: Cost, commits: _Commits) -> list[Cell]:
    return [
        cost.capacity(),
        *map(cost.capacity, (PROXY, MATCHER, NATS)),
        cost.total_cpu_us,
        cost.events_per_s,
        round(cost.events / commits.records),
        1000 * commits.token_held_s / commits.records,
    ]
