"""Streams, whatever the protocol."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

from pubsub_proxy.delivery.stream import Close, Stream
from pubsub_proxy.service.broker import Broker


async def may_send(broker: Broker, stream: Stream, writable: Callable[[], Awaitable[None]]) -> bool:
    """Waits until a frame can be taken, which must then be sent before any other task runs.

    False if the stream has ended instead.
    """
    await stream.has_work.wait()
    # A frame leaves the outbox only when the socket will take it at once. Until then, a change of
    # policy can still take it back, also one made through another proxy.
    await writable()
    if broker.streams.is_shared and stream.has_unsent:
        await broker.streams.confirm(stream)
    if time.time() >= stream.credential.expires_at_s:
        broker.router.close(stream, Close.EXPIRED)
    return not stream.closed.done()
