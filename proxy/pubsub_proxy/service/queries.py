"""What the role `subscribe` allows with the retained log: queries, and retained messages."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pubsub_proxy.queries.query import Query, QueryContext
from pubsub_proxy.queries.requests import QueryRequest, parse_latest, parse_search
from pubsub_proxy.queries.retained import Orgs, RetainedReader
from pubsub_proxy.queries.settings import QuerySettings
from pubsub_proxy.service.roles import Role
from pubsub_schemas.errors import TooLarge
from pubsub_schemas.meter import Meter

__all__ = ["Querier", "RetainedReader"]

_Parse = Callable[[bytes, QuerySettings, Meter], QueryRequest]


class Querier(Role):
    """A query takes a request's body, and returns one page. See docs/reference/queries.md."""

    ROLE = "subscribe"

    async def search(self, body: bytes) -> dict[str, Any]:
        return await self._page(parse_search, body)

    async def latest(self, body: bytes) -> dict[str, Any]:
        return await self._page(parse_latest, body)

    def retained(
        self, topic_filter: str, orgs: Orgs, through: int, having: str = "[]"
    ) -> RetainedReader:
        """The retained messages up to a position that this proxy has reached.

        Both filters must be valid. `having` is JSON: a message that fails it is left out, and no
        earlier one takes its place.
        """
        broker = self._broker
        return RetainedReader(
            *(self._context(), broker.query_admission, broker.workers, self._credential),
            *(topic_filter, orgs, through, having),
        )

    def _context(self) -> QueryContext:
        broker = self._broker
        return QueryContext(
            broker.settings, broker.state, broker.log_reader, broker.pool, broker.router
        )

    async def _page(self, parse: _Parse, body: bytes) -> dict[str, Any]:
        broker, org, settings = self._broker, self._owner.org, self._broker.settings
        if len(body) > settings.max_query_bytes:
            problem = f"the query has over {settings.max_query_bytes} bytes"
            raise TooLarge(problem, "split its lists over several queries")
        request = await broker.workers.run(org, len(body), partial(parse, body, settings))
        await broker.log_writer.read_barrier()
        async with broker.query_admission.turn(org):
            page = await Query(self._context(), self._credential.identity, request).page()
        # The body may have come, and events with it, long after the credential was checked.
        self._credential.check_current(time.time())
        broker.state.check_admitted(self._credential)
        return page
