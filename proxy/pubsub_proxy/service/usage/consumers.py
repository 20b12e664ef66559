"""How far behind consumers are, connected or not, judged by their acks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass
from operator import attrgetter

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.log.positions import ALL, split
from pubsub_proxy.log.rewinds import corrected_time
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.state.model import Consumer
from pubsub_schemas.times import SECOND_NS

_POSITION = attrgetter("position")


@dataclass
class ConsumerTotals:
    count: int = 0
    connected: int = 0
    past_retention: int = 0  # Those that will get a gap when they next read.
    furthest_behind: Consumer | None = None  # Of the others.

    def add(self, more: ConsumerTotals) -> None:
        self.count += more.count
        self.connected += more.connected
        self.past_retention += more.past_retention
        candidates = filter(None, (self.furthest_behind, more.furthest_behind))
        self.furthest_behind = min(candidates, key=_POSITION, default=None)


def totals_by_org(
    broker: Broker, orgs: Container[str] | None = None
) -> Steps[defaultdict[str, ConsumerTotals]]:
    """Of those orgs, or else of all. Each step is one identity's, which `max_consumers` bounds."""
    state, connected = broker.state, Counter[str]()
    for lease in broker.streams.held_consumers():
        connected[lease.org] += lease.id in state.consumers(lease.owner)
        yield
    totals = defaultdict[str, ConsumerTotals](ConsumerTotals)
    for owner, table in list(state.consumer_tables.items()):
        if orgs is None or owner.org in orgs:
            totals[owner.org].add(_totals_of(table.snapshot(), broker.log.start.last_event))
        yield
    for org, of_org in totals.items():
        of_org.connected = min(connected[org], of_org.count)  # Some may have been deleted since.
    return totals


def _totals_of(consumers: list[Consumer], last_dropped: int) -> ConsumerTotals:
    retained = [each for each in consumers if each.position >= last_dropped]
    return ConsumerTotals(
        count=len(consumers),
        past_retention=len(consumers) - len(retained),
        furthest_behind=min(retained, key=_POSITION, default=None),
    )


async def lag_s(broker: Broker, org: str, consumer: Consumer) -> float | None:
    """The time since the consumer was last caught up. None if retention has dropped the evidence.

    That is the age of the event that it last acknowledged or, if it acknowledged a `position`
    frame, of the ack itself. The age of the next record in the log would be simpler, but would tell
    an org when others have written. `org` is charged for reading the log.
    """
    (number, count), time_ns = split(consumer.position), consumer.acked_ns
    if count not in (0, ALL):
        if number <= broker.log.start.number:
            return None
        record, *_ = await broker.log_reader.read(org, number, bytes_wanted=0)
        for entry, first, _ in record.publications():
            if first <= consumer.position:
                time_ns = corrected_time(broker.log.rewinds, number, entry.time_ns)
    return round(max(0, broker.clock.now_ns() - time_ns) / SECOND_NS, 3)
