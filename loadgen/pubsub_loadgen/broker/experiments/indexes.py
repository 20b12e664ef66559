"""Measures what indexes gain, beside databases and on a tenth of the log, and what they cost."""

from __future__ import annotations

import asyncio
import ssl
import statistics
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import orjson
import psutil

from pubsub_loadgen.broker import deployment
from pubsub_loadgen.broker.connection import HttpConnection, connections
from pubsub_loadgen.broker.deployment import Deployment, client_tls, deployed, serving
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.position_log import Peer, PositionLog, in_duckdb, in_sqlite
from pubsub_loadgen.broker.server_process import temporary_folder
from pubsub_loadgen.report.result import Cell, Result, at_most
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import MIB

_SUBSCRIBE = frozenset({"subscribe"})
_SUPPORT = Identity("support", "desk", roles=_SUBSCRIBE)
_OWN_GOODS = [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]
_POLICIES: dict[str, dict[str, Any]] = {
    "support": {"group": "org:support"},
    "customers": {"group": "*/portal", "filter": _OWN_GOODS},
}
_PATHS = "truck", "customer"
_PEERS = {"SQLite": in_sqlite, "DuckDB": in_duckdb}
_POLL_S = 0.02
_PUBLISHERS = 4

_HISTORY, _REPLAY = "one truck's history", "a stream's replay of one truck"
_LISTED, _GRANTED = "latest of listed trucks", "latest of a customer's trucks, by its policy"


class Size(NamedTuple):
    log: PositionLog  # The longer one.
    events_a_request: int
    tries: int  # Each asks for other trucks, so that none finds an earlier one's records cached.
    warm_ups: int
    published: int  # Events, for the rate of publishing.
    pairs: int


FULL = Size(PositionLog(10_000_000, 100_000, 500, 40, 100), 500, 9, 10, 600_000, 5)
QUICK = Size(PositionLog(20_000, 200, 10, 4, 5), 50, 1, 0, 1000, 1)


