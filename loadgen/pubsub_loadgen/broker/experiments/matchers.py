"""Measures how capacity grows with `serve --matchers`, at several numbers of subscriptions."""

from __future__ import annotations

from typing import NamedTuple

from pubsub_loadgen.broker import capacity
from pubsub_loadgen.broker.capacity import MATCHER, PROXY, Cost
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
    counted_events: int


FULL = Size(10_000, (1, 2, 4, 8), (1000, 100_000), (1, 2, 4), 20_000, 100_000, 100_000)
QUICK = Size(200, (1, 2), (100,), (1, 2), 500, 500, 2000)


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
        plot=Plot(x="matchers", y=[_COLUMNS[1], _COLUMNS[3]], log_x=False, log_y=False),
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
    return {count: await _cost(size, workload, count) for count in matchers}


async def _cost(size: Size, workload: Workload, matchers: int) -> Cost:
    with deployed(matchers) as broker:
        subscriber = Subscriber(broker.port, range(len(workload.filters)))
        plan = Plan("carrier", [broker.port] * _CONNECTIONS, [subscriber])
        pids = {PROXY: [broker.pid], MATCHER: list(broker.matcher_pids.values())}
        async with open_flow(broker.folder, plan, workload) as flow:
            await capacity.publish([flow], matchers * size.warm_up_events)
            return await capacity.cost_of([flow], matchers * size.counted_events, pids)


def _gain(costs: dict[int, Cost], matchers: int) -> float:
    return costs[matchers].capacity(MATCHER) / costs[1].capacity(MATCHER)


def _rows(costs: dict[int, Cost]) -> list[list[Cell]]:
    return [
        [
            matchers,
            cost.capacity(MATCHER),
            _gain(costs, matchers),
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
        f"each of its matchers, and then counts {size.counted_events:,} for each. The proxy "
        "chooses the matcher for each batch."
    )
