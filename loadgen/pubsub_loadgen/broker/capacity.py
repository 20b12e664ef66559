"""Measures capacity: events for each CPU-second of the busiest server process.

That is the rate which the servers would reach with a core for each process. It can be measured on
a machine with fewer cores, where it is a projection: it leaves out waits for disks and networks.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pubsub_loadgen.broker.flow import BATCH, Flow
from pubsub_loadgen.broker.usage import Meter

PROXY, MATCHER, NATS = "proxy", "matcher", "NATS"
# A set-up's connections are idle while the others start and take their turns.
KEEP_IDLE_CONNECTIONS = "--request-timeout-s", "3600"
NOTE = (
    "Capacity is events for each CPU-second of the busiest process. It is a projection of the rate "
    "with a core for each process, and leaves out waits for disks and networks. The set-ups that "
    "are compared run side by side, and take turns."
)


class Cost(NamedTuple):
    events: int
    seconds: float
    cpu_s: dict[str, list[float]]  # For each kind of process, the CPU time of each process.

    def capacity(self, *kinds: str) -> int:
        """The capacity of the busiest process of these kinds, or else of all kinds."""
        return round(self.events / max(max(self.cpu_s[kind]) for kind in kinds or self.cpu_s))

    @property
    def total_cpu_us(self) -> float:
        """The CPU time of an event, summed over all server processes."""
        return 1e6 * sum(map(sum, self.cpu_s.values())) / self.events

    @property
    def events_per_s(self) -> int:
        return round(self.events / self.seconds)


class Setup(NamedTuple):
    """Running servers that have been warmed up, and their load."""

    flows: Sequence[Flow]
    events: int  # About this many are published in each turn, evenly over the flows.
    pids: Mapping[str, Sequence[int]]  # The processes of each kind.


async def costs_of(setups: Sequence[Setup], turns: int) -> list[Cost]:
    """Loads the set-ups in turn, so that a change in the machine's speed affects them alike."""
    samples = [[await _cost_of(setup) for setup in setups] for _ in range(turns)]
    return [_total(of_setup) for of_setup in zip(*samples, strict=True)]


async def _cost_of(setup: Setup) -> Cost:
    meter = Meter({str(pid): pid for pids in setup.pids.values() for pid in pids})
    before = meter.read()
    published = await publish(setup.flows, setup.events)
    after = meter.read()
    used_s = after.cpu_s_since(before)
    cpu_s = {kind: [used_s[str(pid)] for pid in pids] for kind, pids in setup.pids.items()}
    return Cost(published, after.time_s - before.time_s, cpu_s)


def _total(costs: Sequence[Cost]) -> Cost:
    cpu_s = {
        kind: [sum(turns) for turns in zip(*(cost.cpu_s[kind] for cost in costs), strict=True)]
        for kind in costs[0].cpu_s
    }
    return Cost(sum(cost.events for cost in costs), sum(cost.seconds for cost in costs), cpu_s)


async def publish(flows: Sequence[Flow], events: int) -> int:
    """Publishes about this many events, evenly over the flows, and returns the exact number."""
    requests = max(1, events // BATCH // len(flows))
    async with asyncio.TaskGroup() as tasks:
        for flow in flows:
            tasks.create_task(flow.publish(requests))
    return requests * BATCH * len(flows)
