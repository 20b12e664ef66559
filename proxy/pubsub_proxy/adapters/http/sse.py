"""A stream as server-sent events: each frame is one, with its cursor as the id.

A frame is compact JSON, in which CR and LF are escaped, so it is always one `data` line.
"""

from __future__ import annotations

import re

import orjson

from pubsub_proxy.delivery.stream import Close
from pubsub_proxy.delivery.streams import Opened, StreamRequest
from pubsub_proxy.net.connection import Connection
from pubsub_proxy.net.http.request import Headers, Send
from pubsub_schemas.errors import Invalid

_HEADERS: Headers = [
    # The format is always UTF-8, but Python's requests reads any text/* as Latin-1 unless told.
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    # Without this, nginx holds frames back until they fill its buffer.
    (b"x-accel-buffering", b"no"),
    (b"x-content-type-options", b"nosniff"),
    # Another site's `<img>` sends no Origin, but does present the user's certificate.
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"connection", b"close"),
]
_CURSOR = re.compile(r'\{"type":"\w+","cursor":"(\w+)"')


def resumed(request: StreamRequest, headers: dict[bytes, bytes]) -> StreamRequest:
    """Last-Event-ID goes before `after`, since a browser reconnects to the same URL."""
    if request.consumer is not None:
        fix = "open a websocket, or leave it out and resume with Last-Event-ID"
        raise Invalid("consumer", "server-sent events have no way back for its acks", fix)
    if last := headers.get(b"last-event-id"):
        return request._replace(after=last.decode("latin-1"), after_field="Last-Event-ID")
    return request


class EventStream:
    def __init__(self, connection: Connection, cors: Headers, send: Send) -> None:
        self._connection = connection
        self._cors = cors
        self._send = send

    async def accept(self) -> None:
        self._connection.waiting_since_s = None  # Also if it came behind another request.
        headers = [*_HEADERS, *self._cors]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})

    async def send(self, frame: str) -> None:
        frame = _escape_line_breaks(frame)
        cursor = _CURSOR.match(frame)
        text = f"id: {cursor[1]}\ndata: {frame}\n\n" if cursor else f"data: {frame}\n\n"
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": True})

    async def listen(self, opened: Opened) -> Close:
        # ASGI's `receive` would miss the loss of a client that has sent a further request.
        await self._connection.ending.wait()
        return Close.CLIENT_LEFT if self._connection.is_lost else Close.RESTARTING

    async def close(self, reason: Close) -> None:
        code, text = reason.value
        await self.send(orjson.dumps({"type": "close", "code": code, "reason": text}).decode())

    async def finish(self) -> None:
        """However it has ended, or uvicorn would log a fault."""
        await self._send({"type": "http.response.body", "body": b""})


def _escape_line_breaks(frame: str) -> str:
    """Escapes the three line breaks of Unicode that JSON allows in a string.

    They do not end a line of an event stream, but clients that use `str.splitlines`, such as httpx
    and requests, split there. An escape is up to three times as long, which `FRAME_BYTES` allows
    for. An ASCII frame is not even scanned, since `replace` knows that it cannot hold them.
    """
    return (
        frame.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")
    )
