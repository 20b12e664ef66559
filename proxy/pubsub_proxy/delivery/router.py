"""Connects open streams to the matchers and the lanes, and applies each change of the state."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Collection

from pubsub_proxy.delivery import invalidations
from pubsub_proxy.delivery.budget import MatchingBudget
from pubsub_proxy.delivery.dispatcher import Dispatcher
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.rule_changes import RuleChanges
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import Stream, StreamState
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


class Router:
    def __init__(
        self, settings: MatchingSettings, log: Log, pool: Pool, sync: MatcherSync[Stream]
    ) -> None:
        self._log = log
        self._pool = pool
        self._sync = sync
        self._lanes = Lanes(log.head)
        self.reached = self._lanes.reached
        self.readers = sync.readers
        self.budget = MatchingBudget(settings, self.readers, self._lanes)
        self.dispatcher = Dispatcher(log, pool, self.readers, self._lanes, self.budget)
        self.rule_changes = RuleChanges(self._lanes, self.dispatcher, self.readers)
        self.events_sent = 0
        self.gaps_sent: Counter[str] = Counter()  # by reason

    @property
    def streams(self) -> Collection[Stream]:
        return self.readers.by_stream.keys()

    @property
    def matched(self) -> int:
        """How far the live lane has come. With a matcher missing, nobody is to wait for it."""
        return self._lanes.live_completed if self._pool.ready else self._log.head

    def stream_count(self, owner: Owner) -> int:
        return sum(reader.stream_count for reader in self.readers.of(owner))

    def open(self, stream: Stream) -> asyncio.Task[None] | None:
        """Returns the task, if any, that sends its subscriptions to the matchers.

        The caller must `start` the stream with that task, and in the end `close` it.
        """
        loading = self._sync.attach(stream)
        self._lanes.move(stream, stream.state)
        return loading

    def start(self, stream: Stream, position: int, loading: asyncio.Task[None] | None) -> None:
        """Delivers what follows that position, once the matchers have the subscriptions."""
        stream.skip_to(position)
        self._lanes.move(stream, StreamState.LOADING)
        if loading is None or loading.done():
            self._loaded(stream)
        else:
            loading.add_done_callback(lambda _: self._loaded(stream))

    def resume(self, stream: Stream) -> None:
        """Call it whenever the stream's outbox is found empty."""
        if self._lanes.unblock(stream):
            self.dispatcher.wake()

    def close(self, stream: Stream, reason: Close) -> None:
        """Only the first reason counts."""
        if stream.state is not StreamState.CLOSED:
            self._lanes.move(stream, StreamState.CLOSED)
            self._sync.detach(stream)
            self.rule_changes.forget(stream)
            stream.closed.set_result(reason)

    def follow(self, changes: list[Change]) -> None:
        """Call it for each record, so that matchers get its changes before any later event."""
        for change in changes:
            match change:
                case PolicyChanged():
                    self._follow_policy(change)
                case SubscriptionsChanged():
                    self._follow_subscriptions(change)
                case EventsRedated():
                    self.rule_changes.add(list(self.streams), lambda *_: True)
                case IdentityBlocked():
                    for reader in self.readers.of(change.owner):
                        for stream in reader.streams():
                            self.close(stream, Close.BLOCKED)
        self.dispatcher.wake_live()

    def _loaded(self, stream: Stream) -> None:
        if stream.state is StreamState.LOADING:
            self._lanes.next_live(self._log.head)  # An idle live lane skips to the head first.
            self._lanes.place(stream)
            self.dispatcher.wake()

    def _follow_policy(self, change: PolicyChanged) -> None:
        self._sync.follow_policy(change)
        audiences = {policy.audience for policy in (change.old, change.new) if policy}
        readers = [each for each in self.readers.by_number.values() if audiences & each.audiences]
        streams = [stream for reader in readers for stream in reader.streams()]
        # A policy whose `since` the broker filled in covers no event that is matched already.
        for_past = change.old, change.new if change.new and change.new.since_given else None
        affected = {each.audience for each in for_past if each}
        self.rule_changes.add(streams, invalidations.of_policy(change.org, affected))

    def _follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        self._sync.follow_subscriptions(change)
        if not (ids := change.removed + change.refiltered):
            return
        invalidation = invalidations.of_subscriptions(change.owner, ids)
        for reader in self.readers.of(change.owner):
            self.rule_changes.add(reader.streams(ids), invalidation)
            for stream in reader.streams(change.removed):
                if stream.subscription_id is not None:
                    self.close(stream, Close.SUBSCRIPTION_GONE)
