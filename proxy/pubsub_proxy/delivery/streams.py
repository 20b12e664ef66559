"""Opens streams, starts each where it should, and ends them."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple, NoReturn

from pubsub_proxy.delivery import lease_keeper
from pubsub_proxy.delivery.consumers import Acks, Seats
from pubsub_proxy.delivery.expiry import IdleTimers
from pubsub_proxy.delivery.router import QUIET_S, Router
from pubsub_proxy.delivery.stream import Close, Stream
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
from pubsub_schemas.shards import Shard

_EXPIRY_PERIOD_S = 0.5
_UNCONFIRMED_MAX_S = 10
_RETRY_S = 0.2


class StreamRequest(NamedTuple):
    subscription_id: str | None = None
    after: str | None = None  # A cursor, or "now".
    consumer: str | None = None  # Its id.
    shard: Shard | None = None
    after_field: str = "after"  # Where the client gave it.


class Opened:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.acks: Acks | None = None
        self.active = asyncio.Event()  # Until then it is a standby.


class Streams:
    def __init__(self, log: Log, state: State, log_writer: LogWriter, router: Router) -> None:
        self._log = log
        self._state = state
        self._log_writer = log_writer
        self._router = router
        self.is_shared = log.store.shared
        # Another proxy needs a moment to say that it has a stream.
        self._timers = IdleTimers(grace_s=4 * lease_keeper.PERIOD_S if self.is_shared else 0)
        self.lease_keeper = lease_keeper.LeaseKeeper(
            state, log_writer, self._in_use, self.is_shared
        )
        self._seats = Seats(self.lease_keeper)
        self.endings: Counter[Close] = Counter()

    async def run(self) -> None:
        for owner, table in self._state.subscription_tables.items():
            self._timers.start(owner, table.snapshot(), time.monotonic())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.lease_keeper.run())
            tasks.create_task(self._keep_time())
            tasks.create_task(self._expire_subscriptions())
            if self.is_shared:
                tasks.create_task(self._watch_head())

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
    async def open(self, credential: Credential, request: StreamRequest) -> AsyncIterator[Opened]:
        await self._log_writer.read_barrier()
        after = None
        if request.after == "now":
            after = self._log.head
        elif request.after is not None:
            after = await self._log.locate(request.after, request.after_field)
        # Nothing yields from here until the router has the stream, so no change slips between.
        self._check_admitted(credential, request)
        owner = credential.identity.owner
        start = self._start(owner, request, after)
        opened = Opened(stream := Stream(credential, request.subscription_id, start, request.shard))
        async with AsyncExitStack() as stack:
            if request.consumer is None:
                opened.active.set()
            else:
                stream.is_standby = True
                lease = Lease(*owner, CONSUMER, request.consumer)
                opened.acks = Acks(self._log_writer, lease)
                seat = asyncio.create_task(self._sit(opened, lease, request, after))
                stack.callback(seat.cancel)
                stack.push_async_callback(opened.acks.flush)  # Before a standby can take over.
            if owner in self._timers.owners():
                self.lease_keeper.mention(
                    Lease(*owner, SUBSCRIPTION, request.subscription_id or EVERY)
                )
            self._router.open(stream)
            try:
                yield opened
            finally:
                self._router.close(stream, Close.CLIENT_LEFT)
                self.endings[stream.closed.result()] += 1
                self._timers.restart(owner, request.subscription_id, time.monotonic())

    async def acknowledge(self, acks: Acks, cursor: str) -> None:
        position, _ = self._log.cursors.decode(cursor, "cursor")
        if position > self._log.head:  # It may be from another proxy's stream.
            await self._log_writer.read_barrier()
        acks.note(await self._log.locate(cursor, "cursor"))

    async def confirm(self, stream: Stream) -> None:
        """Returns at a moment when its next frame obeys every change that any proxy has answered.

        The caller must then `take` from the router at once, or close the stream.
        """
        stream.is_confirming = True
        await self._confirm_head()
        self._router.recall_stale(stream)

    async def _confirm_head(self) -> None:
        while True:
            try:
                return await self._log_writer.read_barrier()
            except Unavailable:  # The ledger has logged it.
                await asyncio.sleep(_RETRY_S)

    async def _sit(
        self, opened: Opened, lease: Lease, request: StreamRequest, after: int | None
    ) -> None:
        stream = opened.stream
        async with self._seats.take(lease, partial(self._router.close, stream, Close.TAKEN_OVER)):
            if not stream.closed.done():
                self._router.take_over(stream, self._start(lease.owner, request, after))
                opened.active.set()
            await asyncio.Future()

    def _check_admitted(self, credential: Credential, request: StreamRequest) -> None:
        who, limits = credential.identity, self._state.limits
        self._state.check_admitted(credential)
        self._router.budget.streaming.check(who.org)
        limit = limits.max_anonymous_subscriptions if who.anonymous else limits.max_streams
        if self._router.stream_counts[who.owner] >= limit:
            problem = f"{limit} streams are open already"
            raise OverQuota(problem, "close one first", code="too_many_streams")
        consumers = self._state.consumers(who.owner)
        is_new = request.consumer is not None and request.consumer not in consumers
        if is_new and len(consumers) >= limits.max_consumers:
            problem = f"you have {limits.max_consumers} consumers already"
            raise OverQuota(problem, "delete some first")

    def _start(self, owner: Owner, request: StreamRequest, after: int | None) -> int:
        if after is None:
            consumer = self._state.consumers(owner).get(request.consumer or "")
            after = consumer.position if consumer else 0
        if request.subscription_id is not None:
            earliest = self._state.subscription(owner, request.subscription_id).start
        else:
            starts = (each.start for each in self._state.subscriptions(owner).snapshot())
            earliest = min(starts, default=self._log.head)
        return self._log.start.skip_to(max(after, earliest))

    def _in_use(self) -> set[Lease]:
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
                with suppress(Unavailable):  # The ledger has logged it.
                    await self._log_writer.submit(
                        partial(commands.expire_subscriptions, expired), None
                    )

    async def _keep_time(self) -> NoReturn:
        """One timer for all streams: wakes the quiet ones, and ends those whose credential has."""
        while True:
            await asyncio.sleep(1)
            now_s = time.time()
            for stream in list(self._router.streams):
                stream.quiet_s += 1
                if now_s >= stream.credential.expires_at_s:
                    self._router.close(stream, Close.EXPIRED)
                elif stream.quiet_s >= QUIET_S:
                    stream.has_work.set()

    async def _watch_head(self) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(_UNCONFIRMED_MAX_S - 1):
                    await self._confirm_head()
                await asyncio.sleep(1)
            except TimeoutError:
                for stream in list(self._router.streams):
                    self._router.close(stream, Close.LOG_OUT_OF_REACH)
