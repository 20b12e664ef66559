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
NOTE = (
    "Capacity is events for each CPU-second of the busiest process. It is a projection of the rate "
    "with a core for each process, and leaves out waits for disks and networks."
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


async def cost_of(flows: Sequence[Flow], events: int, pids: Mapping[str, Sequence[int]]) -> Cost:
    """Publishes about this many events, evenly over the flows. `pids` has each kind's processes."""
    meter = Meter({str(pid): pid for of_kind in pids.values() for pid in of_kind})
    before = meter.read()
    published = await publish(flows, events)
    after = meter.read()
    used_s = after.cpu_s_since(before)
    cpu_s = {kind: [used_s[str(pid)] for pid in of_kind] for kind, of_kind in pids.items()}
    return Cost(published, after.time_s - before.time_s, cpu_s)


async def publish(flows: Sequence[Flow], events: int) -> int:
    """Publishes about this many events, evenly over the flows, and returns the exact number."""
    requests = max(1, events // BATCH // len(flows))
    async with asyncio.TaskGroup() as tasks:
        for flow in flows:
            tasks.create_task(flow.publish(requests))
    return requests * BATCH * len(flows)
