"""The send loop of a stream. Every transport runs this one, with a `Sink` of its own."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.delivery.consumers import Acks
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.sink import Close, Delivery, Events, Notice, Sink
from pubsub_proxy.delivery.stream import Gap, Stream
from pubsub_proxy.log.chain import Log
from pubsub_schemas.errors import BrokerError, Unavailable
from pubsub_schemas.shards import Shard

_HEARTBEAT_S = 5  # A quiet stream gets a frame this often. The contract allows 10.


class StreamRequest(NamedTuple):
    subscription_id: str | None = None  # None for all of the caller's.
    after: str | None = None  # A cursor, or "now".
    consumer: str | None = None  # Its id.
    shard: Shard | None = None
    after_field: str = "after"  # Where the client gave `after`, for an error to name.
    keeps: Callable[[Delivery], bool] | None = None  # If given, other deliveries are passed over.


class StreamSession:
    """`Streams.open` makes one. `read_barrier` is given only for a log that proxies share."""

    def __init__(
        self,
        stream: Stream,
        request: StreamRequest,
        log: Log,
        router: Router,
        read_barrier: Callable[[], Awaitable[None]] | None,
        acks: Acks | None,
    ) -> None:
        self.stream = stream
        self.is_active = asyncio.Event()  # Until then it is a standby.
        self._request = request
        self._log = log
        self._router = router
        self._read_barrier = read_barrier
        self._acks = acks
        self._quiet_s = 0

    async def run(self, sink: Sink) -> Close:
        """Writes to the sink until the stream is closed, by either side, and returns why."""
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self._send(sink))
            await asyncio.wait([self.stream.closed])
            sending.cancel()
        return self.stream.closed.result()

    def close(self, reason: Close) -> None:
        self._router.close(self.stream, reason)

    async def acknowledge(self, cursor: str) -> Close | None:
        """Moves the consumer's position. Returns why the stream must close, if the ack is bad."""
        if self._acks is None:
            return Close.BAD_FRAME
        try:
            await self._acks.note_cursor(self._log, cursor)
        except BrokerError as error:
            return Close.LOG_OUT_OF_REACH if isinstance(error, Unavailable) else Close.BAD_ACK
        return None

    def tick(self, now_s: float) -> None:
        """Call it every second. One timer for all sessions costs far less than one for each."""
        self._quiet_s += 1
        self._close_if_expired(now_s)
        if self._quiet_s >= _HEARTBEAT_S:
            self.stream.has_work.set()

    async def _send(self, sink: Sink) -> None:
        stream, after = self.stream, self._request.after
        try:
            while not await wait_at_most(_HEARTBEAT_S, self.is_active):
                await self._notify(sink, Notice("standby"))
            cursor = after if after and after != "now" else await self._log.cursor_at(stream.sent)
            await self._notify(sink, Notice("ready", cursor))
            while await self._wait_until_sendable(sink):
                if deliveries := self._router.rule_changes.take(stream):
                    self._write_events(sink, deliveries)
                elif notice := await self._next_notice():
                    await self._notify(sink, notice)
        except Unavailable as error:
            self.close(Close.after(error))

    async def _wait_until_sendable(self, sink: Sink) -> bool:
        """Returns at a moment when the next frame can be written, and obeys every answered change.

        Returns False if the stream has been closed instead.
        """
        stream = self.stream
        await stream.has_work.wait()
        while True:
            await sink.has_room.wait()
            # A revocation may have been answered by another proxy, and not yet be known here.
            if self._read_barrier is not None and stream.has_unsent:
                self._router.rule_changes.enter_barrier(stream)
                await self._read_barrier()
            if sink.has_room.is_set():  # The transport's own writes may have filled it meanwhile.
                self._close_if_expired(time.time())
                return not stream.closed.done()

    def _write_events(self, sink: Sink, deliveries: list[Delivery]) -> None:
        self._quiet_s = 0
        if self._request.keeps is not None:
            deliveries = list(filter(self._request.keeps, deliveries))
        if deliveries:
            self._router.events_sent += len(deliveries)
            sink.write(Events(deliveries))

    async def _next_notice(self) -> Notice | None:
        """What the client is due once the outbox is empty: a gap, a heartbeat, or nothing."""
        stream, router = self.stream, self._router
        if isinstance(gap := stream.interruption, Gap):
            stream.skip_to(gap.position)
            router.gaps_sent[gap.reason] += 1
            return Notice("gap", await self._log.cursor_at(gap.position), gap.reason)
        stream.has_work.clear()
        if isinstance(reason := stream.interruption, Close):
            self.close(reason)
            return None
        router.resume(stream)
        if self._quiet_s < _HEARTBEAT_S:
            return None
        stream.skip_to(position := router.reached(stream))
        return Notice("position", await self._log.cursor_at(position))

    async def _notify(self, sink: Sink, notice: Notice) -> None:
        await sink.has_room.wait()
        self._quiet_s = 0
        sink.write(notice)

    def _close_if_expired(self, now_s: float) -> None:
        if now_s >= self.stream.credential.expires_at_s:
            self.close(Close.EXPIRED)
