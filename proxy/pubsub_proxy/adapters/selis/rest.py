"""The ASGI application of the SELIS REST port."""

from __future__ import annotations

import math
import re
import time
import uuid
from functools import partial

from pubsub_proxy.adapters.selis.callers import CALL_BYTES_MAX, Call, read_call
from pubsub_proxy.adapters.selis.publications import event_of
from pubsub_proxy.adapters.selis.rules import filter_of
from pubsub_proxy.adapters.selis.subscriptions import Subscriptions
from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.events import parse_events
from pubsub_proxy.net.http.bodies import Body, BodyBudget, ClientLeft
from pubsub_proxy.net.http.origins import PREFLIGHT_HEADERS, Origins
from pubsub_proxy.net.http.protocol import STATE_KEY
from pubsub_proxy.net.http.replies import Reply, ok, problem
from pubsub_proxy.net.http.request import Headers, Query, Receive, Scope, Send, headers_of
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.publishing import parse_and_store
from pubsub_proxy.state.commands import Publication
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Forbidden, Invalid, NotFound
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import MIB, Limits

# For publications. It is apart from the main port's, since callers with no credential can fill it.
_BUDGET_BYTES = 64 * MIB
_HOST = re.compile(rb"([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?")
_GREETING = Reply(200, [(b"content-type", b"text/plain")], b"PubSub-SGX serves SELIS here\n")


class Rest:
    def __init__(
        self,
        broker: Broker,
        authenticator: Authenticator,
        subscriptions: Subscriptions,
        publisher: Identity | None,
        socket_ports: dict[str, int],
        origins: Origins,
    ) -> None:
        self._broker = broker
        self._authenticator = authenticator
        self._subscriptions = subscriptions
        self._publisher = publisher
        self._socket_ports = socket_ports
        self._origins = origins
        self._budget = BodyBudget(_BUDGET_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            refusal = NotFound("this port has no websocket", "open the `wsport` of /subscribe")
            await problem(refusal).send(send, [], "websocket.http")
            return
        cors: Headers = []
        if scope["path"] == "/publish":
            body = Body(self._budget, self._broker.settings.max_request_bytes)
        else:  # Strangers' seats bound these. In a shared budget, slow ones would shut others out.
            body = Body(BodyBudget(CALL_BYTES_MAX), CALL_BYTES_MAX)
        try:
            headers = headers_of(scope)
            cors = self._origins.cors_headers(headers)
            reply = await self._route(scope, headers, body, receive)
        except ClientLeft:
            return
        except Exception as error:
            reply = problem(error)
        finally:
            body.release()
        await reply.send(send, cors)

    async def _route(
        self, scope: Scope, headers: dict[bytes, bytes], body: Body, receive: Receive
    ) -> Reply:
        Query(scope, ())
        match scope["method"], scope["path"]:
            case "POST", "/publish":
                credential = self._publisher_now()
                content = await body.read(credential.identity.org, headers, receive)
                parse = partial(_publication, content, self._broker.settings)
                await parse_and_store(self._broker, credential, len(content), parse)
                return ok({})
            case "POST", "/subscribe":
                call = await self._call(scope, await body.read("", headers, receive))
                return await self._subscribe(call, headers)
            case "POST", "/unsubscribe":
                call = await self._call(scope, await body.read("", headers, receive))
                await self._subscriptions.unsubscribe(call.credential, call.name)
                return ok({})
            case "GET" | "HEAD", "/":
                return _GREETING
            case "OPTIONS", _:
                return Reply(204, PREFLIGHT_HEADERS)
        raise NotFound("there is no such route", "POST to /publish, /subscribe or /unsubscribe")

    def _publisher_now(self) -> Credential:
        if self._publisher is None:
            fix = "the broker's operator must set `selis_publisher`"
            raise Forbidden("SELIS clients may not publish here", fix, code="no_selis_publisher")
        # As if just issued, so that lifting a block of this identity admits it again.
        return Credential(self._publisher, time.time(), math.inf)

    async def _call(self, scope: Scope, content: bytes) -> Call:
        call = await read_call(content, self._authenticator, self._broker.state)
        scope["state"][STATE_KEY].admit()
        return call

    async def _subscribe(self, call: Call, headers: dict[bytes, bytes]) -> Reply:
        # The name by which the client came is one that it can reach, and has verified.
        if not (host := _HOST.fullmatch(headers.get(b"host", b""))):
            raise Invalid("Host", "this header is missing or is not a host", "check the client")
        constraints = filter_of(call.document.get("data"), self._broker.settings)
        name = call.name or str(uuid.uuid4())
        await self._subscriptions.subscribe(call.credential, name, strict_json.dumps(constraints))
        return ok({"host": host[1].decode(), **self._socket_ports, "subscriptionId": name})


def _publication(content: bytes, limits: Limits) -> Publication:
    return Publication(*parse_events(event_of(content), limits))
