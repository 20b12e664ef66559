"""Keeps this proxy's leases on consumers, webhooks and subscriptions, in the shared log.

A proxy that has any lease writes a heartbeat every few seconds. If it falls silent, the others
release its leases. If it was only paused, it learns that before it sends another frame, since each
frame waits for a read barrier. So a consumer never has two active streams, whatever the clocks do.
"""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import NoReturn

from pubsub_proxy.base.waiting import wait_at_most
from pubsub_proxy.log import entries
from pubsub_proxy.state.model import EXCLUSIVE, Lease, LeasesReleased
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Unavailable

PERIOD_S = 0.25

_HEARTBEAT_S = 2
_SILENCE_MAX_S = 8


class LeaseKeeper:
    def __init__(
        self, state: State, log_writer: LogWriter, in_use: Callable[[], set[Lease]], is_shared: bool
    ) -> None:
        self.id = secrets.token_hex(8)
        self._state = state
        self._log_writer = log_writer
        self._in_use = in_use
        self._is_shared = is_shared
        self._claims: dict[Lease, tuple[asyncio.Future[None], Callable[[], None]]] = {}
        self._unmentioned: set[Lease] = set()
        self._wanted: set[Lease] = set()
        self._changed = asyncio.Event()
        self._beat_at_s = 0.0
        self._heard: dict[str, tuple[int, float]] = {}  # Each proxy's last entry, and when it came.

    async def claim(self, lease: Lease, on_loss: Callable[[], None]) -> None:
        """Returns once no other proxy has it. The caller must `release` it, even if cancelled."""
        if self._is_shared:
            granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._claims[lease] = granted, on_loss
            self._changed.set()
            await granted

    def mention(self, lease: Lease) -> None:
        """Takes the lease for even the briefest use: its release restarts each proxy's timer."""
        if self._is_shared:
            self._unmentioned.add(lease)

    def want(self, lease: Lease, is_wanted: bool) -> None:
        """Takes or gives up a lease that several proxies may hold."""
        (self._wanted.add if is_wanted else self._wanted.discard)(lease)
        self._changed.set()

    def release(self, lease: Lease) -> None:
        self._claims.pop(lease, None)
        self._changed.set()

    def follow(self, change: LeasesReleased) -> None:
        if change.proxy == self.id:
            for granted, on_loss in filter(None, map(self._claims.get, change.leases)):
                if granted.done():
                    on_loss()
        if change.leases:
            self._changed.set()

    async def run(self) -> NoReturn:
        while True:
            self._changed.clear()
            with suppress(Unavailable):  # The log writer has logged it.
                await self._announce()
                await self._release_for_the_silent()
            await wait_at_most(PERIOD_S, self._changed)

    async def leave(self) -> None:
        """Releases all leases at a stop, so that standbys on other proxies take over at once."""
        if self._state.leases.of(self.id):
            await self._log_writer.submit(partial(_lease, self.id, set()), None)

    async def _announce(self) -> None:
        claims, leases = dict(self._claims), self._state.leases
        self._unmentioned.difference_update(leases.of(self.id))
        wanted = set[Lease]()
        if self._is_shared:
            wanted.update(claims, self._wanted, self._unmentioned, self._in_use())
        is_due = leases.of(self.id) and time.monotonic() >= self._beat_at_s
        if is_due or any(_difference(self.id, wanted, self._state)):
            await self._log_writer.submit(partial(_lease, self.id, wanted), None)
            self._beat_at_s = time.monotonic() + _HEARTBEAT_S
        # A claim made during the write waits for the next round: that write may have released it.
        for lease, (granted, _) in claims.items():
            if lease in leases.of(self.id) and not granted.done():
                granted.set_result(None)

    async def _release_for_the_silent(self) -> None:
        now_s, before = time.monotonic(), self._heard
        self._heard = {
            proxy: before[proxy] if before.get(proxy, (None,))[0] == time_ns else (time_ns, now_s)
            for proxy, time_ns in self._state.leases.heard_ns.items()
            if proxy != self.id
        }
        for proxy, (time_ns, since_s) in self._heard.items():
            if now_s - since_s > _SILENCE_MAX_S:
                await self._log_writer.submit(partial(_vacate, proxy, time_ns), None)


def _difference(proxy: str, wanted: set[Lease], state: State) -> tuple[list[Lease], list[Lease]]:
    """What the proxy can take, and what it no longer needs."""
    held: Collection[Lease] = state.leases.of(proxy)
    missing = (lease for lease in wanted if lease not in held)
    taken = [
        lease
        for lease in missing
        if lease.kind not in EXCLUSIVE or not state.leases.is_taken(lease)
    ]
    return taken, [lease for lease in held if lease not in wanted]


def _lease(proxy: str, wanted: set[Lease], state: State, pending: PendingRecord) -> None:
    pending.claim(("leases", proxy))
    taken, released = ([(*lease,) for lease in each] for each in _difference(proxy, wanted, state))
    pending.add(entries.LeasesChanged(pending.time_ns, "", "", proxy, taken, released))


def _vacate(proxy: str, heard_ns: int, state: State, pending: PendingRecord) -> None:
    if state.leases.heard_ns.get(proxy) == heard_ns:
        _lease(proxy, set(), state, pending)
