"""Publishes a fixed number of events from one org to its subscribers, and checks every delivery."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from time import perf_counter
from typing import NamedTuple

import orjson
from websockets.asyncio.client import ClientConnection

from pubsub_loadgen.broker.connection import HttpConnection, connections
from pubsub_loadgen.broker.deployment import (
    client_tls,
    drop,
    next_arrivals,
    open_stream,
    subscribe_numbered,
)
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.reference_run import ExpectedMatches
from pubsub_loadgen.broker.request_source import RequestSource
from pubsub_loadgen.broker.tracker import RequestTracker, Window
from pubsub_loadgen.broker.whole_path import whole_path
from pubsub_loadgen.workloads import Event, Filter, generate
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity

BATCH = 500

_UNSETTLED_PER_CONNECTION = 2  # Enough requests under way to keep every stage busy.
_SILENCE_S = 60


class Workload(NamedTuple):
    filters: list[Filter]
    events: list[Event]
    expected: ExpectedMatches


async def checked_fleet(subscriptions: int, events: int) -> Workload:
    """The fleet workload, with its matches from a reference run on a broker of its own."""
    filters, pool = generate("fleet", subscriptions, events)
    async with whole_path(filters, pool) as path:
        return Workload(filters, pool, path.expected)


class Subscriber(NamedTuple):
    port: int
    holds: range  # The indexes of its filters in the workload.


class Plan(NamedTuple):
    """One publishing org, and the subscribers in its partner org."""

    org: str
    ports: Sequence[int]  # One for each publishing connection.
    subscribers: Sequence[Subscriber]


@asynccontextmanager
async def open_flow(folder: Folder, plan: Plan, workload: Workload) -> AsyncIterator[Flow]:
    """Grants the org's events to its partner, subscribes, and opens the streams."""
    partner = f"{plan.org}-partner"
    publisher = Identity(plan.org, "gateway", roles=frozenset({"publish", "grant"}))
    async with AsyncExitStack() as stack:
        streams = {}
        for number, (port, holds) in enumerate(plan.subscribers):
            identity = Identity(partner, f"dispatch{number}", roles=frozenset({"subscribe"}))
            tls = client_tls(folder, identity)
            await subscribe_numbered(port, tls, ((i, workload.filters[i]) for i in holds))
            stream = await open_stream(port, tls)
            stack.push_async_callback(drop, stream)
            streams[stream] = [
                [each for each in ids or () if int(each) in holds] or None
                for ids in workload.expected
            ]
        tls, senders = client_tls(folder, publisher), []
        for port in plan.ports:
            senders += await stack.enter_async_context(connections(1, port, tls))
        await senders[0].call(b"PUT /v1/policies/partner", orjson.dumps(_policy(partner)))
        yield Flow(senders, streams, workload.events)


def _policy(partner: str) -> dict[str, object]:
    return {"group": f"org:{partner}"}


class Flow:
    def __init__(
        self,
        senders: Sequence[HttpConnection],
        streams: dict[ClientConnection, ExpectedMatches],
        events: Sequence[Event],
    ) -> None:
        self._senders = senders
        self._source = RequestSource(events, BATCH)
        self._requests = itertools.count(1)
        self._progress = asyncio.Event()
        untimed = Window(math.inf, math.inf)
        self._trackers = {
            stream: RequestTracker(expected, BATCH, 0, untimed)
            for stream, expected in streams.items()
        }

    async def publish(self, requests: int) -> None:
        """Sends this many requests, evenly over the connections, and waits for all deliveries.

        Raises WrongDelivery if an event is skipped, repeated or misdelivered.
        """
        count = len(self._senders)
        async with asyncio.TaskGroup() as tasks:
            receiving = [tasks.create_task(self._receive(stream)) for stream in self._trackers]
            sending = [
                tasks.create_task(self._send(sender, len(range(number, requests, count))))
                for number, sender in enumerate(self._senders)
            ]
            await asyncio.wait(sending)
            await self._until_unsettled_below(1)
            for task in receiving:
                task.cancel()

    async def _send(self, connection: HttpConnection, requests: int) -> None:
        for _ in range(requests):
            await self._until_unsettled_below(_UNSETTLED_PER_CONNECTION * len(self._senders))
            request, now_s = next(self._requests), perf_counter()
            for tracker in self._trackers.values():
                tracker.sent(request, now_s, now_s)
            await connection.publish(self._source.body(request))
            for tracker in self._trackers.values():
                tracker.acknowledged(request, perf_counter())
            self._progress.set()

    async def _receive(self, stream: ClientConnection) -> None:
        while True:
            self._trackers[stream].arrived(await next_arrivals(stream), perf_counter())
            self._progress.set()

    async def _until_unsettled_below(self, limit: int) -> None:
        while max(tracker.unsettled for tracker in self._trackers.values()) >= limit:
            self._progress.clear()
            try:
                async with asyncio.timeout(_SILENCE_S):
                    await self._progress.wait()
            except TimeoutError:
                problem = f"events are missing, and none has arrived for {_SILENCE_S} s"
                raise RunFailed(problem, "they were lost, or the server is stuck") from None
