"""The routes of the SELIS REST port."""

from __future__ import annotations

import re
import uuid

from pubsub_proxy.adapters.selis.callers import CALL_BYTES_MAX, Call, read_call
from pubsub_proxy.adapters.selis.publications import event_of
from pubsub_proxy.adapters.selis.rules import filter_of
from pubsub_proxy.net.http.application import Application
from pubsub_proxy.net.http.bodies import Body, BodyBudget
from pubsub_proxy.net.http.origins import PREFLIGHT_HEADERS, Origins
from pubsub_proxy.net.http.replies import Reply, ok
from pubsub_proxy.net.http.request import Query, Request
from pubsub_proxy.service.gateway import Service
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Forbidden, Invalid, NotFound
from pubsub_schemas.identity import Owner
from pubsub_schemas.limits import MIB

# Memory for the bodies of /publish. It is separate from the main port's budget, because callers
# with no credential can fill it.
_BUDGET_BYTES = 64 * MIB
_HOST = re.compile(rb"([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?")
_GREETING = Reply(200, [(b"content-type", b"text/plain")], b"PubSub-SGX serves SELIS here\n")


class Rest(Application):
    def __init__(
        self,
        service: Service,
        publisher: Owner | None,
        socket_ports: dict[str, int],
        origins: Origins,
    ) -> None:
        super().__init__(origins)
        self._service = service
        self._publisher = publisher
        self._socket_ports = socket_ports
        self._budget = BodyBudget(_BUDGET_BYTES)

    def _body_of(self, request: Request) -> Body:
        if request.path == "/publish":
            return Body(request, self._budget, self._service.settings.max_request_bytes)
        # The limit on unauthenticated connections bounds how many of these are read at once. If
        # they shared a budget, slow senders could fill it and shut the others out.
        return Body(request, BodyBudget(CALL_BYTES_MAX), CALL_BYTES_MAX)

    async def _route(self, request: Request, body: Body) -> Reply:
        if request.websocket is not None:
            raise NotFound("this port has no websocket", "open the `wsport` of /subscribe")
        Query(request, ())  # Refuses any query parameter.
        match request.method, request.path:
            case "POST", "/publish":
                await self._publish(request, body)
                return ok({})
            case "POST", "/subscribe":
                return await self._subscribe(await self._read_call(request, body), request.headers)
            case "POST", "/unsubscribe":
                call = await self._read_call(request, body)
                await call.subscriber.unsubscribe(call.name)
                return ok({})
            case "GET" | "HEAD", "/":
                return _GREETING
            case "OPTIONS", _:
                return Reply(204, PREFLIGHT_HEADERS)
        raise NotFound("there is no such route", "POST to /publish, /subscribe or /unsubscribe")

    async def _publish(self, request: Request, body: Body) -> None:
        if self._publisher is None:
            fix = "the broker's operator must set `selis_publisher`"
            raise Forbidden("SELIS clients may not publish here", fix, code="no_selis_publisher")
        request.connection.charge_to(self._publisher.org)
        publish = self._service.trusted_publisher(self._publisher).prepare(to=[])
        await publish(await body.read(self._publisher.org), event_of)

    async def _read_call(self, request: Request, body: Body) -> Call:
        content = await body.read(org="")  # The caller's token is in the body.
        call = await read_call(content, self._service)
        request.connection.admit(call.org)
        return call

    async def _subscribe(self, call: Call, headers: dict[bytes, bytes]) -> Reply:
        # The client is told to connect to the host it used here, which it can reach and verify.
        if not (host := _HOST.fullmatch(headers.get(b"host", b""))):
            raise Invalid("Host", "this header is missing or is not a host", "check the client")
        constraints = filter_of(call.document.get("data"), self._service.settings)
        name = call.name or str(uuid.uuid4())
        await call.subscriber.subscribe(name, strict_json.dumps(constraints))
        return ok({"host": host[1].decode(), **self._socket_ports, "subscriptionId": name})
