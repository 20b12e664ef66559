"""The send loop of a stream. Every transport runs this one, with a `Sink` of its own."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.delivery.consumers import Acks
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.sink import Close, Delivery, Notice, Sink
from pubsub_proxy.delivery.stream import Gap, Stream
from pubsub_proxy.log.chain import Log
from pubsub_proxy.matching.ephemeral import Selection
from pubsub_schemas.errors import BrokerError, Unavailable
from pubsub_schemas.shards import Shard
from pubsub_schemas.throttles import Throttle

_HEARTBEAT_S = 5  # A quiet stream gets a frame this often. The contract allows 10.


class StreamRequest(NamedTuple):
    subscription_id: str | None = None  # None for all of the caller's.
    after: str | None = None  # A cursor, or "now".
    consumer: str | None = None  # Its id.
    shard: Shard | None = None
    after_field: str = "after"  # Where the client gave `after`, for an error to name.
    keeps: Callable[[Delivery], bool] | None = None  # If given, other deliveries are passed over.
    delay_s: float = 0
    from_ns: int | None = None  # Where to start, if neither `after` nor a consumer's ack says.
    throttle: Throttle | None = None
    notify_live: bool = False  # Whether to say so, once, when the stream has caught up.
    position: int | None = None  # In place of `after`: a position that the broker itself has kept.
    selection: Selection | None = None  # In place of `subscription_id`. See `Streams.select`.
    window: Callable[[], int] | None = None  # How many events the sink can take now, if it has room


class StreamSession:
    """`Streams.open` makes one.

    While the client keeps up, the session sleeps, and the lane that has matches for it calls
    `_flush`. It wakes only to send a notice, or to wait for room in the transport.
    """

    _sink: Sink  # While it runs.

    def __init__(
        self,
        stream: Stream,
        request: StreamRequest,
        log: Log,
        router: Router,
        acks: Acks | None,
    ) -> None:
        self.stream = stream
        self.is_active = asyncio.Event()  # Until then it is a standby.
        self._after, self._keeps, self._window = request.after, request.keeps, request.window
        self._log = log
        self._router = router
        self._acks = acks
        self._quiet_s = 0
        self._is_asleep = False  # An awake session may be about to send a notice.
        stream.awaits_live = request.notify_live
        self._bug: Exception | None = None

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
        self._router.tick(self.stream)
        if self._quiet_s >= _HEARTBEAT_S or self.stream.outbox or self.stream.awaits_live:
            self.stream.has_work.set()

    async def _send(self, sink: Sink) -> None:
        stream, after = self.stream, self._after
        self._sink = sink
        try:
            while not await wait_at_most(_HEARTBEAT_S, self.is_active):
                await self._notify(sink, Notice("standby"))
            cursor = after if after and after != "now" else await self._log.cursor_at(stream.sent)
            await self._notify(sink, Notice("ready", cursor))
            stream.flush = self._flush
            while self._bug is None:
                await sink.has_room.wait()
                if stream.outbox:
                    await self._write_in_turn()
                elif notice := await self._next_notice():
                    await self._notify(sink, notice)
                self._is_asleep = True
                await stream.has_work.wait()
                self._is_asleep = False
            raise self._bug
        except Unavailable as error:
            self.close(Close.after(error))
        finally:
            # The stream and the session would refer to each other, and keep the sink's TLS buffers
            # alive until a garbage collection.
            stream.flush = stream.has_work.set
            del self._sink

    def _flush(self) -> None:
        """Called by a lane, in its own slice of time and after its own read barrier."""
        stream = self.stream
        try:
            if self._is_asleep:
                self._write_frame()
        except Exception as bug:  # It must end this stream, and not the lane that others share.
            self._bug = bug
        if stream.outbox or self._bug is not None:
            self._is_asleep = False
            stream.has_work.set()

    async def _write_in_turn(self) -> None:
        stream, router = self.stream, self._router
        async with stream.share.writers:
            await router.scheduler.turn(stream.org)
            # Another proxy may have answered a revocation that is not yet known here.
            if router.read_barrier is not None:
                await router.read_barrier()
            with router.scheduler.timing(stream.org):
                self._write_frame()

    def _write_frame(self) -> None:
        """The one place where events leave the broker."""
        stream, sink = self.stream, self._sink
        self._close_if_expired(time.time())
        if not (stream.outbox and sink.has_room.is_set()):  # Closing empties the outbox.
            return
        revision = stream.revision
        count_max = self._window() if self._window else sys.maxsize
        if not count_max:  # The sink has cleared `has_room`, for example to connect first.
            return
        deliveries = self._router.take(stream, count_max)
        if self._keeps is not None:
            deliveries = list(filter(self._keeps, deliveries))
        if deliveries:
            self._quiet_s = 0
            self._router.events_sent += len(deliveries)
            if unsent := sink.write(deliveries):
                self._router.events_sent -= len(unsent)
                stream.put_back(unsent, revision)

    async def _next_notice(self) -> Notice | None:
        """What the client is due once the outbox is empty, if anything."""
        stream, router = self.stream, self._router
        if isinstance(gap := stream.interruption, Gap):
            stream.go_to(gap.position)
            router.gaps_sent[gap.reason] += 1
            return Notice("gap", await self._log.cursor_at(gap.position), gap.reason)
        if isinstance(reason := stream.interruption, Close):
            self.close(reason)
        router.resume(stream)
        if stream.awaits_live and router.has_caught_up(stream):
            stream.awaits_live = False
            return Notice("live")
        if self._quiet_s < _HEARTBEAT_S or stream.closed.done():
            stream.has_work.clear()
            return None
        return Notice("position", await self._log.cursor_at(router.heartbeat_position(stream)))

    async def _notify(self, sink: Sink, notice: Notice) -> None:
        await sink.has_room.wait()
        self._quiet_s = 0
        sink.write(notice)

    def _close_if_expired(self, now_s: float) -> None:
        if now_s >= self.stream.credential.expires_at_s:
            self.close(Close.EXPIRED)
