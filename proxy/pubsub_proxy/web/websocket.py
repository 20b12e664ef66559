"""GET /v1/stream: carries one `Stream` over a websocket."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import NoReturn

from pubsub_proxy.broker import Broker
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.routing.frames import cursor_frame, events_frame
from pubsub_proxy.routing.stream import Close, Stream
from pubsub_proxy.web.connection import Connection
from pubsub_proxy.web.request import Query, Receive, Send
from pubsub_schemas.errors import Unavailable

PARAMETERS = ("subscription", "after", "ticket")

_QUIET_S = 5  # Then a `position` is sent. The contract allows 10.
_CLOSE_TIMEOUT_S = 10


async def serve_stream(
    broker: Broker,
    credential: Credential,
    query: Query,
    connection: Connection,
    receive: Receive,
    send: Send,
) -> None:
    """Raises a BrokerError only before the upgrade."""
    subscription_id, after = query.one("subscription"), query.one("after")
    credential.require("subscribe", or_anonymous=subscription_id is not None)
    await receive()  # websocket.connect
    async with broker.stream(credential, subscription_id, after) as stream:
        start = after if after and after != "now" else await broker.log.cursor_at(stream.sent)
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": cursor_frame("ready", start)})
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(_write(broker, stream, connection, send))
            reading = tasks.create_task(_read(broker, stream, receive))
            await asyncio.wait([stream.closed])
            writing.cancel()
            reading.cancel()
    if (reason := stream.closed.result()) is not Close.CLIENT_LEFT:
        await _close(reason, connection, send)


async def keep_time(broker: Broker) -> NoReturn:
    """One timer for all streams: wakes the quiet ones, and ends those whose credential has."""
    while True:
        await asyncio.sleep(1)
        now_s = time.time()
        for stream in list(broker.router.streams):
            stream.quiet_s += 1
            if now_s >= stream.credential.expires_at_s:
                broker.router.close(stream, Close.EXPIRED)
            elif stream.quiet_s >= _QUIET_S:
                stream.has_work.set()


async def _write(broker: Broker, stream: Stream, connection: Connection, send: Send) -> None:
    try:
        while True:
            await stream.has_work.wait()
            # A frame leaves the outbox only when the socket will take it at once. Until then, a
            # change of policy can still take it back.
            await connection.writable()
            if time.time() >= stream.credential.expires_at_s:
                return broker.router.close(stream, Close.EXPIRED)
            if frame := await _next_frame(broker, stream):
                await send({"type": "websocket.send", "text": frame})
    except OSError:
        broker.router.close(stream, Close.CLIENT_LEFT)
    except Unavailable:
        broker.router.close(stream, Close.LOG_OUT_OF_REACH)


async def _next_frame(broker: Broker, stream: Stream) -> str | None:
    if deliveries := stream.take():
        return events_frame(deliveries)
    stream.has_work.clear()
    reached = broker.router.drained(stream)
    if stream.quiet_s < _QUIET_S:
        return None
    stream.sent, stream.quiet_s = reached, 0
    return cursor_frame("position", await broker.log.cursor_at(reached))


async def _read(broker: Broker, stream: Stream, receive: Receive) -> None:
    left = (await receive())["type"] == "websocket.disconnect"
    broker.router.close(stream, Close.CLIENT_LEFT if left else Close.BAD_FRAME)


async def _close(reason: Close, connection: Connection, send: Send) -> None:
    code, text = reason.value
    try:
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await connection.writable()
    except TimeoutError:
        connection.abort()
    else:
        with suppress(OSError):
            await send({"type": "websocket.close", "code": code, "reason": text})
