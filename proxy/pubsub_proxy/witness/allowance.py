"""Bounds what the other end of a witness's websocket may send."""

from __future__ import annotations

from websockets.asyncio.connection import Connection

HANDSHAKE_BYTES_MAX = 4096  # With room for the headers that a TLS terminator adds.
EXCHANGE_BYTES_MAX = 512  # A request or an answer takes under 300.


class BoundedConnection(Connection):
    """Drops the connection, and parses nothing more, once too many bytes arrive.

    The library's `max_size` bounds only messages. It answers any number of pings on the event loop,
    and queues the pongs whether or not they are read.
    """

    _bytes_left = HANDSHAKE_BYTES_MAX

    def begin_exchange(self) -> None:
        self._bytes_left = EXCHANGE_BYTES_MAX

    def data_received(self, data: bytes) -> None:
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            self.transport.abort()
        else:
            super().data_received(data)
