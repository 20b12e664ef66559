"""GET /v1/stream: carries one `Stream` over a websocket."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress

import orjson

from pubsub_proxy.broker import Broker
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.routing.frames import STANDBY_FRAME, cursor_frame
from pubsub_proxy.routing.router import QUIET_S
from pubsub_proxy.routing.stream import Close
from pubsub_proxy.streaming.consumers import consumer_id
from pubsub_proxy.streaming.streams import Opened, StreamRequest
from pubsub_proxy.web.connection import Connection
from pubsub_proxy.web.request import Message, Query, Receive, Send
from pubsub_schemas.errors import BrokerError, Unavailable
from pubsub_schemas.limits import Limits
from pubsub_schemas.requests import check_id
from pubsub_schemas.shards import parse_shard

PARAMETERS = ("subscription", "after", "consumer", "shard", "by", "ticket")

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
    request = _request(query, broker.settings)
    is_by_id = request.subscription_id is not None and request.consumer is None
    credential.require("subscribe", or_anonymous=is_by_id)
    await receive()  # websocket.connect
    async with broker.streams.open(credential, request) as opened:
        await send({"type": "websocket.accept"})
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(_write(broker, opened, request.after, connection, send))
            reading = tasks.create_task(_read(broker, opened, receive))
            await asyncio.wait([opened.stream.closed])
            writing.cancel()
            reading.cancel()
    if (reason := opened.stream.closed.result()) is not Close.CLIENT_LEFT:
        await _close(reason, connection, send)


def _request(query: Query, limits: Limits) -> StreamRequest:
    shard, consumer = (
        parse_shard(query.one("shard"), query.one("by"), limits),
        query.one("consumer"),
    )
    if consumer is not None:
        consumer = consumer_id(check_id(consumer, "consumer"), shard)
    return StreamRequest(query.one("subscription"), query.one("after"), consumer, shard)


async def _write(
    broker: Broker, opened: Opened, after: str | None, connection: Connection, send: Send
) -> None:
    stream = opened.stream
    try:
        await _stand_by(opened, send)
        start = after if after and after != "now" else await broker.log.cursor_at(stream.sent)
        await send({"type": "websocket.send", "text": cursor_frame("ready", start)})
        while True:
            await stream.has_work.wait()
            # A frame leaves the outbox only when the socket will take it at once. Until then, a
            # change of policy can still take it back, also one made through another proxy.
            await connection.writable()
            if broker.streams.is_shared and stream.has_unsent:
                await broker.streams.confirm()
            if time.time() >= stream.credential.expires_at_s:
                return broker.router.close(stream, Close.EXPIRED)
            if frame := await broker.router.next_frame(stream):
                await send({"type": "websocket.send", "text": frame})
    except OSError:
        return None  # The client left. `_read` sees so too, after its last acks.
    except Unavailable:
        broker.router.close(stream, Close.LOG_OUT_OF_REACH)


async def _stand_by(opened: Opened, send: Send) -> None:
    while not opened.active.is_set():
        try:
            await asyncio.wait_for(opened.active.wait(), QUIET_S)
        except TimeoutError:
            await send({"type": "websocket.send", "text": STANDBY_FRAME})


async def _read(broker: Broker, opened: Opened, receive: Receive) -> None:
    reason = Close.BAD_FRAME
    try:
        while (message := await receive())["type"] != "websocket.disconnect":
            if opened.acks is None or (cursor := _acked_cursor(message)) is None:
                break
            await broker.streams.acknowledge(opened.acks, cursor)
        else:
            reason = Close.CLIENT_LEFT
    except BrokerError as error:
        reason = Close.LOG_OUT_OF_REACH if isinstance(error, Unavailable) else Close.BAD_ACK
    broker.router.close(opened.stream, reason)


def _acked_cursor(message: Message) -> str | None:
    with suppress(orjson.JSONDecodeError):
        match orjson.loads(message.get("text") or ""):
            case {"type": "ack", "cursor": str(cursor)}:
                return cursor
    return None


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
