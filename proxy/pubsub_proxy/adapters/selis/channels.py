"""The two sockets of SELIS. On each, a client sends one message and then only reads."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import cast

from websockets.frames import DATA_OPCODES, Frame
from websockets.http11 import Request, Response
from websockets.protocol import SEND_EOF, State
from websockets.server import ServerProtocol

from pubsub_proxy.adapters.selis.callers import CALL_BYTES_MAX
from pubsub_proxy.net.connection import ClientProtocol, Connection
from pubsub_proxy.net.http.origins import Origins
from pubsub_proxy.net.http.websocket import NO_LOG, PIECE_BYTES
from pubsub_proxy.service.streams import Close
from pubsub_schemas.errors import Forbidden

_CLOSE_TIMEOUT_S = 10
_ONE_MESSAGE = Close.BAD_FRAME.value[0], "this socket takes one message"


class Channel(ClientProtocol, ABC):
    """Overflow: while the socket is full, nothing is read from it and the stream waits."""

    def __init__(self, on_made: Callable[[Channel], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_made = on_made
        self._received_bytes = 0
        self._message = bytearray()
        self.transport = None  # type: ignore[assignment]
        self.connection = Connection()
        self.hello: asyncio.Future[bytes] = self._loop.create_future()  # Empty if none came.
        self.ended: asyncio.Future[None] = self._loop.create_future()

    @abstractmethod
    def send(self, lines: list[bytes]) -> None:
        """All reach the transport before any other task runs."""

    @abstractmethod
    def _read(self, data: bytes) -> None: ...

    @abstractmethod
    def _send_close(self, code: int, reason: str) -> None: ...

    def end(self, code: int, reason: str) -> None:
        if not self.ended.done():
            self._mark_ended()
            self.connection.wait_for_client()
            self._send_close(code, reason)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.connection.abort = self.transport.abort
        self._on_made(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.connection.lost()
        self._mark_ended()
        self.transport = None  # type: ignore[assignment]  # It holds TLS's buffers.

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        if not self.hello.done() and self._received_bytes > CALL_BYTES_MAX:
            self._mark_ended()
            self.transport.abort()
        elif not self.ended.done():
            self._read(data)

    def pause_writing(self) -> None:
        super().pause_writing()
        self.transport.pause_reading()  # Or a websocket's pongs would pile up.

    def resume_writing(self) -> None:
        super().resume_writing()
        self.transport.resume_reading()

    def _add_to_hello(self, part: bytes | bytearray | memoryview, is_last: bool) -> None:
        if not self.hello.done():
            self._message += part
            if is_last:
                self.hello.set_result(bytes(self._message))
                self._message.clear()
        elif bytes(part).strip():  # Ignoring a second request would lose its events in silence.
            self.end(*_ONE_MESSAGE)

    def _mark_ended(self) -> None:
        if not self.hello.done():
            self.hello.set_result(b"")
        if not self.ended.done():
            self.ended.set_result(None)


class LineChannel(Channel):
    def send(self, lines: list[bytes]) -> None:
        if not self.transport.is_closing():
            self.transport.write(b"".join(lines))

    def _read(self, data: bytes) -> None:
        line, newline, rest = data.partition(b"\n")
        self._add_to_hello(line, bool(newline))
        self._add_to_hello(rest, is_last=False)

    def _send_close(self, code: int, reason: str) -> None:
        """A client would take any line for a publication, so it cannot be told why."""
        self.transport.abort()


class WebSocketChannel(Channel):
    piece_bytes = PIECE_BYTES

    def __init__(self, on_made: Callable[[Channel], None], origins: Origins) -> None:
        super().__init__(on_made)
        self._origins = origins
        self._protocol = ServerProtocol(max_size=CALL_BYTES_MAX, logger=NO_LOG)

    def send(self, lines: list[bytes]) -> None:
        for line in lines:
            self._protocol.send_text(line)
        self._flush()

    def _read(self, data: bytes) -> None:
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if isinstance(event, Request) and not self._protocol.eof_sent:
                self._protocol.send_response(self._answer(event))
            elif isinstance(event, Frame) and event.opcode in DATA_OPCODES:
                self._add_to_hello(event.data, event.fin)
        self._flush()

    def _answer(self, request: Request) -> Response:
        pairs = request.headers.raw_items()
        headers = {name.lower().encode(): value.encode(errors="replace") for name, value in pairs}
        try:
            self._origins.cors_headers(headers)
        except Forbidden as refusal:
            return self._protocol.reject(refusal.status, refusal.detail)
        return self._protocol.accept(request)

    def _send_close(self, code: int, reason: str) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_close(code, reason)
        self._flush()
        self._close()

    def _flush(self) -> None:
        parts = self._protocol.data_to_send()
        if parts and not self.transport.is_closing():
            self.transport.write(b"".join(parts))
            if SEND_EOF in parts:
                self._close()

    def _close(self) -> None:
        self._mark_ended()
        self.transport.close()
        self._loop.call_later(_CLOSE_TIMEOUT_S, lambda: self.connection.abort())
