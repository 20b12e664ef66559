"""Measures how long `serve` takes to start, by size of state and length of log."""

from __future__ import annotations

import asyncio
import statistics
from time import perf_counter
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.connection import connections
from pubsub_loadgen.broker.deployment import (
    client_tls,
    next_events,
    open_stream,
    serving,
    subscribe,
)
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.request_source import RequestSource
from pubsub_loadgen.broker.server_process import temporary_folder
from pubsub_loadgen.report.result import Cell, Result, at_most, bars
from pubsub_loadgen.workloads import Filter, generate
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import MIB

_OWNER = Identity("carrier", "dispatch", roles=frozenset({"publish", "subscribe"}))
_FACTOR = 10
_BATCH = 1000
_NO_CHECKPOINTS = ("--checkpoint-bytes", str(1024 * 1024 * MIB))
_LAST_EVENT = {"last": True}
_LAST_FILTER: Filter = [{"key": "last", "op": "eq", "val": True}]
_CHECK_S = 30


class Size(NamedTuple):
    subscriptions: int
    events: int  # Published in each round.
    starts: int


FULL = Size(20_000, 100_000, starts=3)
QUICK = Size(100, 1000, starts=1)


class _Case(NamedTuple):
    subscriptions: int
    rounds: int  # Each round writes every subscription again, and then publishes events.
    flags: tuple[str, ...] = ()


async def measure(size: Size) -> Result:
    usual = size.subscriptions
    cases = {
        "base": _Case(usual, 1),
        f"history x {_FACTOR}": _Case(usual, _FACTOR),
        f"state x {_FACTOR}": _Case(_FACTOR * usual, 1),
        f"history x {_FACTOR}, no checkpoints": _Case(usual, _FACTOR, _NO_CHECKPOINTS),
    }
    rows: list[list[Cell]] = []
    times_s = []
    for name, case in cases.items():
        with temporary_folder() as folder:
            cursor = await _fill_log(folder, case, size.events)
            starts_s = [await _time_start(folder, case, cursor) for _ in range(size.starts)]
        times_s.append(statistics.median(starts_s))
        rows.append([name, round(times_s[-1], 2), case.subscriptions, case.rounds * size.events])
    base, long_history, large_state, _ = times_s
    return report(
        "From starting `serve` until it is ready",
        ["log", "s", "subscriptions", "events"],
        rows,
        at_most(f"history x {_FACTOR}, against the base", long_history / base, 1.25),
        at_most(f"state x {_FACTOR}, against the base", large_state / base, _FACTOR),
        plot=bars("log", ["s"]),
        note=f"A history x {_FACTOR} has that many times the events, and puts each subscription "
        f"that many times. A time is the median of {size.starts}, with the log in the page cache, "
        "and includes starting Python and a matcher. The last row shows what checkpoints save.",
    )


async def _fill_log(folder: Folder, case: _Case, events: int) -> str:
    """Fills the folder's log. Returns the cursor just before its last event."""
    filters, pool = generate("fleet", case.subscriptions - 1, _BATCH)
    source, tls = RequestSource(pool, _BATCH), client_tls(folder, _OWNER)
    with serving(folder, *case.flags) as server:
        for _ in range(case.rounds):
            await subscribe(server.port, tls, [*filters, _LAST_FILTER])
            async with connections(1, server.port, tls) as [connection]:
                for request in range(events // _BATCH):
                    response = await connection.publish(source.body(request + 1))
        async with connections(1, server.port, tls) as [connection]:
            await connection.publish(orjson.dumps(_LAST_EVENT))
    return str(orjson.loads(response)["cursor"])


async def _time_start(folder: Folder, case: _Case, cursor: str) -> float:
    """Times one start, then checks that the last subscription still delivers the last event."""
    tls, query = client_tls(folder, _OWNER), f"subscription={case.subscriptions - 1}&after={cursor}"
    start_s = perf_counter()
    with serving(folder, *case.flags) as server:
        took_s = perf_counter() - start_s
        async with await open_stream(server.port, tls, query=query) as stream:
            try:
                async with asyncio.timeout(_CHECK_S):
                    got = await next_events(stream)
            except TimeoutError:
                got = []
    if [each["data"] for each in got] != [_LAST_EVENT]:
        raise WrongDelivery("after a start, the last subscription did not yield the last event")
    return took_s
