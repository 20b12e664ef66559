"""Measures fan-out: one event at a time, delivered to many streams of different identities."""

from __future__ import annotations

import asyncio
import statistics
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from random import Random
from time import perf_counter
from typing import NamedTuple

import orjson
from websockets.asyncio.client import ClientConnection

from pubsub_loadgen.broker.connection import HttpConnection, allow_connections, connections
from pubsub_loadgen.broker.deployment import (
    VALID_FOR_S,
    Deployment,
    client_tls,
    deployed,
    drop,
    next_events,
)
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.broker.usage import GENERATOR, Reading
from pubsub_loadgen.workloads import Event
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

GROUPS = 10

# The event is wide enough that projecting and serialising it once for each stream would be
# measurable beside the cost of sending it.
_FIELDS = tuple(f"sensor{number}" for number in range(100))
_CONCURRENCY = 16
_WARM_UP_EVENTS = 2
_EVENT_TIMEOUT_S = 60


class Cost(NamedTuple):
    """The cost of delivering one event to every stream."""

    last_arrival_ms: float  # The median, including the load generator's time to read.
    proxy_cpu_ms: float
    matcher_cpu_ms: float


@dataclass(frozen=True)
class FanOut:
    idle_stream_kib: float  # Memory for each idle stream, in the proxy and matcher together.
    _broker: Deployment
    _streams: list[ClientConnection]

    async def measure(self, views: int, events: int) -> Cost:
        """Times `events` events under `views` different views, each of which hides one field.

        With `views` of 0, every stream gets the whole event.
        """
        hidden = [_FIELDS[group % views] if views else None for group in range(GROUPS)]
        broker, times_s = self._broker, []
        for group, field in enumerate(hidden):
            shown = {"fields": [SEQ, *(f for f in _FIELDS if f != field)]} if field else {}
            await broker.put_policy(f"group{group}", {"group": f"*/group{group}", **shown})
        async with connections(1, broker.port, broker.publisher_tls) as [connection]:
            for seq in range(_WARM_UP_EVENTS):
                await self._deliver(connection, _event(seq), hidden)
            before = broker.meter.read()
            for seq in range(_WARM_UP_EVENTS, _WARM_UP_EVENTS + events):
                times_s.append(await self._deliver(connection, _event(seq), hidden))
            after = broker.meter.read()
        cpu_ms = [
            1000 * (after.cpu_s[p] - before.cpu_s[p]) / events for p in ("proxy", "matcher-0")
        ]
        return Cost(1000 * statistics.median(times_s), *cpu_ms)

    async def _deliver(
        self, publisher: HttpConnection, event: Event, hidden: list[str | None]
    ) -> float:
        """Publishes one event, checks every stream's view of it, and returns the seconds taken."""
        start_s = perf_counter()
        try:
            async with asyncio.timeout(_EVENT_TIMEOUT_S):
                await publisher.publish(orjson.dumps(event))
                arrived = [await next_events(stream) for stream in self._streams]
        except TimeoutError:
            raise WrongDelivery(
                f"a stream still lacked an event after {_EVENT_TIMEOUT_S} s"
            ) from None
        took_s = perf_counter() - start_s
        views = [{key: event[key] for key in event if key != field} for field in hidden]
        for number, deliveries in enumerate(arrived):
            if [each["data"] for each in deliveries] != [views[number % GROUPS]]:
                raise WrongDelivery(f"stream {number} did not get its view of the event, once")
        return took_s


@asynccontextmanager
async def fan_out(count: int) -> AsyncIterator[FanOut]:
    """Starts a broker and opens `count` streams, each subscribed to every event."""
    allow_connections(count)
    async with AsyncExitStack() as stack:
        broker = stack.enter_context(deployed())
        tls = client_tls(broker.folder)
        tokens = [broker.folder.issue_token(_subscriber(n), VALID_FOR_S) for n in range(count)]
        streams: dict[str, ClientConnection] = {}

        async def subscribe(connection: HttpConnection, pending: Iterator[str]) -> None:
            for token in pending:
                await connection.call(b"POST /v1/subscriptions", b"[]", token)

        async def open_streams(pending: Iterator[str]) -> None:
            for token in pending:
                streams[token] = await broker.open_stream(tls, token)
                stack.push_async_callback(drop, streams[token])

        async with (
            connections(_CONCURRENCY, broker.port, tls) as callers,
            asyncio.TaskGroup() as tasks,
        ):
            pending = iter(tokens)
            for connection in callers:
                tasks.create_task(subscribe(connection, pending))
        before = broker.meter.read()
        async with asyncio.TaskGroup() as tasks:
            pending = iter(tokens)
            for _ in range(_CONCURRENCY):
                tasks.create_task(open_streams(pending))
        grown_kib = (_broker_bytes(broker.meter.read()) - _broker_bytes(before)) / KIB
        yield FanOut(grown_kib / count, broker, [streams[token] for token in tokens])


def _subscriber(number: int) -> Identity:
    groups = frozenset({f"group{number % GROUPS}"})
    return Identity("shipper", f"screen{number}", groups, frozenset({"subscribe"}))


def _event(seq: int) -> Event:
    random = Random(seq)
    return {SEQ: seq, **{field: round(random.uniform(0, 1000), 2) for field in _FIELDS}}


def _broker_bytes(reading: Reading) -> int:
    return sum(size for name, size in reading.resident_bytes.items() if name != GENERATOR)
