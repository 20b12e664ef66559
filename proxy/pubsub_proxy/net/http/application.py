"""What every HTTP port does around its routes: checks the headers and origin, and sends errors."""

from __future__ import annotations

from abc import ABC, abstractmethod

from pubsub_proxy.net.http.bodies import Body
from pubsub_proxy.net.http.origins import Origins
from pubsub_proxy.net.http.replies import Reply, problem
from pubsub_proxy.net.http.request import ClientLeft, Request


class Application(ABC):
    def __init__(self, origins: Origins) -> None:
        self._origins = origins

    @abstractmethod
    def _body_of(self, request: Request) -> Body:
        """Its unread body, with the limit and the memory budget for its path."""

    @abstractmethod
    async def _route(self, request: Request, body: Body) -> Reply | None:
        """None if the route has answered by itself, as a stream does."""

    def _on_reply(self, path: str, reply: Reply) -> None:  # noqa: B027
        """Called before each reply is sent, refusals included."""

    async def handle(self, request: Request) -> None:
        body = self._body_of(request)
        try:
            request.check_repeated_headers()
            request.cors = self._origins.cors_headers(request.headers)
            reply = await self._route(request, body)
        except ClientLeft:
            return
        except Exception as error:
            if request.is_answered:
                raise
            reply = problem(error)
        finally:
            body.release()
        if reply is not None:
            self._on_reply(request.path, reply)
            request.respond(reply)
