"""A stream as server-sent events: each frame is one, with its cursor as the id.

A frame is compact JSON, in which CR and LF are escaped, so it is always one `data` line.
"""

from __future__ import annotations

import orjson

from pubsub_proxy.adapters.http.stream import Transport
from pubsub_proxy.net.http.replies import Headers
from pubsub_proxy.service.streams import (
    Close,
    Events,
    Notice,
    Streamer,
    StreamRequest,
    StreamSession,
    cursor_of,
    render,
)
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
]
# JSON allows these three line breaks of Unicode in a string. They do not end a line of an event
# stream, but clients that use `str.splitlines`, such as httpx and requests, split there. An escape
# is up to three times as long, which `FRAME_BYTES` allows for.
_ESCAPES = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}


class EventStream(Transport):
    async def serve(self, org: str, streamer: Streamer, wanted: StreamRequest) -> None:
        if wanted.consumer is not None:
            fix = "open a websocket, or leave it out and resume with Last-Event-ID"
            raise Invalid("consumer", "server-sent events have no way back for its acks", fix)
        # A browser reconnects to the same URL, so Last-Event-ID must win over `after`.
        if last := self._request.headers.get(b"last-event-id"):
            wanted = wanted._replace(after=last.decode("latin-1"), after_field="Last-Event-ID")
        await super().serve(org, streamer, wanted)

    def _accept(self) -> None:
        self._request.respond_in_chunks(_HEADERS)

    def write(self, item: Events | Notice) -> None:
        frame = render(item)
        if not frame.isascii():
            for line_break, escape in _ESCAPES.items():
                frame = frame.replace(line_break, escape)
        id_line = b"id: %b\n" % cursor.encode() if (cursor := cursor_of(item)) else b""
        self._request.write_chunk(b"%bdata: %b\n\n" % (id_line, frame))

    async def _listen(self, session: StreamSession) -> Close:
        await self._connection.ending.wait()
        return self._reason_for_ending()

    def _send_close(self, code: int, reason: str) -> None:
        frame = orjson.dumps({"type": "close", "code": code, "reason": reason})
        self._request.write_chunk(b"data: %b\n\n" % frame)
        self._request.write_chunk(b"")
