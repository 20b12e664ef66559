"""uvicorn's websocket protocol, with the bounds that it lacks and the broker's own errors."""

from __future__ import annotations

import asyncio
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets import http11
from websockets.datastructures import Headers
from websockets.frames import Frame
from websockets.protocol import State

from pubsub_proxy.net.connection import ClientProtocol
from pubsub_proxy.net.http.protocol import HEAD_BYTES_MAX, STATE_KEY, skip_tls_shutdown
from pubsub_proxy.net.http.replies import problem
from pubsub_schemas.errors import BrokerError, Invalid, Unavailable

_FRAGMENTS_MAX = 1024  # A tiny fragment takes far more memory than it has bytes.
_UNREAD_PONGS_MAX = 10_000

# The library's default of 8 KiB would refuse a long token that every other route accepts.
http11.MAX_LINE_LENGTH = HEAD_BYTES_MAX


class WebSocketProtocol(ClientProtocol, WebSocketsSansIOProtocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.connection = self.app_state[STATE_KEY]
        self.connection.send = self._send_text
        self._unread_pongs = 0
        # Neither uvicorn nor websockets has a hook for the body of a refused handshake.
        self.conn.reject = _reject  # type: ignore[method-assign]

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.lost()
        super().connection_lost(exc)

    # Closing TLS takes a round trip, or far longer. Meanwhile uvicorn still treats the websocket as
    # open, and its `send` and `shutdown` would fail on the closing transport.

    async def send(self, message: Any) -> None:
        if self.transport.is_closing():
            raise ClientDisconnected
        await super().send(message)

    def shutdown(self) -> None:
        if self.transport.is_closing():
            skip_tls_shutdown(self.transport)
        else:
            super().shutdown()

    def on_task_complete(self, task: asyncio.Task[None]) -> None:
        # The application has finished, so from now on the proxy waits for the client to close.
        self.connection.wait_for_client()
        super().on_task_complete(task)

    def send_receive_event_to_app(self) -> None:
        try:
            b"".join(self.frames).decode()
        except UnicodeDecodeError:  # uvicorn would log invalid text as a fault of the server.
            self.curr_msg_data_type = "bytes"
        super().send_receive_event_to_app()

    def handle_cont(self, event: Frame) -> None:
        if len(self.frames) >= _FRAGMENTS_MAX:
            self.transport.abort()
        else:
            super().handle_cont(event)

    def handle_ping(self) -> None:
        # Pongs are written however full the socket is, so they need a bound of their own.
        self._unread_pongs = 0 if self.connection.has_room.is_set() else self._unread_pongs + 1
        if self._unread_pongs > _UNREAD_PONGS_MAX:
            self.transport.abort()
        else:
            super().handle_ping()

    def _send_text(self, text: bytes) -> None:
        if self.conn.state is State.OPEN and not self.transport.is_closing():
            self.conn.send_text(text)
            self.transport.write(b"".join(self.conn.data_to_send()))


def _reject(status: int | HTTPStatus, text: str) -> http11.Response:
    """Replaces the libraries' own refusals, which are plain text and quote the request."""
    error: BrokerError
    if status == HTTPStatus.INTERNAL_SERVER_ERROR:  # For a handshake that a shutdown cuts short.
        error = Unavailable("the broker is stopping", "try again")
    else:
        error = Invalid("request", "this is not a valid websocket handshake", "check the client")
    status, pairs, body, _ = problem(error)
    headers = Headers({name.decode(): value.decode() for name, value in pairs})
    headers.update({"Content-Length": str(len(body)), "Connection": "close"})
    return http11.Response(status, HTTPStatus(status).phrase, headers, body)
