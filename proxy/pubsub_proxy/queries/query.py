"""One page of one query.

It has two steps. The first scans the log for the positions of the page's events, which may take
seconds. The second has those events matched again for their views, and is repeated if a rule
changes meanwhile. So a page obeys every change that was answered before it, as a frame does.

Most of an index's candidates end up on the page, so the first step gets their views too. The second
then only checks that no rule has changed.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import orjson

from pubsub_policy.audience import audiences_of
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.indexes.plan import Reader
from pubsub_proxy.indexes.selection import Met
from pubsub_proxy.log.cursors import CURSOR_CHARS
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.matching.pool import Pool
from pubsub_proxy.matching.ranges import Batches, Ranges, Stretch, Trimmed
from pubsub_proxy.queries.latest import LatestPage
from pubsub_proxy.queries.matching import Hit, Matching
from pubsub_proxy.queries.requests import QueryRequest
from pubsub_proxy.queries.settings import QuerySettings
from pubsub_proxy.queries.views import Viewed, Views, Withdrawn
from pubsub_proxy.state.state import State
from pubsub_schemas.filter_warnings import warnings_field
from pubsub_schemas.identity import Identity
from pubsub_schemas.times import SECOND_NS


class QueryContext(NamedTuple):
    settings: QuerySettings
    state: State
    reader: LogReader
    pool: Pool
    router: Router


class _Found(NamedTuple):
    positions: list[int]  # In the page's order.
    has_more: bool
    has_gap: bool  # Retention has dropped events that the query asks for.
    has_skipped: bool  # An event that kills matchers might have been on the page.
    as_of: str | None = None  # The cursor of `latest`.


class Query:
    def __init__(self, context: QueryContext, identity: Identity, request: QueryRequest) -> None:
        self._settings, self._state, self._reader, pool, self._router = context
        self._log = self._reader.log
        self._identity, self._org = identity, identity.org
        self._audiences = audiences_of(identity)
        self._request = request
        self._matching = Matching(pool, self._router, identity, request)
        bytes_max = self._settings.max_query_page_bytes
        self._views = Views(self._log, self._router, self._matching, identity, bytes_max)

    async def page(self) -> dict[str, Any]:
        while True:
            with suppress(Trimmed, Withdrawn):
                can_reach = self._router.reach.test_for(self._audiences, [self._org])
                ranges = Ranges(self._reader, self._router.scheduler, self._org, can_reach)
                viewed = Viewed(self._router.revision(), self._settings.max_query_page_bytes)
                find = self._search if self._request.by is None else self._latest
                found = await find(ranges, viewed)
                return self._render(found, await self._views.of(found.positions, ranges, viewed))

    async def _search(self, ranges: Ranges, viewed: Viewed) -> _Found:
        request, log = self._request, self._log
        after, through, has_gap = 0, await self._horizon(), False
        if request.from_ns is not None:
            after = await self._reader.position_at(self._org, request.from_ns - 1)
        if request.until_ns is not None:
            through = min(through, await self._reader.position_at(self._org, request.until_ns - 1))
        if request.after is not None and request.is_newest_first:
            through = min(through, await log.locate(request.after, "after") - 1)
        elif request.after is not None:
            resumed = await log.locate(request.after, "after")
            after, has_gap = max(after, resumed), resumed < log.start.last_event
        after = max(after, log.start.position)

        positions, has_skipped = list[int](), False
        stretch = Stretch(after, through, request.is_newest_first)
        async with aclosing(self._hits(ranges, viewed, stretch)) as batches:
            async for hits in batches:
                for hit in hits[:: -1 if request.is_newest_first else 1]:
                    if len(positions) == request.limit:
                        break
                    if hit.is_skipped:
                        has_skipped = True
                    else:
                        positions.append(hit.position)
                if len(positions) == request.limit:
                    break
        if request.from_ns is not None:
            has_gap |= self._state.retention.has_dropped_since(request.from_ns)
        # A full page has a `next` even if nothing follows, since finding that out may take long.
        return _Found(positions, len(positions) == request.limit, has_gap, has_skipped)

    async def _latest(self, ranges: Ranges, viewed: Viewed) -> _Found:
        """`next` is the cursor of a page's last item, and then the cursor that all are as of."""
        request, log = self._request, self._log
        after, through = 0, await self._horizon()
        as_of = await log.cursor_at(through)
        if request.after is not None:
            after = await log.locate(request.after[:CURSOR_CHARS], "after")
            first_through = await log.locate(first_as_of := request.after[CURSOR_CHARS:], "after")
            if first_through <= through:
                through, as_of = first_through, first_as_of
        page = LatestPage(request.limit, self._settings.max_query_keys)
        stretch = Stretch(max(after, log.start.position), through, is_newest_first=True)
        async with aclosing(self._hits(ranges, viewed, stretch, page.met)) as batches:
            async for hits in batches:
                await self._router.scheduler.run(self._org, page.add(hits))
        has_gap = request.after is not None and after < log.start.last_event
        return _Found(list(page.positions), page.has_more, has_gap, page.has_skipped, as_of)

    async def _hits(
        self, ranges: Ranges, viewed: Viewed, stretch: Stretch, met: Met | None = None
    ) -> AsyncGenerator[list[Hit], None]:
        """`latest` has each part's hits before the next is looked up, so that `met` is current."""
        router, request = self._router, self._request
        now_ns = router.expiry.now_ns()
        reader = Reader(self._identity, [request.filter], request.by, request.delay_s, now_ns)
        plan = await router.selector.plan(reader, router.reach.granting(self._identity))
        async with aclosing(router.selector.walk(plan, stretch, met)) as parts:
            async for part in parts:
                is_indexed = plan is not None if met is None else part.candidates is not None
                with_views = is_indexed and viewed.has_room
                # A search goes on to the later parts while this one is being matched.
                source = ranges.batches(part) if met is not None else _on_from(part, parts, ranges)
                async with aclosing(self._matching.hits(source, with_views)) as batches:
                    async for hits in batches:
                        viewed.add(hits if with_views else ())
                        yield hits

    async def _horizon(self) -> int:
        """The last position that the caller may read."""
        if not self._request.delay_s:
            return self._log.head
        delay_ns = round(self._request.delay_s * SECOND_NS)
        return await self._reader.position_at(self._org, self._router.read_clock() - delay_ns)

    def _render(self, found: _Found, deliveries: list[Delivery]) -> dict[str, Any]:
        with self._router.scheduler.timing(self._org):
            items = [
                orjson.Fragment(b'{"cursor":"%b",%b,"data":%b}' % (cursor, envelope, data))
                for _, cursor, _, envelope, _, data, _ in deliveries
            ]
        cursor = deliveries[-1][1].decode() if deliveries else ""
        page = {"items": items, "next": cursor + (found.as_of or "") if found.has_more else None}
        optional = {"cursor": found.as_of, "gap": found.has_gap, "unmatchable": found.has_skipped}
        given = {name: value for name, value in optional.items() if value}
        return page | given | warnings_field(self._request.warnings)


async def _on_from(first: Stretch, later: AsyncIterator[Stretch], ranges: Ranges) -> Batches:
    part: Stretch | None = first
    while part is not None:
        async with aclosing(ranges.batches(part)) as batches:
            async for batch in batches:
                yield batch
        part = await anext(later, None)
