"""One HTTP connection: parses its requests, and has the application answer them in order.

It bounds a request's head, the requests that wait, the body that nobody has asked for yet, and the
time that a client may keep the proxy waiting.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, cast

import httptools

from pubsub_proxy.net.connection import ClientProtocol, Connection
from pubsub_proxy.net.http.replies import Headers, head_of, log_bug, problem
from pubsub_proxy.net.http.request import ClientLeft, Request
from pubsub_proxy.net.http.websocket import PIECE_BYTES, WebSocket
from pubsub_schemas.errors import BrokerError, Invalid, TooLarge
from pubsub_schemas.limits import KIB

Handler = Callable[[Request], Awaitable[None]]
# Is given each new connection, and the coroutine to run for as long as it is open.
Starter = Callable[["HttpProtocol", Coroutine[Any, Any, None]], None]

_HEAD_BYTES_MAX = 64 * KIB
_UNASKED_BODY_BYTES = 64 * KIB
# A tiny header or request takes far more memory than it has bytes, so their numbers are limited.
_HEADERS_MAX = 128
_PIPELINED_MAX = 32


class HttpProtocol(ClientProtocol):
    """The methods named `on_...` are called by the parser. They stop it by raising."""

    def __init__(self, handle: Handler, start: Starter, request_timeout_s: float) -> None:
        self.transport = None  # type: ignore[assignment]
        self.connection = Connection()
        self._handle, self._start = handle, start
        self._request_timeout_s = request_timeout_s
        self._loop = asyncio.get_running_loop()
        # In the order of their answers. An error stands for a request that could not be parsed.
        self._requests: deque[Request | BrokerError] = deque()
        self._waiter: asyncio.Future[None] | None = None
        self._parser: httptools.HttpRequestParser | None = None  # None once no request can follow.
        self._unparsed_bytes = 0  # The parser buffers headers and trailers until they end.
        self._url = b""
        self._header_lines: Headers = []
        self._incomplete: Request | None = None  # The request whose body is being parsed.
        self._answering: Request | None = None  # The request that the application has.
        self._websocket: WebSocket | None = None

    def stop(self) -> None:
        """The server is stopping. A request that is under way may still be answered."""
        self._end()
        if self._answering is not None:
            self._answering.keeps_alive = False
            return
        self.transport.close()
        # Closing waits for the client's TLS close_notify, which an idle client would never send.
        if not self.transport.get_write_buffer_size():
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpRequestParser(self)
        self.connection.start(self.transport, self._request_timeout_s)
        self._start(self, self._serve())

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.lost()
        self._end()
        self._stop_parsing(None)

    def data_received(self, data: bytes) -> None:
        if self._websocket is not None:
            self._websocket.feed(data)
        elif self._parser is not None:
            self._unparsed_bytes += len(data)
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade:
                self._stop_parsing(None)  # What follows an upgrade's head is not HTTP.
            except httptools.HttpParserError as error:
                # What a callback raised. Its traceback would make a cycle with this frame.
                cause = error.__context__ and error.__context__.with_traceback(None)
                self._refuse(cause if isinstance(cause, BrokerError) else _not_http())
            else:
                if self._unparsed_bytes > _HEAD_BYTES_MAX:
                    self._refuse(_too_many_headers())

    def on_url(self, part: bytes) -> None:
        if not self._url and self.connection.waiting_since_s is not None:
            self.connection.wait_for_client()  # The time for which it was idle does not count.
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self._header_lines) == _HEADERS_MAX:
            raise _too_many_headers()
        self._header_lines.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, url, lines = self._parser, self._url, self._header_lines
        assert parser is not None
        self._unparsed_bytes, self._url, self._header_lines = 0, b"", []
        method = parser.get_method().decode()
        keeps_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
        request = Request(self.connection, self.transport, method, url, lines, keeps_alive)
        if parser.should_upgrade():
            self._upgrade(request)
        self._incomplete = request
        self._enqueue(request)

    def on_body(self, part: bytes) -> None:
        self._unparsed_bytes = 0
        if (request := self._incomplete) is not None and not request.is_answered:
            request.body += part
            if len(request.body) > _UNASKED_BODY_BYTES:
                self.transport.pause_reading()  # Until the application waits for more.
            request.wake_reader()

    def on_message_complete(self) -> None:
        request, self._incomplete = self._incomplete, None
        assert request is not None
        self._unparsed_bytes = 0
        self._header_lines.clear()  # These are trailers, which count for nothing.
        request.is_whole = True
        request.wake_reader()
        if request is self._answering:
            self.connection.waiting_since_s = None

    async def _serve(self) -> None:
        try:
            while (request := await self._next_request()) is not None:
                if isinstance(request, BrokerError):
                    self._write_refusal(request)
                    break
                if request.is_whole:
                    self.connection.waiting_since_s = None
                self._answering = request
                await self._handle(request)
                self._answering = None
                if not request.keeps_alive:
                    break
                self._requests.popleft()
                self.connection.wait_for_client()
        except Exception as bug:
            log_bug(bug)
            self.transport.abort()
        finally:
            self._requests.clear()
            self._answering = None
            self.connection.wait_for_client()
            # A websocket that has sent its close frame waits for the client's.
            is_closing = self._websocket is not None and self._websocket.is_closing
            if not is_closing or self.connection.ending.is_set():
                self.transport.close()
        while not self.connection.is_lost:  # A server that stops waits for this too.
            await self._until_woken()

    async def _next_request(self) -> Request | BrokerError | None:
        """None once the connection is to end."""
        connection = self.connection
        if not connection.has_room.is_set():  # The client must first read the earlier responses.
            await connection.has_room.wait()
        if len(self._requests) <= 1 and not connection.ending.is_set():
            self.transport.resume_reading()
        if not self._requests and not connection.ending.is_set():
            await self._until_woken()
        return None if connection.ending.is_set() else self._requests[0]

    def _enqueue(self, request: Request | BrokerError) -> None:
        if len(self._requests) > _PIPELINED_MAX:
            self.transport.abort()  # A 4xx would be taken for the answer to an earlier request.
            raise ClientLeft
        if self._requests:
            self.transport.pause_reading()
        self._requests.append(request)
        self._wake()

    def _until_woken(self) -> asyncio.Future[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _end(self) -> None:
        self.connection.ending.set()
        self._wake()
        if self._websocket is not None:
            self._websocket.end()

    def _upgrade(self, request: Request) -> None:
        """Any but a websocket is declined: the request gets its answer, and is the last."""
        request.keeps_alive = False
        if request.method != "GET":
            # The parser takes all that follows for the new protocol, so a body would be lost.
            raise Invalid("Upgrade", "only a GET may have this header", "leave it out")
        if request.headers.get(b"upgrade", b"").lower() == b"websocket":
            websocket = WebSocket(self.connection, self.transport, request.header_lines)
            request.websocket = self._websocket = websocket
            self.piece_bytes = PIECE_BYTES

    def _refuse(self, error: BrokerError) -> None:
        """Answers with the error, after any earlier requests, and then closes the connection."""
        request = self._incomplete
        self._stop_parsing(error)
        if request is None and len(self._requests) <= _PIPELINED_MAX:
            self._enqueue(error)
        elif request is not None and request.is_answered:
            self.transport.close()

    def _stop_parsing(self, fault: BrokerError | None) -> None:
        # The parser refers to this protocol. That cycle would keep the TLS buffers alive until a
        # garbage collection, and those are rare.
        self._parser, self._header_lines = None, []
        request, self._incomplete = self._incomplete, None
        if request is not None:
            request.fault, request.keeps_alive = fault, False
            request.wake_reader()

    def _write_refusal(self, error: BrokerError) -> None:
        status, headers, body, _ = problem(error)
        if not self.transport.is_closing():
            self.transport.write(head_of(status, headers, len(body), keeps_alive=False) + body)


def _not_http() -> Invalid:
    return Invalid("request", "this is not valid HTTP/1.1", "check the client")


def _too_many_headers() -> TooLarge:
    return TooLarge("they are too long or too many", "send less", field="headers")
