"""Bounds how many queries run at once, and for how long."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from pubsub_proxy.queries.settings import QuerySettings
from pubsub_schemas.errors import OverQuota, QueryTooCostly


class QueryAdmission:
    """Overflow: a query waits for its turn, for as long as one may run, and then gets 429."""

    def __init__(self, settings: QuerySettings) -> None:
        self._settings = settings
        self._free = asyncio.Semaphore(settings.max_queries)
        self._shares = WeakValueDictionary[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def turn(self, org: str) -> AsyncIterator[None]:
        limit_s, has_begun = self._settings.max_query_s, False
        share = self._shares.setdefault(org, asyncio.Semaphore(self._settings.max_org_queries))
        try:
            async with asyncio.timeout(limit_s) as timeout, share, self._free:
                has_begun = True
                timeout.reschedule(asyncio.get_running_loop().time() + limit_s)
                yield
        except TimeoutError:
            if has_begun:
                fix = "ask for a shorter period, or for fewer items"
                raise QueryTooCostly(f"the query took over {limit_s} s", fix) from None
            problem = "too many queries are under way"
            raise OverQuota(problem, "send fewer at once", code="too_many_queries") from None
