"""What the role `subscribe` allows with the retained log: `search` and `latest`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pubsub_proxy.queries.query import Query, QueryContext
from pubsub_proxy.queries.requests import QueryRequest, parse_latest, parse_search
from pubsub_proxy.queries.settings import QuerySettings
from pubsub_proxy.service.roles import Role
from pubsub_schemas.errors import TooLarge
from pubsub_schemas.meter import Meter

_Parse = Callable[[bytes, QuerySettings, Meter], QueryRequest]


class Querier(Role):
    """Each method takes a request's body, and returns one page, as docs/queries.md describes."""

    ROLE = "subscribe"

    async def search(self, body: bytes) -> dict[str, Any]:
        return await self._page(parse_search, body)

    async def latest(self, body: bytes) -> dict[str, Any]:
        return await self._page(parse_latest, body)

    async def _page(self, parse: _Parse, body: bytes) -> dict[str, Any]:
        broker, org, settings = self._broker, self._owner.org, self._broker.settings
        if len(body) > settings.max_query_bytes:
            problem = f"the query has over {settings.max_query_bytes} bytes"
            raise TooLarge(problem, "split its lists over several queries")
        request = await broker.workers.run(org, len(body), partial(parse, body, settings))
        context = QueryContext(
            settings, broker.state, broker.log_reader, broker.pool, broker.router
        )
        await broker.log_writer.read_barrier()
        async with broker.query_admission.turn(org):
            page = await Query(context, self._credential.identity, request).page()
        broker.state.check_admitted(self._credential)
        return page
