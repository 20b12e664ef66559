"""Compares one proxy with three that all write to one log on a three-node JetStream cluster."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager
from functools import partial
from time import perf_counter
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.connection import HOST, HttpConnection, connections
from pubsub_loadgen.broker.deployment import Deployment, client_tls, deployed, next_events, serving
from pubsub_loadgen.broker.driver import Load, Route, drive
from pubsub_loadgen.broker.errors import run
from pubsub_loadgen.broker.jetstream import find_server
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_loadgen.broker.server_process import Server, running, temporary_folder
from pubsub_loadgen.broker.tracker import Arrival
from pubsub_loadgen.report.result import Cell, Result, Target, at_least
from pubsub_loadgen.workloads import Event, generate
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

_SUBSCRIBER = Identity("shipper", "dispatch", roles=frozenset({"subscribe"}))
# Only one event in this many matches the subscription. That keeps delivery cheap, and is enough to
# detect a request that is lost, repeated or reordered.
_MARK_EVERY = 50
_MARKED = [{"key": "marked", "op": "eq", "val": True}]
_LARGE_BODY = b"\n".join([orjson.dumps({"padding": "x" * (256 * KIB - 20)})] * 16)
_CONNECTIONS = {500: 12, 1: 96}  # Batch size to connections, summed over all proxies.
_NATS_READY = r"Listening for client connections on \S+:(\d+)"


class _ProxyStats:
    """Counts the requests that one proxy served, and keeps the longest response time."""

    def __init__(self) -> None:
        self.requests = 0
        self.longest_s = 0.0

    async def send(self, connection: HttpConnection, body: bytes) -> None:
        sent_s = perf_counter()
        await connection.publish(body)
        self.requests += 1
        self.longest_s = max(self.longest_s, perf_counter() - sent_s)


class _Outcome(NamedTuple):
    events_per_s: float
    proxy_stats: list[_ProxyStats]

    @property
    def cells(self) -> list[Cell]:
        requests = " / ".join(f"{stats.requests:,}" for stats in self.proxy_stats)
        longest_ms = round(1000 * max(stats.longest_s for stats in self.proxy_stats))
        return [round(self.events_per_s), requests, longest_ms]

    @property
    def evenness(self) -> float:
        """The request count of the least busy proxy, as a fraction of the busiest one's."""
        counts = [stats.requests for stats in self.proxy_stats]
        return min(counts) / max(counts)


def proxies(quick: bool) -> Result:
    return run(_compare(*((0.5, 0.2) if quick else (5, 1.5))))


async def _compare(seconds: float, warm_up_s: float) -> Result:
    fleet = generate("fleet", 1, 5000)[1]
    events = [{**event, "marked": i % _MARK_EVERY == 0} for i, event in enumerate(fleet)]
    loads = [Load(batch, count, seconds, warm_up_s) for batch, count in _CONNECTIONS.items()]
    with nats_cluster() as url, deployed(1, None, "--log", url) as first:
        await _subscribe(first)
        alone = [await _measure(first, [first.port], events, load) for load in loads]
        with (
            another_proxy(first, "--log", url) as second,
            another_proxy(first, "--log", url) as third,
        ):
            ports = [first.port, second.port, third.port]
            together = [await _measure(first, ports, events, load) for load in loads]
            mixed = await _measure(first, ports[:2], events, loads[-1], large_port=third.port)
    rows: list[list[Cell]] = []
    targets: list[Target] = []
    for load, one, three in zip(loads, alone, together, strict=True):
        case = f"batches of {load.batch}"
        rows += [[f"1 proxy, {case}", *one.cells], [f"3 proxies, {case}", *three.cells]]
        ratio = three.events_per_s / one.events_per_s
        targets.append(at_least(f"events/s, 3 proxies against 1, {case}", ratio, 0.7))
        targets.append(at_least(f"least against most served proxy, {case}", three.evenness, 0.5))
    rows.append(["3 proxies, batches of 1, the third 4 MiB", *mixed.cells])
    slowest_per_s = min(stats.requests for stats in mixed.proxy_stats) / (seconds + warm_up_s)
    targets.append(at_least("requests/s of the least served, beside 4 MiB", slowest_per_s, 1))
    return Result(
        title="Proxies that share a log on three JetStream servers: fleet events, flat out",
        columns=["case", "events/s", "requests by proxy", "longest request ms"],
        rows=rows,
        targets=targets,
        plot=None,
        notes=[
            f"Servers, proxies, matchers and the load generator share {os.cpu_count()} cores and "
            "one disk. The events of 4 MiB requests are not counted in events/s."
        ],
    )


