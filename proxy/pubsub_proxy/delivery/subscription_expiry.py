"""Deletes each subscription with a `ttl_s` once no proxy has streamed it for that long."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import NoReturn

from pubsub_proxy.delivery import lease_keeper
from pubsub_proxy.delivery.idle_timers import IdleTimers
from pubsub_proxy.delivery.router import Router
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching import ephemeral
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import (
    EVERY,
    SUBSCRIPTION,
    Change,
    Lease,
    LeasesReleased,
    Subscription,
    SubscriptionsChanged,
    WebhookChanged,
)
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.identity import Owner

_PERIOD_S = 0.5
_EXPIRED_AT_ONCE = 1000


class SubscriptionExpiry:
    def __init__(
        self, state: State, log_writer: LogWriter, router: Router, is_shared: bool
    ) -> None:
        self._state = state
        self._log_writer = log_writer
        self._router = router
        # Another proxy needs a moment to write that it streams a subscription.
        self._timers = IdleTimers(grace_s=4 * lease_keeper.PERIOD_S if is_shared else 0)

    async def run(self) -> NoReturn:
        for owner, table in self._state.subscription_tables.items():
            self._timers.start(owner, table.snapshot(), time.monotonic())
        while True:
            await asyncio.sleep(_PERIOD_S)
            with suppress(Unavailable):  # The next round tries again.
                await self._expire_due(time.monotonic())

    def follow(self, change: Change) -> None:
        if isinstance(change, SubscriptionsChanged):
            self._timers.start(change.owner, change.put, time.monotonic())
            self._timers.stop(change.owner, change.removed)
        elif isinstance(change, WebhookChanged):
            self._timers.restart(change.owner, change.subscription, time.monotonic())
        elif isinstance(change, LeasesReleased):
            self.restart(each for each in change.leases if each.kind == SUBSCRIPTION)

    def restart(self, leases: Iterable[Lease]) -> None:
        """The subscriptions of those leases were streamed until now."""
        for lease in leases:
            self._timers.restart(lease.owner, lease.id or None, time.monotonic())

    def leases_of(self, stream: Stream) -> list[Lease]:
        """Those that keep other proxies from expiring what the stream carries."""
        owner = stream.identity.owner
        return _leases(owner, stream.selection) if owner in self._timers.owners() else []

    def all_leases(self) -> set[Lease]:
        """The same, for every stream of this proxy."""
        leases: set[Lease] = set()
        for owner in self._timers.owners():
            for reader in self._router.readers.of(owner):
                leases.update(_leases(owner, None if reader.of_all else reader.of_one))
        return leases

    def _has_stream(self, owner: Owner, subscription_id: str) -> bool:
        here = self._router.readers.has_stream(owner, subscription_id)
        return here or self._state.is_in_use(owner, subscription_id)

    async def _expire_due(self, now_s: float) -> None:
        timers, due = self._timers, list[tuple[Owner, Subscription]]()
        for owner in [each for each in timers.owners() if not self._has_stream(each, EVERY)]:
            steps = timers.candidates(owner, now_s, self._has_stream)
            due += zip(repeat(owner), await self._router.scheduler.run(owner.org, steps))
        for start in range(0, len(due), _EXPIRED_AT_ONCE):
            expired: dict[Owner, list[Subscription]] = {}
            for owner, each in due[start : start + _EXPIRED_AT_ONCE]:
                if timers.is_expired(owner, each, now_s, self._has_stream):  # It may be used again.
                    expired.setdefault(owner, []).append(each)
            await self._log_writer.submit(partial(commands.expire_subscriptions, expired), None)


def _leases(owner: Owner, selected: Iterable[str] | None) -> list[Lease]:
    ids = [EVERY] if selected is None else [i for i in selected if ephemeral.MARK not in i]
    return [Lease(*owner, SUBSCRIPTION, each) for each in ids]
