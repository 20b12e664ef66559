"""One control request, and the way from its thread to the event loop that owns the broker."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any, TypeVar

import orjson
from flask import Response, request

from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.net.http.request import Query, Scope, check_path
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.state import table
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import Command
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Invalid

T = TypeVar("T")

Scrape = Callable[[], Coroutine[Any, Any, bytes]]  # Gives the metrics, in Prometheus's format.

PAGING = ("after", "limit")
_PAGE_ITEMS_MAX = 1000
_COUNT = re.compile(r"0*([1-9][0-9]{0,8})[0-9]*+")  # Nine digits show that it is over the maximum.


class Call:
    query: Query  # `begin` sets it.

    def __init__(
        self,
        broker: Broker,
        authenticator: Authenticator,
        scrape: Scrape,
        credential: Credential,
        body: bytes,
        scope: Scope,
    ) -> None:
        self.broker = broker
        self.settings = broker.settings
        self.tickets = authenticator.tickets
        self.trust = authenticator.trust
        self.scrape = scrape
        self.credential = credential
        self.owner = credential.identity.owner
        self.scope = scope
        self.body = body
        self._loop = asyncio.get_running_loop()

    def document(self) -> Any:
        return strict_json.loads(self.body)

    def flag(self, name: str) -> bool:
        """A query parameter that is `true` or `false`, and false if it is not given."""
        value = self.query.one(name)
        if value not in (None, "true", "false"):
            raise Invalid(name, "this is not a flag", "give true or false")
        return value == "true"

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def read(self, query: Callable[[State], T]) -> T:
        return self.wait(self.broker.read(self.credential, query))

    def write(self, command: Command[T]) -> T:
        return self.wait(self.broker.write(self.credential, command))

    def page(
        self, items: Callable[[State], Iterable[table.T]], show: Callable[[table.T], object]
    ) -> Response:
        limit = _COUNT.fullmatch(self.query.one("limit") or str(_PAGE_ITEMS_MAX))
        if limit is None:
            raise Invalid("limit", "this is not a count", f"give 1 to {_PAGE_ITEMS_MAX}")
        # Only the copy is made on the loop. The items themselves never change.
        everything = self.read(lambda state: list(items(state)))
        count = min(int(limit[1]), _PAGE_ITEMS_MAX)
        page = table.page_of(everything, self.query.one("after") or "", count)
        return answer({"items": [show(item) for item in page.items], "next": page.next})


def begin(
    role: str | None, *, or_anonymous: bool = False, parameters: Collection[str] = ()
) -> Call:
    """The current request, once its caller is known to have the role, if the route needs one."""
    call: Call = request.environ["asgi.scope"]["call"]
    if role is not None:
        call.credential.require(role, or_anonymous=or_anonymous)
    elif not or_anonymous:
        call.credential.require_identity()
    check_path(call.scope)
    call.query = Query(call.scope, parameters)
    return call


def answer(
    document: object, status: int = 200, location: str | None = None, etag: str | None = None
) -> Response:
    given = {"Cache-Control": "no-store", "Location": location, "ETag": etag}
    headers = {name: value for name, value in given.items() if value is not None}
    return Response(orjson.dumps(document), status, headers, content_type="application/json")


def no_content() -> Response:
    return Response(status=204)
