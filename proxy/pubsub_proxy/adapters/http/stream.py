"""GET /v1/stream: hands one `Stream` to a websocket, or to server-sent events."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Protocol

from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.delivery.consumers import consumer_id
from pubsub_proxy.delivery.frames import STANDBY_FRAME, cursor_frame
from pubsub_proxy.delivery.router import QUIET_S
from pubsub_proxy.delivery.stream import Close
from pubsub_proxy.delivery.streams import Opened, StreamRequest
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.net.connection import Connection
from pubsub_proxy.net.http.replies import log_bug
from pubsub_proxy.net.http.request import Query
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.streams import may_send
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
    """Raises only until the carrier has accepted, so an error can still be the answer."""
    is_by_id = request.subscription_id is not None and request.consumer is None
    credential.require("subscribe", or_anonymous=is_by_id)
    connection.admit()  # An anonymous stream, too, is not to be put out.
    async with broker.streams.open(credential, request) as opened:
        await carrier.accept()
        try:
            async with asyncio.TaskGroup() as tasks:
                jobs = (
                    tasks.create_task(_write(broker, opened, request.after, connection, carrier)),
                    tasks.create_task(_listen(broker, opened, carrier)),
                )
                await asyncio.wait([opened.stream.closed])
                for job in jobs:
                    job.cancel()
        except ExceptionGroup as bugs:
            log_bug(bugs.exceptions[0])
            return connection.abort()
    if (reason := opened.stream.closed.result()) is not Close.CLIENT_LEFT:
        await _close(reason, connection, carrier)
    return None


async def _write(
    broker: Broker, opened: Opened, after: str | None, connection: Connection, carrier: Carrier
) -> None:
    stream = opened.stream
    try:
        await _stand_by(opened, carrier)
        start = after if after and after != "now" else await broker.log.cursor_at(stream.sent)
        await carrier.send(cursor_frame("ready", start))
        while await may_send(broker, stream, connection.writable):
            if frame := await broker.router.next_frame(stream):
                await carrier.send(frame)
    except OSError:
        pass  # The client left. `_listen` sees so too, after its last acks.
    except Unavailable as error:
        broker.router.close(stream, Close.after(error))


async def _stand_by(opened: Opened, carrier: Carrier) -> None:
    while not await wait_at_most(QUIET_S, opened.active):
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
