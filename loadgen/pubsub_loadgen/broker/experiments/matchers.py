"""Measures how capacity grows with `serve --matchers`, at several numbers of subscriptions."""

from __future__ import annotations

from contextlib import AsyncExitStack
from statistics import fmean
from typing import NamedTuple

from pubsub_loadgen.broker import capacity
from pubsub_loadgen.broker.capacity import MATCHER, PROXY, Cost, Setup
from pubsub_loadgen.broker.deployment import deployed
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.flow import BATCH, Plan, Subscriber, Workload, checked_fleet, open_flow
from pubsub_loadgen.report.result import Cell, Plot, Result, at_least

_CONNECTIONS = 8
_TARGETS = {4: 3.3, 8: 6}
_COLUMNS = [
    "matchers",
    "matchers' capacity",
    "over one matcher",
    "CPU µs an event, all matchers",
    "busiest matcher over the mean",
    "proxy's capacity",
    "CPU µs an event, all processes",
    "events/s by the clock",
]


class Size(NamedTuple):
    subscriptions: int
    matchers: tuple[int, ...]
    other_subscriptions: tuple[int, ...]
    other_matchers: tuple[int, ...]
    different_events: int
    warm_up_events: int  # For each matcher, as is the next.
    turn_events: int
    turns: int


FULL = Size(10_000, (1, 2, 4, 8), (1000, 100_000), (1, 2, 4), 20_000, 100_000, 25_000, 12)
QUICK = Size(200, (1, 2), (100,), (1, 2), 500, 500, 1000, 2)


async def at_usual_size(size: Size) -> Result:
    costs = await _costs(size, size.subscriptions, size.matchers)
    return report(
        f"Capacity by matchers: fleet, {size.subscriptions:,} subscriptions, batches of {BATCH}",
        _COLUMNS,
        _rows(costs),
        *(
            at_least(f"capacity of {count} matchers, against one", _gain(costs, count), wanted)
            for count, wanted in _TARGETS.items()
            if count in costs
        ),
        plot=Plot(x="matchers", y=[_COLUMNS[1], _COLUMNS[5]], log_x=False, log_y=False),
        note=_note(size),
    )


async def at_other_sizes(size: Size) -> Result:
    rows: list[list[Cell]] = []
    for subscriptions in size.other_subscriptions:
        costs = await _costs(size, subscriptions, size.other_matchers)
        rows += [[subscriptions, *row] for row in _rows(costs)]
    return report(
        f"Capacity by matchers and subscriptions: fleet, batches of {BATCH}",
        ["subscriptions", *_COLUMNS],
        rows,
        note=_note(size),
    )


async def _costs(size: Size, subscriptions: int, matchers: tuple[int, ...]) -> dict[int, Cost]:
    workload = await checked_fleet(subscriptions, size.different_events)
    async with AsyncExitStack() as stack:
        setups = [await _set_up(stack, size, workload, count) for count in matchers]
        return dict(zip(matchers, await capacity.costs_of(setups, size.turns), strict=True))


async def _set_up(stack: AsyncExitStack, size: Size, workload: Workload, matchers: int) -> Setup:
    broker = stack.enter_context(deployed(matchers, None, *capacity.KEEP_IDLE_CONNECTIONS))
    subscriber = Subscriber(broker.port, range(len(workload.filters)))
    plan = Plan("carrier", [broker.port] * _CONNECTIONS, [subscriber])
    flow = await stack.enter_async_context(open_flow(broker.folder, plan, workload))
    await capacity.publish([flow], matchers * size.warm_up_events)
    pids = {PROXY: [broker.pid], MATCHER: list(broker.matcher_pids.values())}
    return Setup([flow], matchers * size.turn_events, pids)


def _gain(costs: dict[int, Cost], matchers: int) -> float:
    return costs[matchers].capacity(MATCHER) / costs[1].capacity(MATCHER)


def _rows(costs: dict[int, Cost]) -> list[list[Cell]]:
    return [
        [
            matchers,
            cost.capacity(MATCHER),
            _gain(costs, matchers),
            1e6 * sum(cost.cpu_s[MATCHER]) / cost.events,
            max(cost.cpu_s[MATCHER]) / fmean(cost.cpu_s[MATCHER]),
            cost.capacity(PROXY),
            cost.total_cpu_us,
            cost.events_per_s,
        ]
        for matchers, cost in costs.items()
    ]


def _note(size: Size) -> str:
    return (
        f"{capacity.NOTE} The broker's capacity is the lower of the matchers' and the proxy's. So "
        f"that every JIT is equally warm, a row first publishes {size.warm_up_events:,} events for "
        f"each of its matchers, and then counts {size.turn_events:,} for each in each of "
        f"{size.turns} turns. The proxy chooses the matcher for each batch. N matchers give N "
        "times the capacity of one, divided by the growth in their CPU time for an event and by "
        "the busiest one's excess over the mean."
    )
