"""A stream as a websocket: frames go out, and a consumer's acks come in."""

from __future__ import annotations

from contextlib import suppress

import orjson

from pubsub_proxy.adapters.http.stream import Transport
from pubsub_proxy.net.http.request import Request
from pubsub_proxy.net.http.websocket import Message, WebSocket
from pubsub_proxy.service.streams import Close, Events, Notice, StreamSession, render


class WebSocketStream(Transport):
    def __init__(self, request: Request, websocket: WebSocket) -> None:
        super().__init__(request)
        self._websocket = websocket

    def _accept(self) -> None:
        self._request.is_answered = True
        self._websocket.accept()

    def write(self, item: Events | Notice) -> None:
        self._websocket.send_text(render(item))

    async def _listen(self, session: StreamSession) -> Close:
        while (message := await self._websocket.receive()) is not None:
            if (cursor := _acked_cursor(message)) is None:
                return Close.BAD_FRAME
            if fault := await session.acknowledge(cursor):
                return fault
        return self._reason_for_ending()

    def _send_close(self, code: int, reason: str) -> None:
        self._websocket.close(code, reason)


def _acked_cursor(message: Message) -> str | None:
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(message.data):
            case {"type": "ack", "cursor": str(cursor)} if message.is_text:
                return cursor
    return None
