"""Makes a change of a policy or filter apply to matches that have not been sent yet.

Each change gets a revision, and each match has the revision under which it was made. A stream that
a change concerns drops its older matches, and they are matched again. Only then is the change
answered, so no frame sent after a revocation's answer can hold what it revoked.

Dropping at once would let a run of changes starve a stream. So the batches in flight may complete
and be sent first. For the same reason, a frame that is waiting for a shared log's read barrier is
dropped only if a change may have taken back part of that very frame.
"""

from __future__ import annotations

import asyncio

from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.delivery.dispatcher import Dispatcher
from pubsub_proxy.delivery.invalidations import Invalidation, Invalidations
from pubsub_proxy.delivery.lanes import InFlightBatch, Lanes
from pubsub_proxy.delivery.sink import Delivery
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching.readers import Readers

_SETTLE_TIMEOUT_S = 1  # How long a change waits for the batches in flight, before it voids them.


class RuleChanges:
    def __init__(self, lanes: Lanes, dispatcher: Dispatcher, readers: Readers[Stream]) -> None:
        self._lanes = lanes
        self._dispatcher = dispatcher
        self._readers = readers
        self._invalidations = Invalidations()
        self._settling: set[asyncio.Task[None]] = set()
        # The streams that wait for a read barrier, each with the latest revision that concerns it.
        self._at_barrier: set[Stream] = set()
        self._revisions: dict[Stream, int] = {}

    def add(self, streams: list[Stream], invalidation: Invalidation) -> None:
        """Call it for a change that concerns these streams, once the matchers have been sent it."""
        if not streams:
            return
        self._dispatcher.revision += 1
        revision, in_flight = self._dispatcher.revision, self._lanes.in_flight
        self._invalidations.add(revision, invalidation)
        self._revisions.update(dict.fromkeys(streams, revision))
        settling = self._settle(streams, revision, in_flight[-1] if in_flight else None)
        self._settling.add(task := asyncio.create_task(settling))
        task.add_done_callback(self._settling.discard)

    async def settled(self) -> None:
        """Returns once nothing that the changes so far have taken back can still be sent."""
        if self._settling:
            await asyncio.wait(self._settling)

    def enter_barrier(self, stream: Stream) -> None:
        """Changes now leave the stream's outbox alone, and its next `take` applies them."""
        self._at_barrier.add(stream)

    def take(self, stream: Stream) -> list[Delivery]:
        """The stream's next frame, as `Stream.take` gives it, unless a change has taken it back."""
        if stream not in self._at_barrier:
            return stream.take()
        revision, reader = self._revisions.get(stream, 0), self._readers.by_stream[stream]
        self._at_barrier.remove(stream)
        is_old = stream.has_matches_older_than(revision)
        is_invalid = is_old and self._invalidations.concern(reader, *stream.peek())
        deliveries = [] if is_invalid else stream.take()
        self._rematch_if_older(stream, revision)
        return deliveries

    def forget(self, stream: Stream) -> None:
        self._at_barrier.discard(stream)
        self._revisions.pop(stream, None)

    async def _settle(
        self, streams: list[Stream], revision: int, newest: InFlightBatch | None
    ) -> None:
        if newest is not None:
            await wait_at_most(_SETTLE_TIMEOUT_S, newest.completed)
            await asyncio.sleep(0)  # The sessions that the batch woke send it first.
            self._lanes.void_older_than(revision)
        for stream in streams:
            if stream not in self._at_barrier:
                self._rematch_if_older(stream, revision)
        self._dispatcher.wake()

    def _rematch_if_older(self, stream: Stream, revision: int) -> None:
        if stream.has_matches_older_than(revision):
            self._lanes.rematch(stream)
            self._dispatcher.wake()
