"""Measures `search` and `latest`, on a log and on one that is a tenth as long."""

from __future__ import annotations

import statistics
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any, NamedTuple

import orjson

from pubsub_loadgen.broker.connection import HttpConnection, connections
from pubsub_loadgen.broker.deployment import Deployment, client_tls, serving
from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.server_process import temporary_folder
from pubsub_loadgen.report.result import Cell, Result, at_most
from pubsub_loadgen.workloads import Event
from pubsub_schemas.identity import Identity

_READER = Identity("shipper", "portal", roles=frozenset({"subscribe"}))
_POLICY = {"group": "org:shipper"}
# A start reads, and so caches, what follows the last checkpoint.
_FLAGS = "--max-query-s", "300", "--checkpoint-bytes", "1000000"
_DEPOTS = 200
_PAGE_ITEMS = 1000
_RANGE_REQUESTS = 4


class Size(NamedTuple):
    requests: int  # In the shorter log.
    events_a_request: int
    trucks: int
    ranges: int  # Each is searched once, so that none is in the proxy's cache from an earlier try.
    warm_ups: int


FULL = Size(requests=100, events_a_request=1000, trucks=10_000, ranges=14, warm_ups=100)
QUICK = Size(requests=10, events_a_request=100, trucks=300, ranges=2, warm_ups=1)


def _event(number: int, trucks: int) -> Event:
    return {
        "n": number,
        "truck": f"truck-{number % trucks}",
        "depot": number % _DEPOTS,
        "lat": 48 + number * 7 % 5000 / 1000,
        "lon": 4 + number * 13 % 9000 / 1000,
        "status": "moving",
    }


class _Log:
    """One broker's events, and a partner's queries of them, whose answers it checks."""

    reader: HttpConnection

    def __init__(self, size: Size, requests: int) -> None:
        self._size = size
        self._requests = requests
        self._times: dict[int, str] = {}  # Of the requests at which a range starts or ends.
        self.events = requests * size.events_a_request
        self.starts = [index * requests // size.ranges for index in range(size.ranges)]

    async def fill(self, publisher: HttpConnection) -> None:
        bounds = {*self.starts, *(start + _RANGE_REQUESTS for start in self.starts)}
        for request in range(self._requests):
            events = (_event(each, self._size.trucks) for each in self._numbers(request, 1))
            await publisher.publish(b"\n".join(map(orjson.dumps, events)))
            if request in bounds:
                page = await self._page("search", {"order": "newest", "limit": 1})
                self._times[request] = page["items"][0]["time"]

    async def search_s(self, start: int) -> float:
        """The time to find one depot's events in the range that starts with this request."""
        query = {
            "filter": [{"key": "depot", "op": "eq", "val": 0}],
            "from": self._times[start],
            "until": self._times[start + _RANGE_REQUESTS],
        }
        expected = [each for each in self._numbers(start, _RANGE_REQUESTS) if each % _DEPOTS == 0]
        return await self._first_page_s("search", query, expected)

    async def latest_s(self) -> float:
        """The time of the first page, which scans the whole log."""
        expected = list(range(self.events - self._size.trucks, self.events))
        return await self._first_page_s("latest", {"by": "truck"}, expected)

    async def _first_page_s(self, kind: str, query: dict[str, Any], expected: list[int]) -> float:
        start_s = perf_counter()
        page = await self._page(kind, query)
        took_s, items = perf_counter() - start_s, page["items"]
        while page["next"] is not None:
            page = await self._page(kind, {**query, "after": page["next"]})
            items += page["items"]
        if [each["data"] for each in items] != [_event(n, self._size.trucks) for n in expected]:
            raise WrongDelivery(f"`{kind}` did not give just the events that it should")
        return took_s

    async def _page(self, kind: str, query: dict[str, Any]) -> Any:
        body = orjson.dumps({"limit": _PAGE_ITEMS, **query})
        return orjson.loads(await self.reader.call(f"POST /v1/events:{kind}".encode(), body))

    def _numbers(self, first_request: int, requests: int) -> range:
        step = self._size.events_a_request
        return range(first_request * step, (first_request + requests) * step)


@asynccontextmanager
async def _filled(size: Size, requests: int) -> AsyncIterator[_Log]:
    """A broker that has just restarted, or else a short log would be in its cache, whole."""
    log = _Log(size, requests)
    with temporary_folder() as folder:
        with serving(folder, *_FLAGS) as server:
            await (broker := Deployment(folder, server)).put_policy("shipper", _POLICY)
            tls = client_tls(folder, _READER)
            async with (
                connections(1, server.port, broker.publisher_tls) as [publisher],
                connections(1, server.port, tls) as [log.reader],
            ):
                await log.fill(publisher)
        with serving(folder, *_FLAGS) as server:
            async with connections(1, server.port, tls) as [log.reader]:
                yield log


async def measure(size: Size) -> Result:
    # The longer log is filled first, since an idle connection would not outlast that.
    async with _filled(size, 10 * size.requests) as long, _filled(size, size.requests) as short:
        searches_s: dict[_Log, list[float]] = {short: [], long: []}
        # The logs take turns, so that whatever else the machine does slows both alike.
        for index in [0] * size.warm_ups + list(range(1, size.ranges)):
            for log, times_s in searches_s.items():
                times_s.append(await log.search_s(log.starts[index]))
        search_s = {log: statistics.median(s[size.warm_ups :]) for log, s in searches_s.items()}
        rows: list[list[Cell]] = []
        for log in (short, long):
            latest_s = statistics.median([await log.latest_s() for _ in range(3)])
            rows.append([log.events, search_s[log] * 1000, latest_s, round(log.events / latest_s)])
    return report(
        f"Queries over the positions of {size.trucks:,} trucks",
        ["events in the log", "search, ms", "latest, s", "events/s that latest scans"],
        rows,
        at_most(
            "a search's time on the longer log, over that on the shorter",
            search_s[long] / search_s[short],
            1.5,
        ),
        note=f"A partner reads under a policy, through one matcher. A search is of a time range "
        f"with {_RANGE_REQUESTS * size.events_a_request:,} events, of which one in {_DEPOTS} "
        "matches; its time is the median over ranges that are spread across the log, after a "
        "restart. That of `latest` is the median of three first pages. Every answer is checked, on "
        "all its pages.",
    )
