"""GET /v1/stream: hands one `Stream` to a websocket, or to server-sent events."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import Protocol

from pubsub_proxy.broker import Broker
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.routing.frames import STANDBY_FRAME, cursor_frame
from pubsub_proxy.routing.router import QUIET_S
from pubsub_proxy.routing.stream import Close
from pubsub_proxy.streaming.consumers import consumer_id
from pubsub_proxy.streaming.streams import Opened, StreamRequest
from pubsub_proxy.web.connection import Connection
from pubsub_proxy.web.request import Query
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.limits import Limits
from pubsub_schemas.requests import check_id
from pubsub_schemas.shards import parse_shard

PATH = "/v1/stream"
PARAMETERS = ("subscription", "after", "consumer", "shard", "by", "ticket")

_CLOSE_TIMEOUT_S = 10


class Carrier(Protocol):
    """The way of frames to one client. Once it has left, writing may raise OSError."""

    async def accept(self) -> None: ...

    async def send(self, frame: str) -> None:
        """While the connection is writable, the frame is on it before any other task runs."""

    async def listen(self, opened: Opened) -> Close:
        """Returns once the client's side has given a reason to end the stream."""

    async def close(self, reason: Close) -> None: ...


def stream_request(query: Query, limits: Limits) -> StreamRequest:
    shard = parse_shard(query.one("shard"), query.one("by"), limits)
    if (consumer := query.one("consumer")) is not None:
        consumer = consumer_id(check_id(consumer, "consumer"), shard)
    return StreamRequest(query.one("subscription"), query.one("after"), consumer, shard)


async def carry(
    broker: Broker,
    credential: Credential,
    request: StreamRequest,
    connection: Connection,
    carrier: Carrier,
) -> None:
    """Raises a BrokerError only before the carrier has accepted."""
    is_by_id = request.subscription_id is not None and request.consumer is None
    credential.require("subscribe", or_anonymous=is_by_id)
    connection.admit()  # An anonymous stream, too, is not to be put out.
    async with broker.streams.open(credential, request) as opened:
        await carrier.accept()
        async with asyncio.TaskGroup() as tasks:
            writing = tasks.create_task(_write(broker, opened, request.after, connection, carrier))
            listening = tasks.create_task(_listen(broker, opened, carrier))
            await asyncio.wait([opened.stream.closed])
            writing.cancel()
            listening.cancel()
    if (reason := opened.stream.closed.result()) is not Close.CLIENT_LEFT:
        await _close(reason, connection, carrier)


async def _write(
    broker: Broker, opened: Opened, after: str | None, connection: Connection, carrier: Carrier
) -> None:
    stream = opened.stream
    try:
        await _stand_by(opened, carrier)
        start = after if after and after != "now" else await broker.log.cursor_at(stream.sent)
        await carrier.send(cursor_frame("ready", start))
        while True:
            await stream.has_work.wait()
            # A frame leaves the outbox only when the socket will take it at once. Until then, a
            # change of policy can still take it back, also one made through another proxy.
            await connection.writable()
            if broker.streams.is_shared and stream.has_unsent:
                await broker.streams.confirm(stream)
            if time.time() >= stream.credential.expires_at_s:
                return broker.router.close(stream, Close.EXPIRED)
            if frame := await broker.router.next_frame(stream):
                await carrier.send(frame)
    except OSError:
        return None  # The client left. `_listen` sees so too, after its last acks.
    except Unavailable:
        broker.router.close(stream, Close.LOG_OUT_OF_REACH)


async def _stand_by(opened: Opened, carrier: Carrier) -> None:
    while not opened.active.is_set():
        try:
            await asyncio.wait_for(opened.active.wait(), QUIET_S)
        except TimeoutError:
            await carrier.send(STANDBY_FRAME)


async def _listen(broker: Broker, opened: Opened, carrier: Carrier) -> None:
    broker.router.close(opened.stream, await carrier.listen(opened))


async def _close(reason: Close, connection: Connection, carrier: Carrier) -> None:
    try:
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await connection.writable()
    except TimeoutError:
        connection.abort()
    else:
        with suppress(OSError):
            await carrier.close(reason)
