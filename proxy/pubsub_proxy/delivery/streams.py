"""Opens stream sessions, each at the right position, and runs the timers that they share."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from operator import attrgetter
from typing import NoReturn
from weakref import WeakValueDictionary

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.delivery.consumers import Acks, ConsumerQueues
from pubsub_proxy.delivery.gather import is_published_since
from pubsub_proxy.delivery.lease_keeper import LeaseKeeper
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.session import StreamRequest, StreamSession
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import OrgShare, Stream
from pubsub_proxy.delivery.subscription_expiry import SubscriptionExpiry
from pubsub_proxy.delivery.window_ends import WindowEnds
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.positions import BEGINNING
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.matching import ephemeral
from pubsub_proxy.state.model import (
    CONSUMER,
    Change,
    Lease,
    LeasesReleased,
    Subscription,
)
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import OverQuota
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import SECOND_NS

_LOG_SILENCE_MAX_S = 10
_TICKS_AT_ONCE = 50
_STARTS_A_STEP = 5000


class Streams:
    def __init__(
        self, reader: LogReader, state: State, log_writer: LogWriter, router: Router
    ) -> None:
        self._reader = reader
        self._log = log = reader.log
        self._state = state
        self._log_writer = log_writer
        self._router = router
        self._sessions: set[StreamSession] = set()
        self._shares = WeakValueDictionary[str, OrgShare]()
        self.is_shared = log.store.shared
        self._expiry = SubscriptionExpiry(state, log_writer, router, self.is_shared)
        self.lease_keeper = LeaseKeeper(state, log_writer, self._expiry.all_leases, self.is_shared)
        self._consumer_queues = ConsumerQueues(self.lease_keeper)
        self._window_ends = WindowEnds(log_writer)
        router.throttling.on_open_window = self._window_ends.request
        self.endings: Counter[Close] = Counter()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._expiry.run())  # First, since the leases follow its timers.
            tasks.create_task(self.lease_keeper.run())
            tasks.create_task(self._window_ends.run())
            tasks.create_task(self._tick_sessions())
            if (read_barrier := self._router.read_barrier) is not None:
                tasks.create_task(self._close_all_when_log_is_silent(read_barrier))

    def follow(self, changes: list[Change]) -> None:
        for change in changes:
            self._expiry.follow(change)
            if isinstance(change, LeasesReleased):
                self.lease_keeper.follow(change)

    def held_consumers(self) -> list[Lease]:
        """The consumers that have an active stream, on any proxy."""
        if not self.is_shared:
            return self._consumer_queues.held()
        by_proxy = self._state.leases.by_proxy.values()
        return [lease for leases in by_proxy for lease in leases if lease.kind == CONSUMER]

    def is_held(self, consumer: Lease) -> bool:
        """Whether it is among `held_consumers`."""
        if self.is_shared:
            return self._state.leases.is_taken(consumer)
        return self._consumer_queues.is_held(consumer)

    @asynccontextmanager
    async def open(
        self, credential: Credential, request: StreamRequest
    ) -> AsyncIterator[StreamSession]:
        """Raises if the request is refused. The stream is closed when the block is left."""
        await self._log_writer.read_barrier()
        owner, only = credential.identity.owner, request.subscription_id
        after, from_ns = await self.locate(owner.org, request), request.from_ns
        at_from = 0
        if from_ns is not None and after is None:
            at_from = await self._reader.position_at(owner.org, from_ns - 1)
        if from_ns is not None and from_ns > self._router.read_clock():  # It has no position yet.
            request = request._replace(keeps=partial(is_published_since, from_ns))
        earliest = await self._earliest_start(owner, request)
        if request.selection:
            await self._router.wait_for_room(owner)
        # Nothing yields from here until the router has the stream, so it misses no change.
        self._check_admitted(credential, request)
        if only is not None:
            self._state.subscription(owner, only)  # Raises if there is none.
        share = self._shares.setdefault(owner.org, OrgShare())
        stream = Stream(
            credential, only, earliest, request.shard, share, request.delay_s, request.throttle
        )
        if request.selection is not None:
            stream.selection = request.selection
        lease = None if request.consumer is None else Lease(*owner, CONSUMER, request.consumer)
        acks = lease and Acks(self._log_writer, lease)
        session = StreamSession(stream, request, self._log, self._router, acks)
        self._note_use(stream)
        with self._router.scheduler.timing(owner.org):
            self._router.open(stream)

        def activate(earliest: int) -> None:
            """Starts after the given cursor, or else the consumer's last ack as it is by now."""
            consumer = self._state.consumers(owner).get(request.consumer or "")
            start = after if after is not None else consumer.position if consumer else None
            if self._has_lost(start, from_ns if start is None else None, earliest):
                self._router.start(stream, self._before_gap() if start is None else start)
            else:
                start = at_from if start is None else start
                self._router.start(stream, self._log.start.skip_to(max(start, earliest)))
            session.is_active.set()

        async with AsyncExitStack() as stack:
            if lease is None or acks is None:
                activate(earliest)
            else:
                holding = self._hold_consumer(session, request, lease, activate)
                stack.callback(asyncio.create_task(holding).cancel)
                stack.push_async_callback(acks.flush)  # Before a standby can take over.
            self._sessions.add(session)
            try:
                yield session
            finally:
                self._sessions.remove(session)
                session.close(Close.CLIENT_LEFT)
                self.endings[stream.closed.result()] += 1
                self._expiry.restart(self._expiry.leases_of(stream))

    def select(self, session: StreamSession, selection: ephemeral.Selection) -> None:
        """Replaces the selection that it was opened with. See `Router.select` for the timing."""
        self._expiry.restart(self._expiry.leases_of(session.stream))
        self._router.select(session.stream, selection)
        self._note_use(session.stream)

    def _note_use(self, stream: Stream) -> None:
        for lease in self._expiry.leases_of(stream):
            self.lease_keeper.mention(lease)

    async def locate(self, org: str, request: StreamRequest) -> int | None:
        """The position that `after` stands for."""
        if request.after is None:
            return request.position
        if request.after != "now":
            return await self._log.locate(request.after, request.after_field)
        if not request.delay_s:
            return self._log.head
        time_ns = self._router.read_clock() - round(request.delay_s * SECOND_NS)
        position = await self._reader.position_at(org, time_ns)
        has_lost = self._state.retention.has_dropped_since(time_ns + 1)
        return self._before_gap() if has_lost else position

    def _before_gap(self) -> int:
        """A position from which a stream gets a gap, and then all that is retained."""
        return self._log.start.last_event - 1

    def _has_lost(self, after: int | None, from_ns: int | None, earliest: int) -> bool:
        """Whether retention has passed `after` or `from`, and a subscription has all the rest.

        One that starts at "earliest" starts where the log did when it was made. Without this test,
        a client that resumes on a new subscription would skip the dropped events in silence.
        """
        is_passed = from_ns is not None and self._state.retention.has_dropped_since(from_ns)
        is_passed |= after is not None and after < self._log.start.last_event
        return is_passed and earliest <= self._log.start.position

    async def _hold_consumer(
        self,
        session: StreamSession,
        request: StreamRequest,
        lease: Lease,
        activate: Callable[[int], None],
    ) -> None:
        """Waits to be the consumer's active stream, and stays so until this task is cancelled."""
        async with self._consumer_queues.hold(lease, partial(session.close, Close.TAKEN_OVER)):
            earliest = await self._earliest_start(lease.owner, request)
            if not session.stream.closed.done():
                activate(earliest)
            await asyncio.Future()

    def _check_admitted(self, credential: Credential, request: StreamRequest) -> None:
        who, limits = credential.identity, self._state.limits
        self._state.check_admitted(credential)
        limit = limits.max_anonymous_subscriptions if who.anonymous else limits.max_streams
        if self._router.stream_count(who.owner) >= limit:
            problem = f"{limit} streams are open already"
            raise OverQuota(problem, "close one first", code="too_many_streams")
        org_max = limits.max_org_streams
        if org_max is not None and len(self._router.readers.by_org.get(who.org, ())) >= org_max:
            problem = f"your org has {org_max} streams open already"
            raise OverQuota(problem, "close one first", code="too_many_streams")
        consumers = self._state.consumers(who.owner)
        is_new = request.consumer is not None and request.consumer not in consumers
        if is_new and len(consumers) >= limits.max_consumers:
            problem = f"you have {limits.max_consumers} consumers already"
            raise OverQuota(problem, "delete some first")

    async def _earliest_start(self, owner: Owner, request: StreamRequest) -> int:
        """The position before which none of the stream's subscriptions yields anything."""
        if request.selection is not None:
            return BEGINNING
        table = self._state.subscriptions(owner)
        if (only := request.subscription_id) is not None:
            return table[only].start if only in table else self._log.head
        steps = _least_start(table.snapshot(), self._log.head)
        return await self._router.scheduler.run(owner.org, steps)

    async def _tick_sessions(self) -> NoReturn:
        """Spreads the ticks over each second, so that heartbeats do not come in one burst."""
        while True:
            sessions = list(self._sessions)
            starts = range(0, len(sessions) or 1, _TICKS_AT_ONCE)
            for start in starts:
                await asyncio.sleep(1 / len(starts))
                now_s = time.time()
                for session in sessions[start : start + _TICKS_AT_ONCE]:
                    session.tick(now_s)

    async def _close_all_when_log_is_silent(
        self, read_barrier: Callable[[], Awaitable[None]]
    ) -> NoReturn:
        """A proxy that cannot pass a read barrier sends no events, so its clients must move."""
        while True:
            try:
                async with asyncio.timeout(_LOG_SILENCE_MAX_S - 1):
                    await read_barrier()
                await asyncio.sleep(1)
            except TimeoutError:
                for session in self._sessions:
                    session.close(Close.LOG_OUT_OF_REACH)


def _least_start(subscriptions: list[Subscription], least: int) -> Steps[int]:
    for at in range(0, len(subscriptions), _STARTS_A_STEP):
        least = min(least, *map(attrgetter("start"), subscriptions[at : at + _STARTS_A_STEP]))
        yield
    return least