async def _subscribe(broker: Deployment) -> None:
    await broker.put_policy("shipper", {"group": "org:shipper"})
    async with connections(1, broker.port, client_tls(broker.folder, _SUBSCRIBER)) as [connection]:
        await connection.call(b"PUT /v1/subscriptions/marked", orjson.dumps(_MARKED))


async def _measure(
    broker: Deployment,
    ports: list[int],
    events: Sequence[Event],
    load: Load,
    large_port: int | None = None,
) -> _Outcome:
    """Spreads the load over `ports`, while sending 4 MiB requests to `large_port`, if given."""

    async def receive() -> list[Arrival]:
        return [(each["data"][SEQ], each["subscriptions"]) for each in await next_events(stream)]

    async def send_large(stats: _ProxyStats, port: int) -> None:
        async with connections(1, port, broker.publisher_tls) as [connection]:
            while not driving.done():
                await stats.send(connection, _LARGE_BODY)

    proxy_stats = [_ProxyStats() for _ in ports]
    expected = [["marked"] if event["marked"] else None for event in events]
    async with AsyncExitStack() as stack:
        stream = await broker.open_stream(client_tls(broker.folder, _SUBSCRIBER))
        await stack.enter_async_context(stream)
        senders = []
        for stats, port in zip(proxy_stats, ports, strict=True):
            opening = connections(load.connections // len(ports), port, broker.publisher_tls)
            senders += [partial(stats.send, c) for c in await stack.enter_async_context(opening)]
        async with asyncio.TaskGroup() as tasks:
            route = Route(senders, receive, expected, broker.meter)
            driving = tasks.create_task(drive(route, events, load))
            if large_port is not None:
                proxy_stats.append(_ProxyStats())
                tasks.create_task(send_large(proxy_stats[-1], large_port))
    return _Outcome(driving.result().events_per_s, proxy_stats)


@contextmanager
def another_proxy(first: Deployment, *flags: str, python: str = sys.executable) -> Iterator[Server]:
    """Starts a proxy with the same keys as `first`. `flags` must name the log that they share."""
    with temporary_folder() as folder:
        shutil.copytree(first.folder.path, folder.path, dirs_exist_ok=True)
        with serving(folder, *flags, python=python) as server:
            yield server


@contextmanager
def nats_cluster() -> Iterator[str]:
    """Starts three clustered NATS servers, and yields their URLs, separated by commas."""
    with ExitStack() as reserved:
        sockets = [reserved.enter_context(socket.create_server((HOST, 0))) for _ in range(3)]
        routes = [f"{HOST}:{each.getsockname()[1]}" for each in sockets]
    with ExitStack() as stack:
        urls = []
        for number, route in enumerate(routes):
            folder = stack.enter_context(temporary_folder())
            settings = {
                "server_name": f"nats-{number}",
                "host": HOST,
                "port": -1,  # NATS picks a free port.
                "jetstream": {"store_dir": str(folder.path), "sync_interval": "always"},
                "cluster": {
                    "name": "bench",
                    "listen": route,
                    "routes": [f"nats://{each}" for each in routes],
                },
            }
            config = folder.path / "nats.conf"
            config.write_text(json.dumps(settings, indent=2, ensure_ascii=False))
            command = [find_server(), "--config", str(config)]
            server = stack.enter_context(running(command, _NATS_READY, folder))
            urls.append(f"nats://{HOST}:{server.port}")
        yield ",".join(urls)
