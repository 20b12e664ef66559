"""Measures how long a subscriber with very many subscriptions takes to reopen its only stream."""

from __future__ import annotations

import asyncio
import ssl
import statistics
from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import orjson

from pubsub_loadgen import workloads
from pubsub_loadgen.broker.connection import connections
from pubsub_loadgen.broker.deployment import (
    Deployment,
    client_tls,
    deployed,
    next_events,
    subscribe,
)
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.reference_run import matches
from pubsub_loadgen.report.result import Result, at_most
from pubsub_loadgen.workloads import Event, Filter
from pubsub_schemas.identity import Identity

_OWNER = Identity("carrier", "dispatch", roles=frozenset({"publish", "subscribe"}))
_DELIVERY_TIMEOUT_S = 120


class Size(NamedTuple):
    subscriptions: int
    reopenings: int
    closed_s: float


FULL = Size(1_000_000, reopenings=3, closed_s=2)
QUICK = Size(500, reopenings=1, closed_s=0.1)


class _Probe(NamedTuple):
    event: Event
    ids: set[str]  # Of the subscriptions that it matches, by a plain scan.


async def measure(size: Size) -> Result:
    draw_filter, draw_event = workloads.sources("fleet", size.subscriptions, seed=1)
    probes = [_Probe(draw_event(), set()) for _ in range(1 + size.reopenings)]

    def scanned_filters() -> Iterator[Filter]:
        for index in range(size.subscriptions):
            # The last filter matches everything, so that every probe is delivered.
            constraints = draw_filter() if index < size.subscriptions - 1 else []
            for probe in probes:
                if matches(constraints, probe.event):
                    probe.ids.add(str(index))
            yield constraints

    with deployed(1, None, "--max-subscriptions", str(size.subscriptions)) as broker:
        tls, times_s = client_tls(broker.folder, _OWNER), []
        await subscribe(broker.port, tls, scanned_filters())
        for probe in probes:
            times_s.append(await _open_and_close(broker, tls, probe))
            await asyncio.sleep(size.closed_s)
    first_s, *again_s = times_s
    return report(
        f"Opening a stream over {size.subscriptions:,} fleet subscriptions",
        ["opening", "s"],
        [["the first", first_s], ["again, the median", statistics.median(again_s)]],
        at_most(f"s to reopen, the longest of {size.reopenings}", max(again_s), 1),
        note="The time runs from connecting until an event, published once the stream is ready, "
        "has arrived with the same matches as a plain scan gives. The first opening loads the "
        f"matcher. Before each later one, the owner has had no stream for {size.closed_s} s.",
    )


async def _open_and_close(broker: Deployment, tls: ssl.SSLContext, probe: _Probe) -> float:
    start_s = perf_counter()
    async with (
        await broker.open_stream(tls) as stream,
        connections(1, broker.port, tls) as [publisher],
    ):
        await publisher.publish(orjson.dumps(probe.event))
        try:
            async with asyncio.timeout(_DELIVERY_TIMEOUT_S):
                got = await next_events(stream)
        except TimeoutError:
            got = []
        took_s = perf_counter() - start_s
    if [_Probe(each["data"], set(each["subscriptions"])) for each in got] != [probe]:
        raise WrongDelivery("a new stream did not get an event with just the ids that it matches")
    return took_s
