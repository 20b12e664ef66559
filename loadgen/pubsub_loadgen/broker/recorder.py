"""A websocket client that only stores bytes while it is timed, and parses them afterwards.

A general-purpose client spends more CPU on opening a websocket than the broker does. The two share
their cores, so such a client would distort the measurement.
"""

from __future__ import annotations

import asyncio
import ssl
from typing import Any

import orjson
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

from pubsub_loadgen.broker.connection import HOST
from pubsub_loadgen.broker.errors import RunFailed


class Recorder(asyncio.Protocol):
    """Records one stream.

    `done` resolves once the frame that contains the bytes `last` has arrived, or the connection
    ends.
    """

    def __init__(self, url: str, token: str, last: bytes) -> None:
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._last = last
        self._received = bytearray()
        self._websocket = ClientProtocol(parse_uri(url), max_size=None)
        request = self._websocket.connect()
        request.headers["Authorization"] = f"Bearer {token}"
        self._websocket.send_request(request)
        self._request = b"".join(self._websocket.data_to_send())

    async def connect(self, port: int, tls: ssl.SSLContext) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self, HOST, port, ssl=tls)

    def request_stream(self) -> None:
        """Sends the websocket upgrade request, on the TLS connection that `connect` opened."""
        self._transport.write(self._request)

    def close(self) -> None:
        self._transport.abort()

    def events(self) -> list[dict[str, Any]]:
        """Parses all that was recorded, and returns the delivered events."""
        self._websocket.receive_data(bytes(self._received))
        if (refusal := self._websocket.handshake_exc) is not None:
            raise RunFailed(f"a stream was refused ({refusal})", "change the load to suit")
        frames = (each for each in self._websocket.events_received() if isinstance(each, Frame))
        texts = (orjson.loads(frame.data) for frame in frames if frame.opcode is Opcode.TEXT)
        return [event for text in texts for event in text.get("events", ())]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        start = max(0, len(self._received) - len(self._last))
        self._received += data
        if self._received.find(self._last, start) >= 0 and self._received.endswith(b"]}"):
            self._finish()

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish()

    def _finish(self) -> None:
        if not self.done.done():
            self.done.set_result(None)
