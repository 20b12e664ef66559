"""Connects open streams to the matchers and the lanes, and applies each new record to them."""

from __future__ import annotations

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable

from pubsub_policy.audience import Audience
from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.delivery.catch_up import CatchUp
from pubsub_proxy.delivery.dispatcher import Dispatcher
from pubsub_proxy.delivery.indexed_rounds import IndexedRounds
from pubsub_proxy.delivery.lane import Lane, LiveLane
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.policy_expiry import PolicyExpiry
from pubsub_proxy.delivery.rule_changes import RuleChanges
from pubsub_proxy.delivery.sink import Close, Delivery
from pubsub_proxy.delivery.stream import Stream, StreamState
from pubsub_proxy.delivery.throttling import Throttling
from pubsub_proxy.identity import credential_ids
from pubsub_proxy.indexes.selection import Selector
from pubsub_proxy.log.positions import split
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.log.records import Record
from pubsub_proxy.matching.ephemeral import Selection
from pubsub_proxy.matching.pool import Pool, Request
from pubsub_proxy.matching.sync import MatcherSync
from pubsub_proxy.state.clock import SteadyClock
from pubsub_proxy.state.model import (
    Change,
    ErasuresDropped,
    EventsErased,
    EventsRedated,
    IdentityBlocked,
    OrgBlockChanged,
    PartnerChanged,
    PolicyChanged,
    RevocationAdded,
    SubscriptionsChanged,
)
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Owner

_SETTLE_TIMEOUT_S = 1
_IN_A_LANE = StreamState.LIVE, StreamState.JOINING, StreamState.CATCHING_UP


