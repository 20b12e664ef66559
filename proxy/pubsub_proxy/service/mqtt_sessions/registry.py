"""Gives each MQTT session one connection, on all proxies, and keeps the stored ones up to date.

On a shared log every CONNECT is an entry, which tells the proxy of an older connection to close it.
A proxy that serves stored sessions also holds one lease for all of them. Once that is gone, any
proxy marks them as disconnected, and their expiry intervals begin.
"""

from __future__ import annotations

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import NoReturn, TypeVar

from pubsub_proxy.base.scheduler import SHARED, FairScheduler, Steps
from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.delivery.streams import Streams
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.state import mqtt_session_commands as commands
from pubsub_proxy.state.model import MQTT_SESSIONS, Change, Lease, MqttConnectionChanged
from pubsub_proxy.state.mqtt_session_commands import Holder, Progress, Resumed
from pubsub_proxy.state.mqtt_sessions import StoredSession
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_proxy.state.writer import Command, LogWriter
from pubsub_schemas.errors import OverQuota, Unavailable
from pubsub_schemas.identity import Owner

T = TypeVar("T")

_SAVE_PERIOD_S = 1
# An idle session's position is saved too, or after a crash retention might have passed it.
_IDLE_SAVE_PERIOD_S = 30
_SWEEP_PERIOD_S = 5
_LEASE_TIMEOUT_S = 10
_AT_ONCE = 200


class Claim:
    """A connection's hold on a session, at this proxy."""

    def __init__(self, holder: Holder, on_takeover: Callable[[], None]) -> None:
        self.holder = holder
        self.on_takeover = on_takeover
        self.is_in_log = False  # From then on, any other connection in the log is a later one.
        self.is_stored = False
        self.resumed: Resumed | None = None
        self.progress: Callable[[], Progress] | None = None  # Given once it has a stream.
        self.save_at_s = 0.0
        self.usage = Usage()  # Of its subscriptions, unless the state counts them.
        self.released = asyncio.Event()


