"""Times the delivery of events, one at a time, to all of a server's subscribers."""

from __future__ import annotations

import asyncio
import gc
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from time import perf_counter
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.driver import Sender
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.fan_out.receiver import Receiver
from pubsub_loadgen.broker.usage import Meter
from pubsub_loadgen.workloads import Event

_EVENT_TIMEOUT_S = 60


class Audience(NamedTuple):
    """A running server, and subscribers that each get every event."""

    name: str
    receivers: Sequence[Receiver]
    publisher: Callable[[], AbstractAsyncContextManager[Sender]]
    meter: Meter


class Cost(NamedTuple):
    """The cost of delivering one event to every subscriber."""

    last_arrival_ms: float  # The median over the events.
    cpu_ms: float  # The mean, of all the server's processes together.
    matcher_cpu_ms: float  # The part of that which our matcher used.


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


async def time_events(
    audience: Audience, events: Sequence[Event], hidden: Sequence[str | None] = (None,)
) -> Cost:
    """Publishes each event once the one before has reached everyone, and checks every delivery.

    `hidden` has the field that each subscriber must not see, and is repeated as often as needed.
    """
    gc.freeze()  # A collection that walked every connection would be counted as the server's time.
    try:
        async with audience.publisher() as publish:
            before = audience.meter.read()
            times_s = [await _deliver(audience, publish, event, hidden) for event in events]
            used_s = audience.meter.read().cpu_s_since(before)
    finally:
        gc.unfreeze()
    cpu_ms = (1000 * s / len(events) for s in (sum(used_s.values()), used_s.get("matcher-0", 0)))
    return Cost(1000 * statistics.median(times_s), *cpu_ms)


async def _deliver(
    audience: Audience, publish: Sender, event: Event, hidden: Sequence[str | None]
) -> float:
    """Returns the seconds from publishing the event until its arrival at the last subscriber."""
    views = [{key: event[key] for key in event if key != field} for field in hidden]
    waiting, all_have_bytes = len(audience.receivers), asyncio.Event()

    def count() -> None:
        nonlocal waiting
        waiting -= 1
        if not waiting:
            all_have_bytes.set()

    # A heartbeat is shorter than any view, so it does not pass for the event's arrival.
    shortest = min(len(orjson.dumps(view)) for view in views)
    for receiver in audience.receivers:
        receiver.defer(shortest, count)
    body, start_s, last_s = orjson.dumps(event), perf_counter(), 0.0
    try:
        async with asyncio.timeout(_EVENT_TIMEOUT_S):
            await publish(body)
            await all_have_bytes.wait()
            for number, receiver in enumerate(audience.receivers):
                arrivals = await receiver.take_arrivals()
                if [got for _, got in arrivals] != [views[number % len(views)]]:
                    problem = f"subscriber {number} did not get its view of the event, once"
                    raise WrongDelivery(f"{audience.name}: {problem}")
                last_s = max(last_s, arrivals[0][0])
    except TimeoutError:
        problem = f"a subscriber still lacked an event after {_EVENT_TIMEOUT_S} s"
        raise WrongDelivery(f"{audience.name}: {problem}") from None
    return last_s - start_s
