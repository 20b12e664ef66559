"""Runs each lane as a task: sends its batches to the matchers, and their matches to the streams."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from itertools import chain

from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.delivery.gather import gather
from pubsub_proxy.delivery.lane import InFlightBatch, Lane, LiveLane, Round
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.policy_expiry import PolicyExpiry
from pubsub_proxy.delivery.rule_changes import RuleChanges
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.log.cursors import Cursors
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.backlog import Kind, Need
from pubsub_proxy.matching.in_flight import InFlight
from pubsub_proxy.matching.pool import Member, Outcome, Pool, Request
from pubsub_proxy.matching.quarantine import Quarantine
from pubsub_proxy.matching.sync import Dependents, MatcherSync
from pubsub_schemas.link import Answer, Scope

logger = logging.getLogger(__name__)


class Dispatcher:
    """`wait_for_load` takes a stream out of its lane until the matchers have its subscriptions."""

    def __init__(
        self,
        lanes: Lanes,
        pool: Pool,
        sync: MatcherSync[Stream],
        rule_changes: RuleChanges,
        expiry: PolicyExpiry,
        scheduler: FairScheduler,
        cursors: Cursors,
        read_barrier: Callable[[], Awaitable[None]] | None,
        wait_for_load: Callable[[Stream], None],
    ) -> None:
        self._lanes = lanes
        self._pool = pool
        self._sync = sync
        self._readers = sync.readers
        self._rule_changes = rule_changes
        self._expiry = expiry
        self._scheduler = scheduler
        self._cursors = cursors
        self._read_barrier = read_barrier
        self._wait_for_load = wait_for_load
        self.quarantine = Quarantine()
        self.in_flight = InFlight()
        self.running: set[Lane] = set()
        self.on_progress: Callable[[str], None] = lambda _: None  # Told whose live lane has moved.
        pool.listeners.append(self._wake_all)

    async def run(self, lane: Lane) -> None:
        """Returns once the lane has nothing left to do."""
        self.running.add(lane)
        try:
            while not lane.is_done and (isinstance(lane, LiveLane) or _streams_of(lane)):
                lane.has_work.clear()
                oldest = lane.in_flight[0] if lane.has_next else None
                if self._pool.ready and lane.can_cut(2 * len(self._pool.grid) + 1):
                    await self._dispatch(lane)
                elif oldest and (oldest.request is None or oldest.request.outcome.done()):
                    await self._complete(lane, oldest)
                else:
                    await lane.has_work.wait()
        finally:
            self.running.remove(lane)
            lane.abandon()

    def _wake_all(self) -> None:
        for lane in self.running:
            lane.has_work.set()

    async def _dispatch(self, lane: Lane) -> None:
        await self._scheduler.turn(lane.org)
        if await self.in_flight.wait_while_alone() or lane.is_done:
            return
        with self._scheduler.timing(lane.org):
            sent = lane.cut()
            if (count := self.quarantine.safe_count(sent.batch)) < len(sent.batch.events):
                lane.shorten(sent, count)
            if not self.quarantine.must_go_alone(sent.batch):
                self._ask(lane, sent)
                return
        async with self.in_flight.alone():
            await self._ask_alone(lane, sent)

    async def _ask_alone(self, lane: Lane, sent: InFlightBatch) -> None:
        if lane.is_shared and self.quarantine.is_suspect(sent.batch):
            for stream in self._lanes.reachable(lane, sent.batch.spans[0]):
                self._lanes.evict(stream, isolate=True)
        elif self.quarantine.is_fatal(sent.batch, lane.org):
            logger.error("an event keeps killing matchers; streams get a gap in its place")
            sent.is_fatal = True
        elif not lane.is_done:
            sent.is_alone = True
            await asyncio.wait([self._ask(lane, sent).outcome])

    def _ask(self, lane: Lane, sent: InFlightBatch) -> Request:
        publishers = {span.run.org for span in sent.batch.spans}
        needs = {Need(Kind.POLICIES, org) for org in publishers}
        if not lane.is_shared:
            needs.update(self._sync.needs_of_reader(lane.org))
            # A round may have thousands of streams, and mostly no matcher has a change to wait for.
            if any(member.backlog.pending for member in self._pool):
                for stream in _streams_of(lane):
                    needs.update(self._sync.needs_of(stream))

        def is_behind(member: Member) -> bool:
            pending = member.backlog.pending
            return any(need in pending for need in needs) or any(self._stale(lane, member))

        members, unreached = self._pool.choose(is_behind), list[int]()
        # A shared batch does not wait for one org's subscriptions. Their streams will leave the
        # lane instead, unless it has nothing for them in any case.
        for reader, streams in (each for member in members for each in self._stale(lane, member)):
            if isinstance(lane, LiveLane) and not self._lanes.can_reach(lane, reader.audiences):
                unreached.append(reader.number)
            else:
                sent.stale += streams
        terms = *self._expiry.times_for(publishers), lane.delay_s
        if isinstance(lane, Round):
            last, readers = sent.batch.positions[-1], self._readers.by_stream
            numbers = {readers[stream].number for stream in lane.streams if stream.queued < last}
            scope = Scope(list(numbers), (), lane.is_shared, *terms)
        else:
            scope = Scope(None, [*self._readers.absent, *unreached], True, *terms)
        sent.revision = self._rule_changes.revision
        request = self._pool.ask(members, messages.match(lane.queue, sent.batch, scope), needs)
        sent.request = request
        self.in_flight.add(request)
        request.outcome.add_done_callback(lambda _: lane.has_work.set())
        return request

    def _stale(self, lane: Lane, member: Member) -> Iterator[Dependents[Stream]]:
        """For a shared lane: the streams for which that matcher has changes yet to apply."""
        for need in member.backlog.pending if lane.is_shared else ():
            for reader, streams in self._sync.dependents(need):
                if reader.live_count or isinstance(lane, Round):
                    yield reader, streams

    async def _complete(self, lane: Lane, sent: InFlightBatch) -> None:
        count = len(sent.batch.events)
        outcome = sent.request.outcome.result() if sent.request else Outcome([Answer(count)])
        if outcome.killed:
            self.quarantine.killed(sent.batch, lane.org, sent.is_alone)
        elif outcome.answers and sent.request:
            self.quarantine.survived(sent.batch, lane.org)

        may_write = any(answer.hits or answer.same for answer in outcome.answers)

        async def before_slice() -> None:
            nonlocal may_write  # Releasing the waiters empties the set, and may take many slices.
            may_write |= isinstance(lane, LiveLane) and bool(lane.waiters)
            if self._read_barrier is not None and may_write:
                await self._read_barrier()

        steps = self._deliver(lane, sent, outcome.answers)
        await self._scheduler.run(lane.org, steps, before_slice)

    def _deliver(self, lane: Lane, sent: InFlightBatch, answers: list[Answer]) -> Steps[None]:
        # Each matcher may have stopped at another event. The rest of the batch is sent again.
        done = min((answer.events_done for answer in answers), default=0)
        for _ in chain([None], self._hand_out(lane, sent, answers, done)):
            yield
            if lane.is_done:  # It has been dropped.
                return
        lane.complete(done)
        if isinstance(lane, LiveLane):
            yield from self._lanes.release_waiters(lane)
            self.on_progress(lane.org)

    def _hand_out(
        self, lane: Lane, sent: InFlightBatch, answers: list[Answer], done: int
    ) -> Iterator[None]:
        lanes, readers = self._lanes, self._readers.by_number
        if sent.is_fatal:
            lanes.skip_event(lane, sent)
        for stream in sent.stale:
            if lanes.has(lane, stream):
                self._wait_for_load(stream)
            yield
        costly = {org for answer in answers for org in answer.costly}
        for number in {number for answer in answers for number in answer.left_out}:
            for stream in readers[number].streams() if number in readers else ():
                if lanes.has(lane, stream):
                    lanes.evict(stream, isolate=stream.org in costly)
                yield
        if answers and not lane.is_shared:
            for stream in _streams_of(lane):
                stream.is_isolated = bool(costly or stream.pace)
        sift = partial(lanes.sift, lane, sent)
        matches = gather(sent.batch, answers, done, readers, self._cursors, sift)
        yield from lanes.deliver(lane, sent, matches)


def _streams_of(lane: Lane) -> set[Stream]:
    return lane.streams if isinstance(lane, Round) else set()
