"""Serves one subscriber's connection, from its first message to its end."""

from __future__ import annotations

import asyncio
import logging

from pubsub_proxy.adapters.selis.callers import Call, read_call
from pubsub_proxy.adapters.selis.channels import Channel
from pubsub_proxy.adapters.selis.publications import line_of
from pubsub_proxy.adapters.selis.subscriptions import Feed, Subscriptions
from pubsub_proxy.delivery.stream import Close, Gap
from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.net.http.replies import problem
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.streams import may_send
from pubsub_schemas.errors import BrokerError, Unavailable

_TOO_SLOW = 4408, "no authHash came in time"
_GAP = 4410, "retention dropped events before they were read"

logger = logging.getLogger(__name__)


async def attend(
    broker: Broker,
    authenticator: Authenticator,
    subscriptions: Subscriptions,
    channel: Channel,
    timeout_s: float,
) -> None:
    call: Call | None = None
    try:
        await asyncio.wait([channel.hello], timeout=timeout_s)
        if not channel.hello.done():
            channel.end(*_TOO_SLOW)
            return
        call = await read_call(channel.hello.result(), authenticator, broker.state)
        channel.connection.admit()
        async with subscriptions.connect(call.credential, call.name) as feed:
            await _carry(broker, feed, channel)
    except Exception as error:
        # As on the main port, a close code is 4000 plus the status that says the same.
        reason = error.code if isinstance(error, BrokerError) else BrokerError.code
        channel.end(4000 + problem(error).status, reason)
    if call is not None:
        await subscriptions.end_unused(call.credential.identity.owner, call.name)


async def _carry(broker: Broker, feed: Feed, channel: Channel) -> None:
    stream = feed.stream
    async with asyncio.TaskGroup() as tasks:
        writing = tasks.create_task(_write(broker, feed, channel))
        channel.ended.add_done_callback(lambda _: broker.router.close(stream, Close.CLIENT_LEFT))
        await asyncio.wait([stream.closed])
        writing.cancel()
    channel.end(*stream.closed.result().value)


async def _write(broker: Broker, feed: Feed, channel: Channel) -> None:
    stream = feed.stream
    try:
        while (
            await may_send(broker, stream, channel.connection.writable) and not channel.ended.done()
        ):
            if deliveries := broker.router.take(stream):
                lines = [line_of(each[-1]) for each in deliveries if feed.carries(each)]
                broker.router.events_sent += len(lines)
                channel.send(lines)
            elif isinstance(stream.hurdle, Gap):  # The protocol has no other way to say so.
                broker.router.gaps_sent[stream.hurdle.reason] += 1
                logger.warning("closing a SELIS connection, as %s", _GAP[1])
                return channel.end(*_GAP)
            else:
                await broker.router.next_frame(stream)  # Moves it on. No position is sent.
    except Unavailable as error:
        broker.router.close(stream, Close.after(error))
