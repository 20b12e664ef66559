"""The ASGI application: checks origin and credential, reads the body, and picks the route."""

from __future__ import annotations

import time
from contextlib import nullcontext, suppress
from typing import Any

from a2wsgi import WSGIMiddleware

from pubsub_proxy.broker import Broker
from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.credential import NO_CREDENTIAL, Credential
from pubsub_proxy.web import control, websocket
from pubsub_proxy.web.bodies import Body, Budget, ClientLeft
from pubsub_proxy.web.connection import STATE_KEY
from pubsub_proxy.web.control import console
from pubsub_proxy.web.control.call import Call
from pubsub_proxy.web.origins import PREFLIGHT_HEADERS, Origins
from pubsub_proxy.web.problems import Reply, problem
from pubsub_proxy.web.publish import publish
from pubsub_proxy.web.request import Headers, Message, Query, Receive, Scope, Send, headers_of
from pubsub_schemas.errors import BrokerError, NotFound
from pubsub_schemas.limits import KIB

_PUBLIC_PATHS = frozenset({"/healthz", "/readyz", "/v1/attestation", "/", "/console"})
# A thread waits while its write is committed, so this many control requests can share a commit.
_CONTROL_THREADS = 32
_SMALL_BYTES = 64 * KIB  # All of those threads may parse this much at once.


class App:
    def __init__(self, broker: Broker, authenticator: Authenticator) -> None:
        self._broker = broker
        self._authenticator = authenticator
        self._origins = Origins(broker.settings.origins)
        self._budget = Budget()
        flask: Any = control.create_app()
        self._control: Any = WSGIMiddleware(flask, workers=_CONTROL_THREADS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._http(scope, receive, send)
        else:
            with suppress(OSError):  # The client left.
                await self._websocket(scope, receive, send)

    async def _http(self, scope: Scope, receive: Receive, send: Send) -> None:
        cors: Headers = []
        body = Body(self._budget, self._broker.settings.max_request_bytes)
        try:
            headers = headers_of(scope)
            cors = self._origins.cors_headers(headers)
            if scope["method"] == "POST" and scope["path"] == "/v1/events":
                credential = await self._authenticate(scope, headers)
                body.org = credential.identity.org
                reply = await publish(self._broker, credential, scope, headers, body, receive)
            elif scope["method"] == "OPTIONS" and cors:
                reply = Reply(204, PREFLIGHT_HEADERS)
            else:
                reply = await self._call_control(scope, headers, body, receive)
        except ClientLeft:
            return
        except Exception as error:
            reply = problem(error)
        finally:
            body.release()
        await send_reply(reply, cors, send, "http")

    async def _call_control(
        self, scope: Scope, headers: dict[bytes, bytes], body: Body, receive: Receive
    ) -> Reply:
        """The body is read here, so that a slow client cannot hold one of Flask's threads."""
        if scope["path"] in _PUBLIC_PATHS or scope["path"].startswith(console.PREFIX):
            credential, content = NO_CREDENTIAL, b""
        else:
            credential = await self._authenticate(scope, headers)
            body.org = credential.identity.org
            content = await body.read(headers, receive)
        call = Call(self._broker, self._authenticator, credential, content, scope)
        messages: list[Message] = []

        async def collect(message: Message) -> None:
            messages.append(message)

        is_large = len(content) > _SMALL_BYTES
        async with self._broker.parsing.take(body.org) if is_large else nullcontext():
            await self._control({**scope, "call": call}, receive, collect)
        start, *parts = messages
        kept = [header for header in start["headers"] if header[0] != b"content-length"]
        return Reply(start["status"], kept, b"".join(part["body"] for part in parts))

    async def _websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            headers = headers_of(scope)
            self._origins.cors_headers(headers)
            if scope["path"] != "/v1/stream":
                raise NotFound("there is no websocket at this path", "open /v1/stream")
            query = Query(scope, websocket.PARAMETERS)
            credential = await self._authenticate(scope, headers, query.one("ticket"))
            connection = scope["state"][STATE_KEY]
            connection.admit()  # An anonymous stream, too, is not to be put out.
            await websocket.serve_stream(self._broker, credential, query, connection, receive, send)
        except BrokerError as error:
            await send_reply(problem(error), [], send, "websocket.http")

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


async def send_reply(reply: Reply, cors: Headers, send: Send, kind: str) -> None:
    headers = [*reply.headers, *cors]
    if reply.status not in (204, 304):
        headers.append((b"content-length", b"%d" % len(reply.body)))
    await send({"type": f"{kind}.response.start", "status": reply.status, "headers": headers})
    await send({"type": f"{kind}.response.body", "body": reply.body})
