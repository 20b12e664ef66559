"""A stream as a websocket: frames go out, and a consumer's acks come in."""

from __future__ import annotations

from contextlib import suppress

import orjson

from pubsub_proxy.delivery.stream import Close
from pubsub_proxy.delivery.streams import Opened, Streams
from pubsub_proxy.net.http.request import Message, Receive, Send
from pubsub_schemas.errors import BrokerError, Unavailable


class WebSocket:
    def __init__(self, streams: Streams, receive: Receive, send: Send) -> None:
        self._streams = streams
        self._receive = receive
        self._send = send

    async def accept(self) -> None:
        await self._receive()  # websocket.connect
        await self._send({"type": "websocket.accept"})

    async def send(self, frame: str) -> None:
        await self._send({"type": "websocket.send", "text": frame})

    async def listen(self, opened: Opened) -> Close:
        try:
            while (message := await self._receive())["type"] != "websocket.disconnect":
                if opened.acks is None or (cursor := _acked_cursor(message)) is None:
                    return Close.BAD_FRAME
                await self._streams.acknowledge(opened.acks, cursor)
        except BrokerError as error:
            return Close.LOG_OUT_OF_REACH if isinstance(error, Unavailable) else Close.BAD_ACK
        return Close.CLIENT_LEFT

    async def close(self, reason: Close) -> None:
        code, text = reason.value
        await self._send({"type": "websocket.close", "code": code, "reason": text})


def _acked_cursor(message: Message) -> str | None:
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(message.get("text") or ""):
            case {"type": "ack", "cursor": str(cursor)}:
                return cursor
    return None
