"""The server's side of a websocket, from its handshake on.

It has no compression, since compressed sizes would tell the network about the content. It sends no
pings, which would cut off a reader that has only paused; see `net.liveness`.
"""

from __future__ import annotations

import asyncio
import logging
import struct
from collections import deque
from typing import NamedTuple

from websockets import datastructures, http11
from websockets.exceptions import InvalidHandshake
from websockets.frames import DATA_OPCODES, Frame, Opcode
from websockets.protocol import SEND_EOF, State
from websockets.server import ServerProtocol

from pubsub_proxy.net.connection import Connection
from pubsub_proxy.net.http.replies import Headers
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import KIB

# The library logs every connection, and its errors quote the client.
NO_LOG = logging.Logger("websockets", logging.CRITICAL)

# A frame may have only six bytes, and the library takes about a microsecond for each of those.
PIECE_BYTES = 2 * KIB

_MESSAGE_BYTES_MAX = 64 * KIB
_UNREAD_BYTES_HIGH = 64 * KIB
_FRAGMENTS_MAX = 1024  # A tiny fragment takes far more memory than it has bytes.
_UNREAD_PONGS_MAX = 10_000
_HANDSHAKE_HEADERS = b"connection", b"upgrade", b"sec-websocket-"

# The start of a whole frame from a server, by the size of its length (RFC 6455, section 5.2).
_TEXT, _BINARY = 0x81, 0x82
_SHORT, _MEDIUM, _LONG = (struct.Struct(each).pack for each in (">BB", ">BBH", ">BBQ"))


class Message(NamedTuple):
    is_text: bool  # It is not checked to be UTF-8.
    data: bytes


class WebSocket:
    """Sends and receives messages, once the application has called `accept`.

    Overflow: nothing is read from the socket while _UNREAD_BYTES_HIGH wait for `receive`.
    """

    def __init__(
        self, connection: Connection, transport: asyncio.Transport, lines: Headers
    ) -> None:
        """Raises Invalid unless those header lines make a valid handshake."""
        self._connection, self._transport = connection, transport
        self._protocol = _open_protocol(_MESSAGE_BYTES_MAX)
        self._unsent_response: http11.Response | None = _response_to(self._protocol, lines)
        offers = (value for name, value in lines if name == b"sec-websocket-protocol")
        self.subprotocols = [each.strip() for each in b",".join(offers).split(b",")]
        self.unread_bytes = 0  # About how much has arrived since no message was left waiting.
        self._is_open = False
        self.is_closing = False  # It has sent its close frame.
        self._fragments: list[Frame] = []
        self._messages: deque[Message] = deque()
        self._has_news = asyncio.Event()
        self._has_ended = False
        self._unread_pongs = 0

    def accept(
        self, subprotocol: bytes | None = None, message_bytes_max: int | None = None
    ) -> None:
        response, self._unsent_response = self._unsent_response, None
        assert response is not None
        if subprotocol is not None:
            response.headers["Sec-WebSocket-Protocol"] = subprotocol.decode()
        if message_bytes_max is not None:
            self._protocol = _open_protocol(message_bytes_max)
        self._is_open = not self._transport.is_closing()
        if self._is_open:
            self._transport.write(response.serialize())
            self._transport.resume_reading()

    def send_binary(self, data: bytes) -> None:
        if data:
            self.send_text(data, _BINARY)

    def send_text(self, text: bytes, first_byte: int = _TEXT) -> None:
        """Frames it here, which spares each delivery the library's several calls and objects."""
        if self._is_open:
            if (size := len(text)) < 126:
                start = _SHORT(first_byte, size)
            elif size < 1 << 16:
                start = _MEDIUM(first_byte, 126, size)
            else:
                start = _LONG(first_byte, 127, size)
            self._transport.write(start + text)

    def close(self, code: int, reason: str) -> None:
        """The connection is closed when the client answers, or when it times out."""
        if self._is_open and not self._transport.is_closing():
            self._protocol.send_close(code, reason)
            self._is_open, self.is_closing = False, True
            self._transport.resume_reading()
            self._flush()

    async def receive(self) -> Message | None:
        """None once the client has closed or left, or the server is stopping."""
        while not self._messages and not self._has_ended:
            self._transport.resume_reading()
            self._has_news.clear()
            await self._has_news.wait()
        if len(self._messages) == 1:
            self.unread_bytes = 0
        return self._messages.popleft() if self._messages else None

    async def receive_all(self) -> list[Message]:
        """As `receive`, with every message that has arrived. The list is empty in place of None."""
        if (first := await self.receive()) is None:
            return []
        messages = [first, *self._messages]
        self._messages.clear()
        self.unread_bytes = 0
        return messages

    def end(self) -> None:
        self._has_ended = True
        self._has_news.set()

    def feed(self, data: bytes) -> None:
        if self._unsent_response:  # A client must send nothing before its handshake is answered.
            self._transport.abort()
            return
        self.unread_bytes += len(data)
        self._protocol.receive_data(data)
        for frame in self._protocol.events_received():
            assert isinstance(frame, Frame)
            if frame.opcode in DATA_OPCODES and not self.is_closing:
                self._add_fragment(frame)
            elif frame.opcode is Opcode.PING:
                # Pongs are written however full the socket is, so they need a bound of their own.
                has_room = self._connection.has_room.is_set()
                self._unread_pongs = 0 if has_room else self._unread_pongs + 1
            if len(self._fragments) > _FRAGMENTS_MAX or self._unread_pongs > _UNREAD_PONGS_MAX:
                self._transport.abort()
                return
        self._flush()

    def _add_fragment(self, frame: Frame) -> None:
        self._fragments.append(frame)
        if frame.fin:
            frames, self._fragments = self._fragments, []
            data = b"".join(each.data for each in frames)
            self._messages.append(Message(frames[0].opcode is Opcode.TEXT, data))
            self._has_news.set()
            if self.unread_bytes > _UNREAD_BYTES_HIGH:
                self._transport.pause_reading()

    def _flush(self) -> None:
        parts = self._protocol.data_to_send()
        if parts and not self._transport.is_closing():
            self._transport.write(b"".join(parts))
        if SEND_EOF in parts:
            self._transport.close()
            self.end()


def _open_protocol(message_bytes_max: int) -> ServerProtocol:
    return ServerProtocol(state=State.OPEN, max_size=message_bytes_max, logger=NO_LOG)


def _response_to(protocol: ServerProtocol, lines: Headers) -> http11.Response:
    pairs = (
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, value in lines
        if name.startswith(_HANDSHAKE_HEADERS)
    )
    try:
        response = protocol.accept(http11.Request("/", datastructures.Headers(pairs)))
        if response.status_code == 101:
            return response
    except InvalidHandshake:
        pass
    # The library keeps its error, whose traceback would make a cycle that holds the TLS buffers.
    if protocol.handshake_exc is not None:
        protocol.handshake_exc.__traceback__ = protocol.handshake_exc.__context__ = None
        protocol.handshake_exc.__cause__ = None
    raise Invalid("request", "this is not a valid websocket handshake", "check the client")