class Router:
    """`read_barrier` is given only for a log that proxies share. Every frame waits for one."""

    def __init__(
        self,
        reader: LogReader,
        selector: Selector,
        state: State,
        clock: SteadyClock,
        pool: Pool,
        sync: MatcherSync[Stream],
        scheduler: FairScheduler,
        read_barrier: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._log = log = reader.log
        self._state = state
        self._pool = pool
        self._sync = sync
        self.selector = selector
        self.scheduler = scheduler
        self.read_barrier = read_barrier
        self.readers = sync.readers
        self.wait_for_room = sync.wait_for_room
        self.needs_of_reader = sync.needs_of_reader
        self._rule_changes = changes = RuleChanges()
        limits = state.limits
        self.throttling = Throttling(
            changes, lambda: state.time_ns, limits.max_throttle_bytes, limits.max_org_throttle_bytes
        )
        self._lanes = lanes = Lanes(self.readers.set_live, self.throttling)
        self.reached = lanes.reached
        self.reach = lanes.reach
        self.live_orgs = lanes.live.keys()  # Those whose new events are not all matched yet.
        # If the clock and the log's time differ, each rule goes by the one that shares less: an
        # expiry by the later, and a delay by the clock alone.
        self.expiry = PolicyExpiry(
            changes, lambda: max(clock.now_ns(), state.time_ns), lambda: not clock.jump_ns
        )
        self.read_clock = clock.now_ns
        self.dispatcher = Dispatcher(
            lanes,
            pool,
            sync,
            changes,
            self.expiry,
            scheduler,
            log.cursors,
            read_barrier,
            self._load,
        )
        self._indexed = IndexedRounds(selector, state, reader, lanes, scheduler)
        self._catch_up = CatchUp(
            reader, lanes, self._indexed, self.dispatcher, scheduler, read_barrier, clock.now_ns
        )
        self._tasks = asyncio.TaskGroup()
        self._settling: dict[str, set[asyncio.Task[None]]] = {}  # By the org that made the change.
        self._loading: dict[Stream, Request] = {}
        self.events_sent = 0
        self.gaps_sent: Counter[str] = Counter()  # by reason

    @property
    def streams(self) -> Collection[Stream]:
        return self.readers.by_stream.keys()

    async def run(self) -> None:
        """It must be running before the next record is applied."""
        self._lanes.head = self._log.head
        self._lanes.reach.add(policies := self._state.all_policies())
        self._lanes.reach.add_partners(self._state.all_partners())
        self.expiry.add(policies)
        async with self._tasks:
            await self._catch_up.run()

    def unmatched_bytes(self, org: str) -> int:
        """The size of the org's live lane. With a matcher missing, nobody is to wait for that."""
        lane = self._lanes.live.get(org)
        return lane.size if lane and self._pool.ready else 0

    def stream_count(self, owner: Owner) -> int:
        return sum(reader.stream_count for reader in self.readers.of(owner))

    def open(self, stream: Stream) -> None:
        """The matchers begin to load its subscriptions. The caller must `close` it in the end."""
        self._sync.attach(stream)

    def start(self, stream: Stream, position: int) -> None:
        """Delivers what follows that position."""
        stream.go_to(position)
        self._load(stream)

    def select(self, stream: Stream, selection: Selection) -> None:
        """Changes the subscriptions of a stream that was opened with a selection.

        Every event after the log's present head is matched with the new ones, since a batch waits
        for a stream's changes or goes without that stream. Earlier events may match either.
        """
        if stream.state is not StreamState.CLOSED:
            self._sync.reselect(stream, stream.selection or {}, selection)
            stream.selection = selection
            self._indexed.forget_plan(stream)

    def rematch_unsent(self, stream: Stream) -> None:
        """Has the stream's present selection decide on all the events that it is still owed."""
        if stream.state is not StreamState.CLOSED:
            first = stream.first_unsent
            self._rematch(stream, self.reached(stream) if first is None else first - 1)

    def take(self, stream: Stream, count_max: int) -> list[Delivery]:
        """The next frame from the stream's outbox. It is empty if it must be matched again."""
        self.expiry.enforce()
        if stream.scan is not None and self.throttling.is_stale(stream):
            self._rematch(stream, stream.sent)
            return []
        changes, revision, sent = self._rule_changes, stream.revision, stream.sent
        deliveries = stream.take(count_max)
        if not changes.is_current(revision):
            may_add = changes.may_add(stream, revision)
            # After a rematch, a frame that is merely incomplete goes out. Otherwise a run of
            # changes by another org could keep the stream from ever sending one.
            if changes.takes_back(stream, revision, deliveries) or (
                may_add and not stream.was_rematched
            ):
                self._rematch(stream, sent)
                return []
            if may_add and (stream.outbox or stream.held):
                self._rematch(stream, stream.sent)
                return deliveries
        stream.was_rematched = False
        return deliveries

    def revision(self) -> int:
        """That of the rules now, for a match that is made outside the lanes."""
        self.expiry.enforce()
        return self._rule_changes.revision

    def has_voided(
        self, revision: int, org: str, audiences: Collection[Audience], publishers: set[str]
    ) -> bool:
        self.expiry.enforce()
        return self._rule_changes.has_voided(revision, org, audiences, publishers)

    def resume(self, stream: Stream) -> None:
        """Call it whenever the stream's outbox is found empty."""
        if stream.state is StreamState.BLOCKED and stream.interruption is None:
            self._lanes.place(stream)

    def tick(self, stream: Stream) -> None:
        """Call it every second, since events grow old enough for a delayed stream by themselves."""
        if stream.state is StreamState.DELAYED:
            if self._lanes.due_ns(stream, self.read_clock()) != stream.paused_at_ns:
                self._lanes.place(stream)
        elif stream.state is StreamState.CATCHING_UP:
            self.throttling.check_open_window(stream, self._lanes.head)

    def has_caught_up(self, stream: Stream) -> bool:
        """Whether the stream has been sent its backlog, as far as its delay or throttle allows."""
        if stream.outbox or stream.held:
            return False
        if stream.state is StreamState.CATCHING_UP:  # An isolated or throttled one is never LIVE.
            return stream.queued >= self._lanes.head
        return stream.state in (StreamState.LIVE, StreamState.DELAYED)

    def heartbeat_position(self, stream: Stream) -> int:
        """Counts all that a stream with an empty outbox has passed for good as sent."""
        if stream.scan is None or not stream.scan.is_holding:
            stream.go_to(self.reached(stream))
        # The start of a record is given as the end of the one before, whose cursor is randomised.
        # Equal cursors would show that the stream waits before some tenant's event.
        return stream.sent if split(stream.sent)[1] else stream.sent - 1

    def close(self, stream: Stream, reason: Close) -> None:
        """Only the first reason counts."""
        if stream.state is StreamState.CLOSED:
            return
        self._lanes.rewind(stream, stream.sent, StreamState.CLOSED)
        self.throttling.restart(stream)
        self._sync.detach(stream)
        if loading := self._loading.pop(stream, None):
            loading.cancel()
        if not self.readers.of(stream.identity.owner):
            self._rule_changes.forget(stream.identity.owner)
        stream.closed.set_result(reason)

    def follow(self, record: Record, changes: list[Change]) -> None:
        for change in changes:
            match change:
                case PolicyChanged():
                    self._follow_policy(change)
                case PartnerChanged():
                    self._follow_partner(change)
                case EventsErased():
                    self._sync.follow_erasures(change)
                    self._settle_live(change.org, self._rule_changes.of_erasure(change.org))
                case ErasuresDropped():
                    self._follow_dropped_erasures(change)
                case SubscriptionsChanged():
                    self._follow_subscriptions(change)
                case EventsRedated():
                    self._follow_rewind()
                case IdentityBlocked():
                    for reader in self.readers.of(change.owner):
                        for stream in reader.streams():
                            self.close(stream, Close.BLOCKED)
                case RevocationAdded():
                    self._follow_revocation(change)
                case OrgBlockChanged():
                    self._follow_org_block(change)
            self._indexed.follow(change)
        for lane in self._lanes.append(record, self._log.rewinds):
            self._tasks.create_task(self._run_live(lane))
        self._catch_up.follow_head()

    async def settled(self, org: str | None) -> None:
        """Returns once the org's changes so far are enforced; with None, everyone's."""
        orgs = self._settling if org is None else [org]
        if tasks := [task for each in orgs for task in self._settling.get(each, ())]:
            await asyncio.wait(tasks)

    async def _run_live(self, lane: LiveLane) -> None:
        await self.dispatcher.run(lane)
        if self._lanes.live.get(lane.org) is lane:
            del self._lanes.live[lane.org]
        self.dispatcher.on_progress(lane.org)

    def _load(self, stream: Stream) -> None:
        """Keeps the stream out of all lanes until the matchers have applied what it needs now."""
        self._lanes.move(stream, StreamState.LOADING)
        # An identity that changes its subscriptions all the time would never get a shared batch.
        stream.is_isolated |= stream.loaded_at == stream.queued
        if stream.queued < self._lanes.head:
            stream.loaded_at = stream.queued
        needs = self._sync.needs_of(stream)
        members = self._pool.choose(lambda member: any(n in member.backlog.pending for n in needs))
        loading = self._loading[stream] = self._pool.ask(members, None, needs)

        def on_loaded(_: object) -> None:
            if self._loading.get(stream) is loading:
                del self._loading[stream]
                self._lanes.place(stream)

        loading.outcome.add_done_callback(on_loaded)

    def _rematch(self, stream: Stream, position: int) -> None:
        stream.was_rematched = True
        if stream.state is StreamState.LOADING:
            stream.go_to(position)
        else:
            self._lanes.rewind(stream, position, StreamState.BLOCKED)

    def _follow_policy(self, change: PolicyChanged) -> None:
        self._sync.follow_policy(change)
        self._lanes.reach.follow(change)
        self.expiry.follow(change)
        if enforce := self._rule_changes.of_policy(change):
            self._settle_live(change.org, enforce)

    def _follow_partner(self, change: PartnerChanged) -> None:
        self._sync.follow_partner(change)
        self._lanes.reach.follow_partner(change)
        suspends_unregistered = self._state.suspends_unregistered(change.org)
        self._settle_live(change.org, self._rule_changes.of_partner(change, suspends_unregistered))
        if change.id == DEFAULT_ENTRY and suspends_unregistered:
            # A batch that is under way may meet a matcher that has this entry, and still lacks
            # those of partners. It would then give this org's streams none of their events.
            for stream in list(self.readers.by_org.get(change.org, ())):
                if stream.state in _IN_A_LANE:
                    self._load(stream)

    def _follow_revocation(self, change: RevocationAdded) -> None:
        for stream in list(self.readers.by_org.get(change.org, ())):
            if stream.credential.id == change.id:
                self.close(stream, Close.REVOKED)
            elif stream.credential.id == credential_ids.UNKNOWN:  # It may be the revoked one.
                self.close(stream, Close.RESTARTING)

    def _follow_org_block(self, change: OrgBlockChanged) -> None:
        self._sync.follow_org_block(change.org)
        self._rule_changes.of_org_block(change)
        if change.is_blocked:
            for stream in list(self.readers.by_org.get(change.org, ())):
                self.close(stream, Close.ORG_BLOCKED)

    def _follow_dropped_erasures(self, change: ErasuresDropped) -> None:
        """A lane may still hold events that they hid, which the matchers would now let through."""
        self._sync.follow_erasures(change)
        live = self._lanes.live.get(change.org)
        if live is not None and live.completed < change.through:
            self._lanes.drop(live)
        self._lanes.end_rounds_before(change.through)

    def _follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        self._sync.follow_subscriptions(change)
        ids, readers = change.removed + change.refiltered, self.readers.of(change.owner)
        if not ids or not readers:
            return
        enforce = self._rule_changes.of_subscriptions(change.owner, ids, bool(change.refiltered))
        lanes = self._lanes.lanes_for(next(iter(reader.streams())) for reader in readers)
        self._settle(change.owner.org, enforce, lanes)
        for reader in readers:
            for stream in reader.streams(change.removed):
                if stream.subscription_id is not None:
                    self.close(stream, Close.SUBSCRIPTION_GONE)

    def _follow_rewind(self) -> None:
        """Events have new times, which decide their windows and what policies cover them."""
        self._rule_changes.invalidate_all()
        self.expiry.follow_rewind()
        for lane in list(self._lanes.live.values()):
            self._lanes.drop(lane)
        for stream in self.streams:
            if stream.throttle is not None and stream.state is not StreamState.STANDBY:
                self._rematch(stream, stream.sent)
                self.throttling.restart(stream)
        self._lanes.end_rounds_before(math.inf)

    def _settle_live(self, org: str, enforce: Callable[[], None]) -> None:
        self._settle(org, enforce, filter(None, [self._lanes.live.get(org)]))

    def _settle(self, org: str, enforce: Callable[[], None], lanes: Iterable[Lane]) -> None:
        """Lets these lanes send the batches that they have in flight, and then enforces a change.

        So a live stream gets the events from just before the change. On a shared log another proxy
        may have answered the change already, so there it is enforced at once.
        """
        batches = [lane.in_flight[-1].completion() for lane in lanes if lane.in_flight]
        if self.read_barrier is not None or not batches:
            enforce()
            return

        async def settle() -> None:
            await asyncio.wait(batches, timeout=_SETTLE_TIMEOUT_S)
            enforce()
            self._settling[org].remove(task)
            if not self._settling[org]:
                del self._settling[org]

        self._settling.setdefault(org, set()).add(task := self._tasks.create_task(settle()))