class SessionRegistry:
    def __init__(
        self,
        state: State,
        log_writer: LogWriter,
        scheduler: FairScheduler,
        streams: Streams,
        now_ns: Callable[[], int],
    ) -> None:
        self._state = state
        self._log_writer = log_writer
        self._scheduler = scheduler
        self._lease_keeper = streams.lease_keeper
        self._is_shared = streams.is_shared
        self._now_ns = now_ns
        self._proxy, self._numbers = streams.lease_keeper.id, itertools.count()
        self._claims: dict[tuple[Owner, str], Claim] = {}
        self._wants_lease, self._has_lease = asyncio.Event(), asyncio.Event()
        # What the subscriptions of this proxy's clean sessions take.
        self._subscription_counts, self.memory_bytes = Counter[Owner](), Counter[str]()
        self.skipped = Counter[str]()  # Messages that the standard has a broker drop, by reason.

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._save())
            tasks.create_task(self._sweep())
            await self._wants_lease.wait()
            # A lease that is lost is taken again, and `follow` hears of each session that it cost.
            await self._lease_keeper.claim(_lease_of(self._proxy), on_loss=lambda: None)
            self._has_lease.set()

    async def claim(
        self,
        credential: Credential,
        client_id: str,
        clean_start: bool,
        expiry_s: int,
        on_takeover: Callable[[], None],
    ) -> Claim:
        """Takes the session over from any other connection. The caller must `release` it."""
        key = owner, _ = credential.identity.owner, client_id
        while (older := self._claims.get(key)) is not None:
            older.on_takeover()
            await older.released.wait()
        holder = Holder(*key, f"{self._proxy}/{next(self._numbers)}")
        claim = self._claims[key] = Claim(holder, on_takeover)
        if not (self._is_shared or expiry_s or self._state.mqtt_sessions.find(owner, client_id)):
            return claim
        try:
            if expiry_s or not clean_start:
                await self._take_lease()
            command = partial(commands.connect, holder, clean_start, expiry_s)
            claim.resumed, _ = await self._log_writer.submit(command, credential)
        except BaseException:
            self._forget(claim)
            raise
        claim.is_stored = bool(expiry_s or claim.resumed)
        return claim

    async def release(self, claim: Claim, progress: Progress, expiry_s: int) -> None:
        """If the log cannot be written, a sweep disconnects the session at its last save."""
        claim.is_in_log = False  # Its own disconnect is no takeover.
        try:
            if claim.is_stored:
                command = partial(commands.disconnect, claim.holder, progress, expiry_s)
                with suppress(Unavailable):
                    await self._log_writer.submit_for(claim.holder.owner.org, command)
        finally:
            self._forget(claim)

    def charge(self, claim: Claim, usage: Usage) -> None:
        """Sets what a clean session's subscriptions take. Raises OverQuota if that is too much."""
        owner, limits, growth = claim.holder.owner, self._state.limits, usage.plus(claim.usage, -1)
        count = self._subscription_counts[owner] + growth.items
        memory_bytes = self.memory_bytes[owner.org] + growth.memory_bytes
        count_free = limits.max_subscriptions - len(self._state.subscriptions(owner))
        bytes_free = limits.max_org_memory_bytes - self._state.memory_bytes(owner.org)
        if growth.items > 0 and count > count_free:
            problem = f"this would make over {limits.max_subscriptions} subscriptions"
            raise OverQuota(problem, "remove some first")
        if growth.memory_bytes > 0 and memory_bytes > bytes_free:
            problem = f"your org would need over {limits.max_org_memory_bytes} bytes of memory"
            raise OverQuota(problem, "remove some subscriptions first")
        claim.usage = usage
        self._subscription_counts[owner], self.memory_bytes[owner.org] = count, memory_bytes
        if not count:
            del self._subscription_counts[owner]
        if not memory_bytes:
            del self.memory_bytes[owner.org]

    def follow(self, changes: list[Change]) -> None:
        for change in changes:
            if not isinstance(change, MqttConnectionChanged):
                continue
            if (claim := self._claims.get((change.owner, change.client_id))) is None:
                continue
            if change.connection == claim.holder.connection:
                claim.is_in_log = True
            elif claim.is_in_log:
                claim.on_takeover()

    def is_abandoned(self, owner: Owner, session: StoredSession) -> bool:
        """Whether it is stored as connected, though no proxy has that connection."""
        if not session.is_connected:
            return False
        proxy, _, _ = session.connection.partition("/")
        if proxy != self._proxy:
            return not (self._is_shared and self._state.leases.is_taken(_lease_of(proxy)))
        claim = self._claims.get((owner, session.id))
        return claim is None or claim.holder.connection != session.connection

    def _forget(self, claim: Claim) -> None:
        self.charge(claim, Usage())
        del self._claims[claim.holder.owner, claim.holder.client_id]
        claim.released.set()

    async def _take_lease(self) -> None:
        self._wants_lease.set()
        if not await wait_at_most(_LEASE_TIMEOUT_S, self._has_lease):
            raise Unavailable("the log is out of reach", "connect again")

    async def _save(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SAVE_PERIOD_S)
            by_org = await self._scheduler.run(SHARED, self._due_saves(time.monotonic()))
            # Each org's are apart, as the log may refuse one org for want of space.
            chunks = (chunk for saves in by_org.values() for chunk in _chunks(saves))
            await self._write_all([partial(commands.save, chunk) for chunk in chunks])

    def _due_saves(self, now_s: float) -> Steps[dict[str, list[tuple[Holder, Progress]]]]:
        due: dict[str, list[tuple[Holder, Progress]]] = {}
        for claims in _chunks(list(self._claims.values())):
            for claim in claims:
                if claim.is_stored and claim.progress and claim.save_at_s <= now_s:
                    claim.save_at_s = now_s + _IDLE_SAVE_PERIOD_S
                    org = claim.holder.owner.org
                    due.setdefault(org, []).append((claim.holder, claim.progress()))
            yield
        return due

    async def _sweep(self) -> NoReturn:
        while True:
            await self._write_all(await self._scheduler.run(SHARED, self._due_sweeps()))
            await asyncio.sleep(_SWEEP_PERIOD_S)

    def _due_sweeps(self) -> Steps[list[Command[None]]]:
        now_ns, is_abandoned, due = self._now_ns(), self.is_abandoned, list[Command[None]]()
        for owner, table in list(self._state.mqtt_sessions.sessions.items()):
            for some in _chunks(table.snapshot()):
                if ids := [s.id for s in some if s.has_expired(now_ns) or is_abandoned(owner, s)]:
                    due.append(partial(commands.sweep, owner, ids, is_abandoned))
                yield
        return due

    async def _write_all(self, all_commands: list[Command[None]]) -> None:
        """One that fails is made again in a later round."""
        for some in _chunks(all_commands):
            writes = (self._log_writer.submit(command, None) for command in some)
            for outcome in await asyncio.gather(*writes, return_exceptions=True):
                if isinstance(outcome, BaseException) and not isinstance(outcome, Unavailable):
                    raise outcome


def _lease_of(proxy: str) -> Lease:
    return Lease("", "", MQTT_SESSIONS, proxy)


def _chunks(items: list[T]) -> Iterator[list[T]]:
    return (items[at : at + _AT_ONCE] for at in range(0, len(items), _AT_ONCE))
