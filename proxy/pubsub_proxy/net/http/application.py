"""What every HTTP port does around its routes: checks the headers and origin, and sends errors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable

from uvicorn.protocols.utils import ClientDisconnected

from pubsub_proxy.net.connection import Connection
from pubsub_proxy.net.http.bodies import Body, ClientLeft
from pubsub_proxy.net.http.origins import Origins
from pubsub_proxy.net.http.protocol import STATE_KEY
from pubsub_proxy.net.http.replies import Reply, problem
from pubsub_proxy.net.http.request import Headers, Receive, Scope, Send, headers_of


class Request:
    """An HTTP request or a websocket's handshake. `Application` fills in `headers` and `cors`."""

    __slots__ = ("body", "connection", "cors", "headers", "receive", "scope", "send")
    headers: dict[bytes, bytes]

    def __init__(self, scope: Scope, receive: Receive, send: Send, body: Body) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self.body = body
        self.connection: Connection = scope["state"][STATE_KEY]
        self.cors: Headers = []

    def read_body(self, org: str, *, is_json: bool = True) -> Awaitable[bytes]:
        """The body counts against that org's share of memory until the request is answered."""
        return self.body.read(org, self.headers, self.receive, is_json=is_json)


class Application(ABC):
    """An ASGI application."""

    def __init__(self, origins: Origins) -> None:
        self._origins = origins

    @abstractmethod
    def _body_for(self, path: str) -> Body:
        """An unread body, with the limit and the memory budget for that path."""

    @abstractmethod
    async def _route(self, request: Request) -> Reply | None:
        """None if the route has answered by itself, as a stream does."""

    def _on_reply(self, path: str, reply: Reply) -> None:  # noqa: B027
        """Called before each reply is sent, refusals included."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive, send, self._body_for(scope["path"]))
        try:
            request.headers = headers_of(scope)
            request.cors = self._origins.cors_headers(request.headers)
            reply = await self._route(request)
        except ClientLeft:
            return
        except ClientDisconnected:
            raise  # uvicorn raised it from `send`, and expects to catch it.
        except Exception as error:
            reply = problem(error)
        finally:
            request.body.release()
        if reply is None:
            return
        self._on_reply(scope["path"], reply)
        if scope["type"] == "http":
            await reply.send(send, request.cors)
        else:
            await reply.send(send, [], "websocket.http")
