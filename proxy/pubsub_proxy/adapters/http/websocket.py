"""A stream as a websocket: frames go out, and a consumer's acks come in."""

from __future__ import annotations

from contextlib import suppress

import orjson

from pubsub_proxy.adapters.http.stream import Transport
from pubsub_proxy.net.http.request import Message
from pubsub_proxy.service.streams import Close, Events, Notice, StreamSession, render


class WebSocket(Transport):
    async def _accept(self) -> None:
        await self._request.receive()  # websocket.connect
        await self._request.send({"type": "websocket.accept"})

    def write(self, item: Events | Notice) -> None:
        self._connection.send(render(item))

    async def _listen(self, session: StreamSession) -> Close:
        while (message := await self._request.receive())["type"] != "websocket.disconnect":
            if (cursor := _acked_cursor(message)) is None:
                return Close.BAD_FRAME
            if fault := await session.acknowledge(cursor):
                return fault
        return Close.CLIENT_LEFT

    async def _send_close(self, code: int, reason: str) -> None:
        await self._request.send({"type": "websocket.close", "code": code, "reason": reason})


def _acked_cursor(message: Message) -> str | None:
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(message.get("text") or ""):
            case {"type": "ack", "cursor": str(cursor)}:
                return cursor
    return None
