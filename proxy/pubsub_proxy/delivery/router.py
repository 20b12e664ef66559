"""The open streams: their way into the lanes, their frames, and what a change of rules does."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Collection

from pubsub_proxy.delivery import frames, invalidations
from pubsub_proxy.delivery.budget import MatchingBudget
from pubsub_proxy.delivery.dispatcher import Dispatcher
from pubsub_proxy.delivery.frames import Delivery
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.stream import WAITING, Close, Gap, Stream
from pubsub_proxy.log.chain import Log
from pubsub_proxy.matching.pool import Pool
from pubsub_proxy.matching.settings import MatchingSettings
from pubsub_proxy.matching.sync import MatcherSync
from pubsub_proxy.state.model import (
    Change,
    EventsRedated,
    IdentityBlocked,
    PolicyChanged,
    SubscriptionsChanged,
)
from pubsub_schemas.identity import Owner

QUIET_S = 5  # Then a stream gets a frame all the same. The contract allows 10.

# How long a change of the rules waits for batches matched under the old ones, before it has them
# matched again. Always matching again would let a run of changes starve every stream.
_SETTLE_TIMEOUT_S = 1


class Router:
    def __init__(
        self, settings: MatchingSettings, log: Log, pool: Pool, sync: MatcherSync[Stream]
    ) -> None:
        self._log = log
        self._pool = pool
        self._sync = sync
        self._lanes = Lanes(log.head)
        self._settling: set[asyncio.Task[None]] = set()
        self._invalidations = invalidations.Invalidations()
        self.readers = sync.readers
        self.budget = MatchingBudget(settings, self.readers, self._lanes)
        self.dispatcher = Dispatcher(log, pool, self.readers, self._lanes, self.budget)
        self.stream_counts: Counter[Owner] = Counter()
        self.events_sent = 0
        self.gaps_sent: Counter[str] = Counter()  # by reason

    @property
    def streams(self) -> Collection[Stream]:
        return self.readers.by_stream.keys()

    @property
    def matched(self) -> int:
        """The live lane has no work up to here that waiting would help with."""
        return self._lanes.live_landed if self._pool.ready else self._log.head

    def is_live(self, stream: Stream) -> bool:
        return self._lanes.is_live(stream)

    def reached(self, stream: Stream) -> int:
        """Its matches up to here are sent, or in its outbox."""
        return self._lanes.reached(stream)

    def open(self, stream: Stream) -> None:
        """It moves once the matchers have its subscriptions. The caller must `close` it."""
        self.stream_counts[stream.identity.owner] += 1
        loading = self._sync.attach(stream)
        self._lanes.halt(stream, WAITING)
        if loading is not None:
            stream.is_loading = True
            loading.add_done_callback(lambda _: self._loaded(stream))
        self._start_if_ready(stream)

    def take_over(self, stream: Stream, position: int) -> None:
        """A standby starts after that position."""
        stream.sent = stream.queued = position
        stream.is_standby = False
        self._start_if_ready(stream)

    def close(self, stream: Stream, reason: Close) -> None:
        if stream not in self.streams:
            return
        self.stream_counts[stream.identity.owner] -= 1
        if not self.stream_counts[stream.identity.owner]:
            del self.stream_counts[stream.identity.owner]
        self._lanes.remove(stream)
        self._sync.detach(stream)
        stream.drop_unsent()
        stream.closed.set_result(reason)

    def recall_stale(self, stream: Stream) -> None:
        """Has its next frame matched again, if a change since may have taken any of it back."""
        if stream.holds_older_than(stream.revision) and self._invalidations.concern(
            self.readers.by_stream[stream], *stream.peek()
        ):
            self._redo(stream)

    def take(self, stream: Stream) -> list[Delivery]:
        """The next frame's worth, which must go to the socket before any other task runs."""
        deliveries = stream.take()
        if stream.is_confirming:  # `_settle` has left the rest to this.
            stream.is_confirming = False
            if stream.holds_older_than(stream.revision):
                self._redo(stream)
        return deliveries

    async def next_frame(self, stream: Stream) -> str | None:
        """If it holds events, it must go to the socket before any other task runs."""
        if deliveries := self.take(stream):
            self.events_sent += len(deliveries)
            return frames.events_frame(deliveries)
        if isinstance(hurdle := stream.hurdle, Gap):
            stream.sent = stream.queued = hurdle.position
            stream.hurdle, stream.quiet_s = None, 0
            self.gaps_sent[hurdle.reason] += 1
            return frames.gap_frame(await self._log.cursor_at(hurdle.position), hurdle.reason)
        stream.has_work.clear()
        if isinstance(hurdle, Close):
            self.close(stream, hurdle)
            return None
        self._resume(stream)
        if stream.quiet_s < QUIET_S:
            return None
        stream.sent, stream.quiet_s = self._lanes.reached(stream), 0
        return frames.cursor_frame("position", await self._log.cursor_at(stream.sent))

    def follow(self, changes: list[Change]) -> None:
        """A record was applied. Matchers learn its changes before they see any later event."""
        for change in changes:
            match change:
                case PolicyChanged():
                    self._follow_policy(change)
                case SubscriptionsChanged():
                    self._follow_subscriptions(change)
                case EventsRedated():
                    self._redo_unsent(list(self.streams), lambda *_: True)
                case IdentityBlocked():
                    for reader in self.readers.of(change.owner):
                        for stream in reader.streams():
                            self.close(stream, Close.BLOCKED)
        self.dispatcher.wake_live()

    async def settled(self) -> None:
        """Returns once nothing that was matched before the changes so far can still be sent."""
        if self._settling:
            await asyncio.wait(self._settling)

    def _loaded(self, stream: Stream) -> None:
        stream.is_loading = False
        self._start_if_ready(stream)

    def _start_if_ready(self, stream: Stream) -> None:
        if stream.hurdle is WAITING and not stream.is_loading and not stream.is_standby:
            stream.hurdle = None
            self._lanes.next_live(self._log.head)  # An idle live lane skips to the head first.
            self._resume(stream)

    def _resume(self, stream: Stream) -> None:
        if self._lanes.drained(stream):
            self.dispatcher.wake()

    def _follow_policy(self, change: PolicyChanged) -> None:
        self._sync.follow_policy(change)
        audiences = {policy.audience for policy in (change.old, change.new) if policy}
        readers = [each for each in self.readers.by_number.values() if audiences & each.audiences]
        # Without a `since`, a new policy covers no earlier event.
        for_past = change.old, change.new if change.new and change.new.since_given else None
        recall = invalidations.of_policy(change.org, {each.audience for each in for_past if each})
        self._redo_unsent([stream for reader in readers for stream in reader.streams()], recall)

    def _follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        self._sync.follow_subscriptions(change)
        if not change.removed and not change.refiltered:
            return
        ids = change.removed + change.refiltered
        for reader in self.readers.of(change.owner):
            self._redo_unsent(
                reader.streams(ids), invalidations.of_subscriptions(change.owner, ids)
            )
            for stream in reader.streams(change.removed):
                if stream.subscription_id is not None:
                    self.close(stream, Close.SUBSCRIPTION_GONE)

    def _redo_unsent(self, streams: list[Stream], recall: invalidations.Invalidation) -> None:
        if streams:
            self.dispatcher.revision += 1
            self._invalidations.add(self.dispatcher.revision, recall)
            for stream in streams:
                stream.revision = self.dispatcher.revision
            settling = self._settle(streams, self.dispatcher.revision, self.dispatcher.landings())
            task = asyncio.create_task(settling)
            self._settling.add(task)
            task.add_done_callback(self._settling.discard)

    async def _settle(
        self, streams: list[Stream], revision: int, landings: list[asyncio.Future[None]]
    ) -> None:
        if landings:
            await asyncio.wait(landings, timeout=_SETTLE_TIMEOUT_S)
            self._lanes.void_older_than(revision)
        for stream in streams:
            if stream.holds_older_than(revision) and not stream.is_confirming:
                self._redo(stream)
        self.dispatcher.wake()

    def _redo(self, stream: Stream) -> None:
        stream.drop_unsent()
        self._lanes.place(stream)
        self.dispatcher.wake()
