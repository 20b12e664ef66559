"""The ASGI application: checks origin and credential, reads the body, and picks the route."""

from __future__ import annotations

import time

from uvicorn.protocols.utils import ClientDisconnected

from pubsub_proxy.adapters.http import control, sse, stream
from pubsub_proxy.adapters.http.control import console
from pubsub_proxy.adapters.http.control.call import Call, Scrape
from pubsub_proxy.adapters.http.control.threads import Threads
from pubsub_proxy.adapters.http.publish import publish
from pubsub_proxy.adapters.http.stream import carry
from pubsub_proxy.adapters.http.websocket import WebSocket
from pubsub_proxy.delivery.streams import StreamRequest
from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.credential import NO_CREDENTIAL, Credential
from pubsub_proxy.net.http.bodies import Body, BodyBudget, ClientLeft
from pubsub_proxy.net.http.origins import Origins, preflight_headers
from pubsub_proxy.net.http.protocol import STATE_KEY
from pubsub_proxy.net.http.replies import Reply, code_of, ok, problem
from pubsub_proxy.net.http.request import Headers, Query, Receive, Scope, Send, headers_of
from pubsub_proxy.service.broker import Broker
from pubsub_schemas.errors import NotFound

_PUBLIC_PATHS = frozenset(
    {"/healthz", "/readyz", "/v1/attestation", "/openapi.json", "/asyncapi.json", "/", "/console"}
)


class App:
    def __init__(
        self, broker: Broker, authenticator: Authenticator, scrape: Scrape, origins: tuple[str, ...]
    ) -> None:
        self._broker = broker
        self._authenticator = authenticator
        self._origins = Origins(origins)
        self._budget = BodyBudget()
        self._scrape = scrape
        flask = control.create_app()
        self._routes = {_route_of(rule.rule) for rule in flask.url_map.iter_rules()}
        self._threads = Threads(flask)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._http(scope, receive, send)
        else:
            await self._websocket(scope, receive, send)

    async def _http(self, scope: Scope, receive: Receive, send: Send) -> None:
        cors: Headers = []
        body = Body(self._budget, self._broker.settings.max_request_bytes)
        try:
            headers = headers_of(scope)
            cors = self._origins.cors_headers(headers)
            match scope["method"], scope["path"]:
                case "POST", "/v1/events":
                    credential = await self._authenticate(scope, headers)
                    reply = await publish(self._broker, credential, scope, headers, body, receive)
                case "GET", stream.PATH:
                    return await self._event_stream(scope, headers, cors, send)
                case "GET" | "HEAD", "/healthz":  # Here, as every thread may be awaiting the log.
                    reply = ok({"status": "ok"})
                case "OPTIONS", _ if cors:
                    reply = Reply(204, preflight_headers(headers))
                case _:
                    reply = await self._control(scope, headers, body, receive)
        except ClientLeft:
            return None
        except Exception as error:
            reply = problem(error)
        finally:
            body.release()
        self._count(scope["path"], reply)
        return await reply.send(send, cors)

    async def _control(
        self, scope: Scope, headers: dict[bytes, bytes], body: Body, receive: Receive
    ) -> Reply:
        """The body is read here, so that a slow client cannot hold one of Flask's threads."""
        if scope["path"] in _PUBLIC_PATHS or scope["path"].startswith(console.PREFIX):
            credential, content = NO_CREDENTIAL, b""
        else:
            credential = await self._authenticate(scope, headers)
            content = await body.read(credential.identity.org, headers, receive)
        call = Call(self._broker, self._authenticator, self._scrape, credential, content, scope)
        return await self._threads.answer(call, receive)

    async def _event_stream(
        self, scope: Scope, headers: dict[bytes, bytes], cors: Headers, send: Send
    ) -> None:
        credential, request = await self._stream_request(scope, headers)
        connection = scope["state"][STATE_KEY]
        carrier = sse.EventStream(connection, cors, send)
        await carry(self._broker, credential, sse.resumed(request, headers), connection, carrier)
        await carrier.finish()

    async def _websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            headers = headers_of(scope)
            self._origins.cors_headers(headers)
            if scope["path"] != stream.PATH:
                raise NotFound("there is no websocket at this path", f"open {stream.PATH}")
            credential, request = await self._stream_request(scope, headers)
            carrier = WebSocket(self._broker.streams, receive, send)
            await carry(self._broker, credential, request, scope["state"][STATE_KEY], carrier)
        except ClientDisconnected:
            raise  # uvicorn expects it back.
        except Exception as error:
            self._count(scope["path"], reply := problem(error))
            await reply.send(send, [], "websocket.http")

    async def _stream_request(
        self, scope: Scope, headers: dict[bytes, bytes]
    ) -> tuple[Credential, StreamRequest]:
        query = Query(scope, stream.PARAMETERS)
        credential = await self._authenticate(scope, headers, query.one("ticket"))
        return credential, stream.stream_request(query, self._broker.settings)

    async def _authenticate(
        self, scope: Scope, headers: dict[bytes, bytes], ticket: str | None = None
    ) -> Credential:
        connection = scope["state"][STATE_KEY]
        credential = await self._authenticator.authenticate(
            time.time(), ticket, headers.get(b"authorization"), connection.certificate
        )
        self._broker.state.check_admitted(credential)
        if not connection.admitted and credential is not NO_CREDENTIAL:
            connection.admit()
        return credential

    def _count(self, path: str, reply: Reply) -> None:
        route = path if path in self._routes else _route_of(path)
        code = code_of(reply) if reply.status >= 400 else ""
        labels = route if route in self._routes else "other", reply.status, code
        self._broker.traffic.answers[labels] += 1


def _route_of(path: str) -> str:
    """The path as far as its first name, which leaves out any id."""
    return "/".join(path.split("/", 3)[: 3 if path.startswith("/v1/") else 2])