class _Broker:
    """One broker with the events and their indexes. Every answer is compared with each peer's."""

    def __init__(self, broker: Deployment, log: PositionLog, peers: dict[str, Peer]) -> None:
        self._broker, self._log, self._peers = broker, log, peers
        self._support = client_tls(broker.folder, _SUPPORT)
        self.costs: dict[str, float] = {}

    async def times_s(self, attempt: int) -> dict[str, float]:
        """Ours by what was asked, and each peer's under its name and that."""
        tracked = self._log.tracked
        # Tracked trucks with neighbouring numbers may share their records, and so the cache.
        numbers = 2 * attempt, 2 * attempt + tracked // 2
        truck, other = (f"tracked-{each % tracked}" for each in numbers)
        # Likewise, a database has neighbouring customers' events in the same pages.
        customers = self._log.customers
        customer = attempt * 37 % customers
        trucks = self._log.trucks_of((customer + customers // 3) % customers)
        listed = [{"key": "truck", "op": "in", "val": trucks}]
        portal = Identity(f"customer-{customer}", "web", frozenset({"portal"}), _SUBSCRIBE)
        history = {"filter": _of_truck(truck)}
        cases: dict[str, tuple[Callable[[], Awaitable[_Timed]], Callable[[Peer], bytes]]] = {
            _HISTORY: (
                partial(self._query, self._support, "search", history),
                lambda peer: peer.history(truck),
            ),
            _REPLAY: (partial(self._replay, other), lambda peer: peer.history(other)),
            _LISTED: (
                partial(self._query, self._support, "latest", {"by": "truck", "filter": listed}),
                lambda peer: peer.latest_of_trucks(trucks),
            ),
            _GRANTED: (
                partial(
                    self._query, client_tls(self._broker.folder, portal), "latest", {"by": "truck"}
                ),
                lambda peer: peer.latest_of_customer(customer),
            ),
        }
        times_s = {}
        for name, (ask, ask_peer) in cases.items():
            times_s[name], items = await ask()
            for peer_name, peer in self._peers.items():
                start_s, expected = perf_counter(), ask_peer(peer)
                times_s[f"{peer_name} {name}"] = perf_counter() - start_s
                if _data_of(items) != _data_of(orjson.loads(expected)["items"]):
                    raise WrongDelivery(f"{name} differs from {peer_name}'s")
        return times_s

    async def round_trip_s(self) -> float:
        async with connections(1, self._broker.port, self._support) as [connection]:
            ask = partial(connection.call, b"GET /healthz", b"")
            return statistics.median([await _time_s(ask) for _ in range(21)])

    def cache_files(self) -> None:
        """Has the kernel cache its files and the peers'. It may have dropped the older log's."""
        for path in filter(Path.is_file, self._broker.folder.path.rglob("*")):
            with path.open("rb") as file:
                while file.read(MIB):
                    pass

    def memory_bytes(self) -> int:
        return psutil.Process(self._broker.pid).memory_info().rss

    async def _query(self, tls: ssl.SSLContext, kind: str, query: dict[str, Any]) -> _Timed:
        body = orjson.dumps({"limit": 1000, **query})
        async with connections(1, self._broker.port, tls) as [connection]:
            await connection.call(b"GET /v1/whoami", b"")  # The handshake ends with this.
            start_s = perf_counter()
            page = await connection.call(f"POST /v1/events:{kind}".encode(), body)
            return perf_counter() - start_s, orjson.loads(page)["items"]

    async def _replay(self, truck: str) -> _Timed:
        """From the stream's first frame until it has the truck's last event."""
        port, body = self._broker.port, {"filter": _of_truck(truck), "start": "earliest"}
        async with connections(1, port, self._support) as [connection]:
            await connection.call(f"PUT /v1/subscriptions/{truck}".encode(), orjson.dumps(body))
            stream = await deployment.open_stream(
                port, self._support, None, f"subscription={truck}"
            )
            start_s, events = perf_counter(), list[Any]()
            while len(events) < self._log.history:
                events += await deployment.next_events(stream)
            took_s = perf_counter() - start_s
            await deployment.drop(stream)
            await connection.call(f"DELETE /v1/subscriptions/{truck}".encode(), b"")
        return took_s, events


_Timed = tuple[float, list[Any]]


def _data_of(items: list[Any]) -> list[Any]:
    return [each["data"] for each in items]


def _of_truck(truck: str) -> list[dict[str, str]]:
    return [{"key": "truck", "op": "eq", "val": truck}]


async def _time_s(work: Callable[[], Awaitable[object]]) -> float:
    start_s = perf_counter()
    await work()
    return perf_counter() - start_s


async def _index(owner: HttpConnection, path: str) -> None:
    """Defines the index, if need be, and waits until it is ready."""
    await owner.call(f"PUT /v1/indexes/{path}".encode(), orjson.dumps({"path": path}))
    route = f"GET /v1/indexes/{path}".encode()
    while not orjson.loads(await owner.call(route, b""))["ready"]:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_S)


async def _settled_bytes(broker: Deployment) -> int:
    """The size of the index files, once merging has stopped changing them."""
    folder, before = broker.folder.path / "indexes", None
    while before != (files := set(folder.glob("*/*"))) or _is_busy(broker):
        before = files
    return sum(each.stat().st_size for each in files)


def _is_busy(broker: Deployment) -> bool:
    return psutil.Process(broker.pid).cpu_percent(interval=0.3) > 10


@asynccontextmanager
async def _filled(log: PositionLog, events_a_request: int) -> AsyncIterator[_Broker]:
    """A broker that has just restarted, or else a short log would be in its cache."""
    with temporary_folder() as folder, ExitStack() as stack:

        def load_peers() -> dict[str, Peer]:
            return {
                name: stack.enter_context(closing(load(folder.path, log)))
                for name, load in _PEERS.items()
            }

        with serving(folder) as server:
            broker = Deployment(folder, server)
            for name, policy in _POLICIES.items():
                await broker.put_policy(name, policy)
            async with connections(1, server.port, broker.publisher_tls) as [owner]:
                for first in range(0, log.events, events_a_request):
                    await owner.publish(log.lines(range(first, first + events_a_request)))
                build_s = await _time_s(partial(_index, owner, _PATHS[0]))
            disk_share = await _settled_bytes(broker) / folder.log.stat().st_size
            async with connections(1, server.port, broker.publisher_tls) as [owner]:
                # Neither is timed, so they may share the machine.
                peers, _ = await asyncio.gather(
                    asyncio.to_thread(load_peers), _index(owner, _PATHS[1])
                )
            await _settled_bytes(broker)
        start_s = perf_counter()
        with serving(folder) as server:
            broker = Deployment(folder, server)
            async with connections(1, server.port, broker.publisher_tls) as [owner]:
                for path in _PATHS:
                    await _index(owner, path)
            filled = _Broker(broker, log, peers)
            filled.costs = {"build": build_s, "disk": disk_share, "start": perf_counter() - start_s}
            yield filled


async def _publishing_s(bodies: list[bytes], is_indexed: bool) -> float:
    with deployed() as broker:
        async with connections(_PUBLISHERS, broker.port, broker.publisher_tls) as publishers:
            if is_indexed:
                await _index(publishers[0], _PATHS[0])
            pending = iter(bodies)

            async def send(publisher: HttpConnection) -> None:
                for body in pending:
                    await publisher.publish(body)

            return await _time_s(lambda: asyncio.gather(*map(send, publishers)))


async def _publishing_slowdown(size: Size) -> float:
    step = size.events_a_request
    bodies = [size.log.lines(range(at, at + step)) for at in range(0, size.published, step)]
    ratios = [
        await _publishing_s(bodies, True) / await _publishing_s(bodies, False)
        for _ in range(size.pairs)
    ]
    return statistics.median(ratios)


async def measure(size: Size) -> Result:
    slowdown = await _publishing_slowdown(size)
    tenth = size.log._replace(events=size.log.events // 10)
    async with (
        _filled(size.log, size.events_a_request) as long,
        _filled(tenth, size.events_a_request) as short,
    ):
        for broker in short, long:
            await asyncio.to_thread(broker.cache_files)
        tried = {broker: defaultdict[str, list[float]](list) for broker in (short, long)}
        # The logs take turns, so that whatever else the machine does slows both alike.
        for attempt in range(size.warm_ups + size.tries):
            for broker, by_name in tried.items():
                for name, took_s in (await broker.times_s(attempt)).items():
                    by_name[name].append(1000 * took_s)
        trip_ms = 1000 * await long.round_trip_s()
        memory = [each.memory_bytes() / MIB for each in (short, long)]
    short_ms, ms = (
        {name: statistics.median(each[size.warm_ups :]) for name, each in by_name.items()}
        for by_name in tried.values()
    )
    names = _HISTORY, _REPLAY, _LISTED, _GRANTED
    rows: list[list[Cell]] = [
        [f"{n}, ms", short_ms[n], ms[n], *(ms[f"{peer} {n}"] for peer in _PEERS)] for n in names
    ]
    costs = {
        "building one index, s": [each.costs["build"] for each in (short, long)],
        "from a start until both are ready, s": [each.costs["start"] for each in (short, long)],
        "the proxy's memory at the end, MiB": memory,
    }
    rows += [[name, *both, *(None for _ in _PEERS)] for name, both in costs.items()]
    return report(
        f"Indexes over {size.log.events:,} positions of {size.log.trucks:,} trucks",
        ["measure", "a tenth of the log", "the whole log", *_PEERS],
        rows,
        *(
            at_most(f"{n}, less a round trip, over {p}", (ms[n] - trip_ms) / ms[f"{p} {n}"], 5)
            for p in _PEERS
            for n in (_HISTORY, _LISTED, _GRANTED)
        ),
        *(at_most(f"{n}, over a tenth of the log", ms[n] / short_ms[n], 1.5) for n in names),
        at_most("time to publish with an index, over that without", slowdown, 1.15),
        at_most("one index's size over the log's", long.costs["disk"], 0.2),
        at_most("memory, over that with a tenth of the log", memory[1] / memory[0], 1.5),
        note=f"Events of about {len(size.log.event(size.log.events - 1))} bytes come "
        f"{size.events_a_request} to a request, with indexes on `truck` and `customer`. A history "
        f"has {size.log.history} events in either log, and a customer has "
        f"{size.log.trucks // size.log.customers} trucks. Times are medians after a restart, each "
        "for other trucks, and every answer is compared with the databases'. Those have the whole "
        "log's events in clear, with indexes on the same fields, in the benchmark's own process, "
        "and answer with JSON too. SQLite has its file mapped into memory. All files are in the "
        "kernel's cache. "
        f"Publishing is flat out over {_PUBLISHERS} connections; the index then lags, and catches "
        "up afterwards.",
    )
