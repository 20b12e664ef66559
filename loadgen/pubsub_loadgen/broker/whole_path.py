"""Runs a workload end to end: one org publishes, and another holds all the subscriptions."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
from websockets.asyncio.client import ClientConnection

from pubsub_loadgen.broker.connection import connections
from pubsub_loadgen.broker.deployment import (
    Deployment,
    client_tls,
    deployed,
    next_arrivals,
    next_events,
    subscribe,
)
from pubsub_loadgen.broker.driver import Load, Result, Route, drive
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.reference_run import ExpectedMatches, ReferenceRun
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.workloads import Event, Filter
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import Limits

_SUBSCRIBER = Identity("shipper", "dispatch", frozenset({"partners"}), frozenset({"subscribe"}))
# Every event passes this policy's filter, but the broker must still evaluate it for each one.
_POLICY = {"group": "shipper/partners", "filter": [{"key": SEQ, "op": "ge", "val": 0}]}
_PER_REQUEST = 1000
_REFERENCE_TIMEOUT_S = 300


@dataclass(frozen=True)
class WholePath:
    """A broker that holds a workload's subscriptions and has an open stream, ready to be timed."""

    broker: Deployment
    scanned_events: int
    _events: Sequence[Event]
    expected: ExpectedMatches
    _stream: ClientConnection

    async def measure(self, load: Load) -> Result:
        broker = self.broker
        async with connections(load.connections, broker.port, broker.publisher_tls) as opened:
            senders = [connection.publish for connection in opened]
            route = Route(
                senders, partial(next_arrivals, self._stream), self.expected, broker.meter
            )
            return await drive(route, self._events, load)


@asynccontextmanager
async def whole_path(
    filters: Sequence[Filter],
    events: Sequence[Event],
    matchers: int = 1,
    pypy: str | None = None,
    python: str = sys.executable,
) -> AsyncIterator[WholePath]:
    """Starts a broker and prepares it with `path_through`."""
    subscriptions_max = max(len(filters), Limits().max_subscriptions)
    with deployed(
        matchers, pypy, "--max-subscriptions", str(subscriptions_max), python=python
    ) as broker:
        async with path_through(broker, filters, events) as path:
            yield path


@asynccontextmanager
async def path_through(
    broker: Deployment, filters: Sequence[Filter], events: Sequence[Event]
) -> AsyncIterator[WholePath]:
    """Subscribes to a running broker, and makes the reference run that checks its matches."""
    reference = ReferenceRun(filters, events)
    tls = client_tls(broker.folder, _SUBSCRIBER)
    await broker.put_policy("partners", _POLICY)
    await subscribe(broker.port, tls, filters)
    async with await broker.open_stream(tls) as stream:
        expected = reference.expected_matches(
            await _publish_and_collect(broker, stream, reference.to_publish())
        )
        yield WholePath(broker, len(reference.sample), events, expected, stream)


async def _publish_and_collect(
    broker: Deployment, stream: ClientConnection, events: list[Event]
) -> list[dict[str, Any]]:
    """Publishes the events, and returns the deliveries that precede the last, the end marker."""
    arrived: list[dict[str, Any]] = []
    try:
        async with asyncio.timeout(_REFERENCE_TIMEOUT_S):
            async with connections(1, broker.port, broker.publisher_tls) as [connection]:
                for start in range(0, len(events), _PER_REQUEST):
                    await connection.publish(orjson.dumps(events[start : start + _PER_REQUEST]))
            # More deliveries than events means a duplicate. Stop there, and let the caller's check
            # report it.
            while len(arrived) <= len(events):
                arrived += await next_events(stream)
                if arrived[-1]["data"] == events[-1]:
                    return arrived[:-1]
    except TimeoutError:
        problem = f"the last of {len(events)} events had not arrived after {_REFERENCE_TIMEOUT_S} s"
        raise RunFailed(problem, "it was lost, or there are too many subscriptions") from None
    return arrived
