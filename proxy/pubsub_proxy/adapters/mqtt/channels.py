"""The two streams of bytes that carry MQTT: TLS on a port of its own, and a websocket."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Protocol, cast

from pubsub_proxy.adapters.mqtt.packets import protocol_error
from pubsub_proxy.net.connection import ClientProtocol, Connection
from pubsub_proxy.net.http.request import Request
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import KIB

# After a pause, the TLS layer hands over what it holds in one iteration of the event loop, and what
# the socket holds in the next, unless its org must wait for a turn. Waiting for both puts all of it
# into one commit.
_ITERATIONS_TO_READ = 3
_UNREAD_BYTES_HIGH = 128 * KIB
_LINGER_S = 0.1
_SUBPROTOCOL = b"mqtt"
_NORMAL_CLOSURE = 1000


class Channel(Protocol):
    connection: Connection

    @property
    def unread_bytes(self) -> int:
        """How much has arrived that `receive` has not yet returned."""

    async def receive(self) -> bytes | None:
        """None once it is closed, the server is stopping, or all that the client sent is read."""

    def send(self, data: bytes) -> None:
        """Does nothing once it is closed."""

    def close(self) -> None:
        """What has been sent still goes out, if the client reads it in time."""


class TlsChannel(ClientProtocol):
    """Overflow: nothing is read from the socket while data waits for `receive`.

    That also lets the kernel gather a burst of packets, which then costs one read and not one each.
    """

    def __init__(self, on_made: Callable[[TlsChannel], None], timeout_s: float) -> None:
        self.transport = None  # type: ignore[assignment]
        self.connection = Connection()
        self.unread_bytes = 0
        self._on_made = on_made
        self._timeout_s = timeout_s
        self._unread: list[bytes] = []
        self._waiter: asyncio.Future[None] | None = None
        self._is_open = True
        self._is_paused = self._is_receiving = self._has_spoken = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.connection.start(self.transport, self._timeout_s)
        self._on_made(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_open = False
        self.connection.lost()
        self._wake()

    def data_received(self, data: bytes) -> None:
        self._has_spoken = True
        if self._is_open:
            self._unread.append(data)
            self.unread_bytes += len(data)
            if not self._is_receiving or self.unread_bytes > _UNREAD_BYTES_HIGH:
                self._is_paused = True
                self.transport.pause_reading()
            self._wake()

    def stop(self) -> None:
        """The server is stopping. What is being stored may still be acknowledged."""
        self.connection.ending.set()
        self._wake()

    async def receive(self) -> bytes | None:
        self._is_receiving = True
        if self._is_paused and self._is_open:
            self._is_paused = False
            self.transport.resume_reading()
            for _ in range(_ITERATIONS_TO_READ):
                await asyncio.sleep(0)
        if not self._unread and self._is_open and not self.connection.ending.is_set():
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        self._is_receiving = False
        data, self._unread, self.unread_bytes = b"".join(self._unread), [], 0
        return data or None

    def send(self, data: bytes) -> None:
        if self._is_open:
            self.transport.write(data)

    def close(self) -> None:
        self._unread, self.unread_bytes = [], 0
        if self._is_open:
            self._is_open = False
            self.connection.wait_for_client()
            self.transport.resume_reading()
            self._has_spoken = True
            self._close_when_quiet()
            self._wake()

    def _close_when_quiet(self) -> None:
        """A close while the client still writes is a reset, which loses what it has yet to read."""
        if self._has_spoken:
            self._has_spoken = False
            asyncio.get_running_loop().call_later(_LINGER_S, self._close_when_quiet)
        else:
            self.transport.close()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


class WebSocketChannel:
    """Packets need not be aligned with the websocket's messages (6.0)."""

    def __init__(self, request: Request, packet_bytes_max: int) -> None:
        """Accepts the handshake, or raises Invalid."""
        if request.websocket is None or _SUBPROTOCOL not in request.websocket.subprotocols:
            fix = "open a websocket with the subprotocol `mqtt`"
            raise Invalid("Sec-WebSocket-Protocol", "this path takes only MQTT", fix)
        self.connection = request.connection
        self.connection.wait_for_client()
        self._websocket = request.websocket
        self.send = self._websocket.send_binary
        request.is_answered = True
        # With room to spare, a packet that is somewhat too large gets MQTT's own reason code.
        self._websocket.accept(_SUBPROTOCOL, 2 * packet_bytes_max)

    @property
    def unread_bytes(self) -> int:
        return self._websocket.unread_bytes

    async def receive(self) -> bytes | None:
        if self._websocket.is_closing or not (messages := await self._websocket.receive_all()):
            return None
        if any(each.is_text for each in messages):
            raise protocol_error("MQTT takes only binary messages")
        return b"".join(each.data for each in messages)

    def close(self) -> None:
        self.connection.wait_for_client()
        self._websocket.close(_NORMAL_CLOSURE, "")
        self._websocket.end()
