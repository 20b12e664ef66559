"""Extends uvicorn's HTTP protocol with what the broker needs and ASGI does not carry.

It gives the application a `Connection`, which has the client's certificate and says whether the
socket can take more. It also bounds a request's head, and the time that a client may keep the proxy
waiting, neither of which uvicorn does.
"""

from __future__ import annotations

import asyncio
from http import HTTPStatus
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pubsub_proxy.net.connection import ClientProtocol, Connection
from pubsub_proxy.net.http.replies import problem
from pubsub_schemas.errors import BrokerError, Invalid, TooLarge
from pubsub_schemas.limits import KIB

STATE_KEY = "connection"  # Where an ASGI scope's `state` holds the Connection.

HEAD_BYTES_MAX = 64 * KIB
# A tiny header or request takes far more memory than it has bytes, so their numbers are limited.
_HEADERS_MAX = 128
_PIPELINED_MAX = 32
_CONTINUE = b"HTTP/1.1 100 "


class _Stop(Exception):
    """Raised from a parser callback, to stop the parser going through the rest of the data."""


class _HeadJoiner:
    """Wraps a transport, and holds back a response's head to write it together with the body.

    That takes one TLS record and one system call, where uvicorn alone would take two.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 ") and not data.startswith(_CONTINUE):
            self._head = data
        else:
            data, self._head = self._head + data, b""
            self._transport.write(data)

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


def skip_tls_shutdown(transport: asyncio.Transport) -> None:
    """Aborts a closing transport that has nothing left to write. For a server that is stopping.

    Closing waits for the client's TLS close_notify, which an idle client would never send.
    """
    if transport.is_closing() and not transport.get_write_buffer_size():
        transport.abort()


class HttpProtocol(ClientProtocol, HttpToolsProtocol):
    """The config's `timeout_keep_alive` also limits how long a client may take over a request."""

    def __init__(self, config: uvicorn.Config, **options: Any) -> None:
        self.connection = Connection()
        self._request_timeout_s = config.timeout_keep_alive
        # Scopes get a copy of `app_state`, and so does the websocket protocol after an upgrade.
        options["app_state"] = {STATE_KEY: self.connection}
        super().__init__(config, **options)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.connection.certificate = transport.get_extra_info("ssl_object").getpeercert(True)
        self.connection.abort = transport.abort
        self.connection.wait_for_client()
        self._joiner = _HeadJoiner(transport)
        self.connection.send = self._send_chunk
        self._unparsed_bytes = 0  # The parser buffers headers and trailers until they end.
        self.connection.watch(transport.get_extra_info("socket"), self._request_timeout_s)

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.lost()
        # uvicorn cancels its keep-alive timer only if there was no error. After a reset the timer
        # would keep the TLS buffers alive until it fired, so the error is not passed on.
        super().connection_lost(None)

    def handle_websocket_upgrade(self) -> None:
        self.connection.waiting_since_s = None
        super().handle_websocket_upgrade()
        # The parser and this protocol refer to each other. uvicorn breaks that cycle only in
        # `connection_lost`, which now goes to the websocket protocol. The cycle would keep the TLS
        # buffers of every closed websocket alive until a garbage collection, and those are rare.
        self.parser = None  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._unparsed_bytes += len(data)
        super().data_received(data)
        if self._unparsed_bytes > HEAD_BYTES_MAX or len(self.headers or ()) > _HEADERS_MAX:
            self._refuse_headers()

    def on_message_begin(self) -> None:
        if self.connection.waiting_since_s is not None:
            self.connection.wait_for_client()
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        if len(self.headers) > _HEADERS_MAX:
            self._refuse_headers()
            raise _Stop
        if len(self.pipeline) >= _PIPELINED_MAX:
            self.transport.abort()  # A 4xx would be taken for the answer to an earlier request.
            raise _Stop
        if self.parser.should_upgrade() and self.parser.get_method() != b"GET":
            # The parser takes all that follows for the new protocol, so a body would be lost.
            self._refuse(Invalid("Upgrade", "only a GET may have this header", "leave it out"))
            raise _Stop
        self.scope["headers"] = self.headers.copy()  # uvicorn adds any trailers to its own list.
        super().on_headers_complete()
        if self.cycle is not None:  # uvicorn writes the response through this attribute.
            self.cycle.transport = self._joiner  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed_bytes = 0
        if self.cycle is not None and not self.cycle.response_complete:
            self.connection.waiting_since_s = None
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.connection.wait_for_client()
        self._joiner.flush()
        super().on_response_complete()

    def shutdown(self) -> None:
        super().shutdown()
        self.connection.ending.set()
        skip_tls_shutdown(self.transport)

    def send_400_response(self, msg: str) -> None:
        self._refuse(Invalid("request", "this is not valid HTTP/1.1", "check the client"))

    def _send_chunk(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self._joiner.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _refuse_headers(self) -> None:
        if self.headers:
            del self.headers[_HEADERS_MAX:]  # Free them now, as closing TLS can take a while.
        self._refuse(TooLarge("they are too long or too many", "send less", field="headers"))

    def _refuse(self, error: BrokerError) -> None:
        if self.transport.is_closing():
            return
        status, headers, body, _ = problem(error)
        headers += [(b"content-length", b"%d" % len(body)), (b"connection", b"close")]
        head = [
            f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode(),
            *map(b": ".join, headers),
        ]
        self.transport.write(b"\r\n".join([*head, b"", body]))
        self.transport.close()
