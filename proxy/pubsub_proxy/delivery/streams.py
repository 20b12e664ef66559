"""Opens stream sessions, each at the right position, and runs the timers that they share."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import NoReturn

from pubsub_proxy.base.retry import retry
from pubsub_proxy.delivery import lease_keeper
from pubsub_proxy.delivery.consumers import Acks, ConsumerQueues
from pubsub_proxy.delivery.expiry import IdleTimers
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.session import StreamRequest, StreamSession
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import Stream, StreamState
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.chain import Log
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import (
    CONSUMER,
    EVERY,
    SUBSCRIPTION,
    Change,
    Lease,
    LeasesReleased,
    SubscriptionsChanged,
)
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import OverQuota, Unavailable
from pubsub_schemas.identity import Owner

_EXPIRY_PERIOD_S = 0.5
_LOG_SILENCE_MAX_S = 10


class Streams:
    def __init__(self, log: Log, state: State, log_writer: LogWriter, router: Router) -> None:
        self._log = log
        self._state = state
        self._log_writer = log_writer
        self._router = router
        self._sessions: set[StreamSession] = set()
        self._read_barrier = partial(retry, log_writer.read_barrier, Unavailable, pause_s=0.2)
        self.is_shared = log.store.shared
        # Another proxy needs a moment to write that it streams a subscription.
        self._timers = IdleTimers(grace_s=4 * lease_keeper.PERIOD_S if self.is_shared else 0)
        self.lease_keeper = lease_keeper.LeaseKeeper(
            state, log_writer, self._subscription_leases, self.is_shared
        )
        self._consumer_queues = ConsumerQueues(self.lease_keeper)
        self.endings: Counter[Close] = Counter()

    async def run(self) -> None:
        for owner, table in self._state.subscription_tables.items():
            self._timers.start(owner, table.snapshot(), time.monotonic())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.lease_keeper.run())
            tasks.create_task(self._tick_sessions())
            tasks.create_task(self._expire_subscriptions())
            if self.is_shared:
                tasks.create_task(self._close_all_when_log_is_silent())

    def follow(self, changes: list[Change]) -> None:
        for change in changes:
            if isinstance(change, SubscriptionsChanged):
                self._timers.start(change.owner, change.put, time.monotonic())
                self._timers.stop(change.owner, change.removed)
            elif isinstance(change, LeasesReleased):
                self.lease_keeper.follow(change)
                for lease in change.leases:
                    if lease.kind == SUBSCRIPTION:
                        self._timers.restart(lease.owner, lease.id or None, time.monotonic())

    @asynccontextmanager
    async def open(
        self, credential: Credential, request: StreamRequest
    ) -> AsyncIterator[StreamSession]:
        """Raises if the request is refused. The stream is closed when the block is left."""
        await self._log_writer.read_barrier()
        after = None
        if request.after == "now":
            after = self._log.head
        elif request.after is not None:
            after = await self._log.locate(request.after, request.after_field)
        # Nothing yields from here until the router has the stream, so it misses no change.
        self._check_admitted(credential, request)
        owner, only = credential.identity.owner, request.subscription_id
        position = self._start_position(owner, request, after)
        stream = Stream(credential, only, position, request.shard, StreamState.STANDBY)
        lease = None if request.consumer is None else Lease(*owner, CONSUMER, request.consumer)
        acks = lease and Acks(self._log_writer, lease)
        barrier = self._read_barrier if self.is_shared else None
        session = StreamSession(stream, request, self._log, self._router, barrier, acks)
        if owner in self._timers.owners():
            self.lease_keeper.mention(Lease(*owner, SUBSCRIPTION, only or EVERY))
        loading = self._router.open(stream)

        def activate(start: int) -> None:
            self._router.start(stream, start, loading)
            session.is_active.set()

        async with AsyncExitStack() as stack:
            if lease is None or acks is None:
                activate(position)
            else:
                # The active stream may acknowledge more meanwhile, so the start is found again.
                take_over = partial(self._start_position, owner, request, after)
                holding = self._hold_consumer(session, lease, lambda: activate(take_over()))
                stack.callback(asyncio.create_task(holding).cancel)
                stack.push_async_callback(acks.flush)  # Before a standby can take over.
            self._sessions.add(session)
            try:
                yield session
            finally:
                self._sessions.remove(session)
                session.close(Close.CLIENT_LEFT)
                self.endings[stream.closed.result()] += 1
                self._timers.restart(owner, only, time.monotonic())

    async def _hold_consumer(
        self, session: StreamSession, lease: Lease, activate: Callable[[], None]
    ) -> None:
        """Waits to be the consumer's active stream, and stays so until this task is cancelled."""
        async with self._consumer_queues.hold(lease, partial(session.close, Close.TAKEN_OVER)):
            if not session.stream.closed.done():
                activate()
            await asyncio.Future()

    def _check_admitted(self, credential: Credential, request: StreamRequest) -> None:
        who, limits = credential.identity, self._state.limits
        self._state.check_admitted(credential)
        self._router.budget.streaming.check(who.org)
        limit = limits.max_anonymous_subscriptions if who.anonymous else limits.max_streams
        if self._router.stream_count(who.owner) >= limit:
            problem = f"{limit} streams are open already"
            raise OverQuota(problem, "close one first", code="too_many_streams")
        consumers = self._state.consumers(who.owner)
        is_new = request.consumer is not None and request.consumer not in consumers
        if is_new and len(consumers) >= limits.max_consumers:
            problem = f"you have {limits.max_consumers} consumers already"
            raise OverQuota(problem, "delete some first")

    def _start_position(self, owner: Owner, request: StreamRequest, after: int | None) -> int:
        """`after` or else the consumer's last ack, but no earlier than any subscription starts."""
        if after is None:
            consumer = self._state.consumers(owner).get(request.consumer or "")
            after = consumer.position if consumer else 0
        if request.subscription_id is not None:
            earliest = self._state.subscription(owner, request.subscription_id).start
        else:
            starts = (each.start for each in self._state.subscriptions(owner).snapshot())
            earliest = min(starts, default=self._log.head)
        return self._log.start.skip_to(max(after, earliest))

    def _subscription_leases(self) -> set[Lease]:
        """The leases that keep other proxies from expiring what this one streams."""
        leases: set[Lease] = set()
        for owner in self._timers.owners():
            for reader in self._router.readers.of(owner):
                ids = [EVERY] if reader.of_all else reader.of_one
                leases.update(Lease(*owner, SUBSCRIPTION, each) for each in ids)
        return leases

    def _has_stream(self, owner: Owner, subscription_id: str) -> bool:
        here = self._router.readers.has_stream(owner, subscription_id)
        return here or self._state.leases.is_streamed(owner, subscription_id)

    async def _expire_subscriptions(self) -> NoReturn:
        while True:
            await asyncio.sleep(_EXPIRY_PERIOD_S)
            if expired := self._timers.expired(time.monotonic(), self._has_stream):
                command = partial(commands.expire_subscriptions, expired)
                with suppress(Unavailable):  # The next round tries again.
                    await self._log_writer.submit(command, None)

    async def _tick_sessions(self) -> NoReturn:
        while True:
            await asyncio.sleep(1)
            now_s = time.time()
            for session in self._sessions:
                session.tick(now_s)

    async def _close_all_when_log_is_silent(self) -> NoReturn:
        """A proxy that cannot pass a read barrier sends no events, so its clients must move."""
        while True:
            try:
                async with asyncio.timeout(_LOG_SILENCE_MAX_S - 1):
                    await self._read_barrier()
                await asyncio.sleep(1)
            except TimeoutError:
                for session in self._sessions:
                    session.close(Close.LOG_OUT_OF_REACH)
