"""The main port's application: authenticates each request, and picks its route.

Publishing, streams, queries and enrolment are served on the event loop. All else goes to Flask, in
a thread.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import partial

from pubsub_proxy.adapters.http import cloudevents, control, stream
from pubsub_proxy.adapters.http.control import console, credentials
from pubsub_proxy.adapters.http.control.call import ControlCall
from pubsub_proxy.adapters.http.control.threads import Threads
from pubsub_proxy.adapters.http.sse import EventStream
from pubsub_proxy.adapters.http.websocket import WebSocketStream
from pubsub_proxy.net.http.application import Application
from pubsub_proxy.net.http.bodies import Body, BodyBudget
from pubsub_proxy.net.http.origins import Origins, preflight_headers
from pubsub_proxy.net.http.protocol import Handler
from pubsub_proxy.net.http.replies import Reply, created, ok
from pubsub_proxy.net.http.request import Query, Request
from pubsub_proxy.service.enrolment import Enrollee
from pubsub_proxy.service.gateway import Caller, Service
from pubsub_proxy.service.publishing import Publisher
from pubsub_proxy.service.queries import Querier
from pubsub_proxy.service.streams import Streamer
from pubsub_schemas.errors import NotFound

ReplyCounts = Counter[tuple[str, int, str]]  # By route, status and error code.

_QUERIES = {"/v1/events:search": Querier.search, "/v1/events:latest": Querier.latest}
_PUBLIC_PATHS = frozenset(
    {"/healthz", "/readyz", "/v1/attestation", "/openapi.json", "/asyncapi.json", "/", "/console"}
)


class App(Application):
    def __init__(
        self,
        service: Service,
        origins: tuple[str, ...],
        replies: ReplyCounts,
        mounted: Mapping[str, Handler],
    ) -> None:
        """`mounted` has other adapters' websockets, by path."""
        super().__init__(Origins(origins))
        self._service = service
        self._replies = replies
        self._mounted = mounted
        self._budget = BodyBudget()
        flask = control.create_app()
        self._routes = {_route_of(rule.rule) for rule in flask.url_map.iter_rules()}
        self._threads = Threads(flask, service.workers)

    def _body_of(self, request: Request) -> Body:
        settings, is_enrolment = self._service.settings, request.path == credentials.PATH
        bytes_max = settings.max_csr_bytes if is_enrolment else settings.max_request_bytes
        return Body(request, self._budget, bytes_max)

    async def _route(self, request: Request, body: Body) -> Reply | None:
        match request.method, request.path:
            case "POST", "/v1/events":
                return await self._publish(request, body)
            case "POST", path if path in _QUERIES:
                return await self._query(request, body)
            case "POST", credentials.PATH:
                return await self._enrol(request, body)
            case "GET", stream.PATH if request.websocket is None:
                await self._stream(request, EventStream(request))
            case "GET", stream.PATH if request.websocket is not None:
                await self._stream(request, WebSocketStream(request, request.websocket))
            case "GET", path if path in self._mounted:
                await self._mounted[path](request)
            case _ if request.websocket is not None:
                raise NotFound("there is no websocket at this path", f"open {stream.PATH}")
            case "GET" | "HEAD", "/healthz":  # Not in Flask: all its threads may await the log.
                return ok({"status": "ok"})
            case "OPTIONS", _ if request.cors:
                return Reply(204, preflight_headers(request.headers))
            case _:
                return await self._control(request, body)
        return None

    async def _publish(self, request: Request, body: Body) -> Reply:
        caller = await self._authenticate(request)
        publisher, query = caller.acting_as(Publisher), Query(request, ("to", "id", "topic"))
        key = request.headers.get(b"idempotency-key")
        publish = publisher.prepare(query.all("to"), key, query.one("id"), query.one("topic"))
        to_json = None
        if (attributes := cloudevents.attributes_of(request.headers)) is not None:
            nesting_max = self._service.settings.max_nesting
            to_json = partial(cloudevents.structured, attributes, nesting_max=nesting_max)
        content = await body.read(caller.identity.org, is_json=to_json is None)
        return ok(await publish(content, to_json))

    async def _query(self, request: Request, body: Body) -> Reply:
        """Not in Flask: a query may take seconds, and its threads are needed for revocations."""
        caller = await self._authenticate(request)
        querier = caller.acting_as(Querier)
        Query(request, [])  # It refuses any parameter.
        return ok(await _QUERIES[request.path](querier, await body.read(caller.identity.org)))

    async def _enrol(self, request: Request, body: Body) -> Reply:
        """Not in Flask, where joiners that await the log would hold the threads of /readyz."""
        has_credential = request.connection.certificate or b"authorization" in request.headers
        caller = await self._authenticate(request) if has_credential else self._service.anonymous
        Query(request, [])
        enrolment = await caller.acting_as(Enrollee).enrol(await body.read(caller.identity.org))
        return created(credentials.show_enrolment(enrolment))

    async def _control(self, request: Request, body: Body) -> Reply:
        """The body is read here, so that a slow client cannot hold one of Flask's threads."""
        if request.path in _PUBLIC_PATHS or request.path.startswith(console.PREFIX):
            caller, content = self._service.anonymous, b""
        else:
            caller = await self._authenticate(request)
            content = await body.read(caller.identity.org)
        call = ControlCall(caller, self._service.settings, request, content)
        async with self._service.deferring_witnesses():  # So that their wait holds no thread.
            return await self._threads.answer(call)

    async def _stream(self, request: Request, transport: stream.Transport) -> None:
        query = Query(request, stream.PARAMETERS)
        caller = await self._authenticate(request, query.one("ticket"))
        wanted = stream.stream_request(query, self._service.settings)
        await transport.serve(caller.identity.org, caller.acting_as(Streamer), wanted)

    async def _authenticate(self, request: Request, ticket: str | None = None) -> Caller:
        connection = request.connection
        caller = await self._service.authenticate(
            ticket=ticket,
            authorization=request.headers.get(b"authorization"),
            certificate=connection.certificate,
            for_cluster=_route_of(request.path) == "/v1/cluster",
        )
        if not connection.admitted and not caller.identity.anonymous:
            connection.admit(caller.identity.org)
        connection.charge_to(caller.identity.org)  # Or anonymous callers would delay handshakes.
        return caller

    def _on_reply(self, path: str, reply: Reply) -> None:
        """Only a known route becomes a label, so that clients cannot add series to the metrics."""
        route = path if path in self._routes else _route_of(path)
        self._replies[route if route in self._routes else "other", reply.status, reply.code] += 1


def _route_of(path: str) -> str:
    """The path up to its first segment after any /v1, which leaves out ids."""
    return "/".join(path.split("/", 3)[: 3 if path.startswith("/v1/") else 2])
