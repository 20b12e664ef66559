"""Decides which webhooks this proxy sends, and keeps a task running for each.

On a shared log, each proxy or worker that can send webhooks holds the lease `_SENDER`. Rendezvous
hashing over its holders names one of them for each webhook, so the webhooks spread evenly, and few
move when a proxy comes or goes. The chosen one still takes the webhook's own lease first, which the
one before gives up only once it has stored its position, or has fallen silent.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import NoReturn

from pubsub_proxy.base.scheduler import SHARED, Steps
from pubsub_proxy.base.waiting import unless
from pubsub_proxy.log.records import Record
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.webhooks.assignment import Assignment
from pubsub_proxy.service.webhooks.checks import Checks
from pubsub_proxy.service.webhooks.reports import Reports
from pubsub_proxy.state.model import WEBHOOK, Change, Lease, LeasesReleased, WebhookChanged

_SENDER = Lease("", "", "webhook sender", "")


class Supervisor:
    """`send` must return soon after its assignment's `ending` is set, and not before."""

    def __init__(
        self, broker: Broker, checks: Checks, send: Callable[[Assignment], Awaitable[None]]
    ) -> None:
        self._broker = broker
        self._checks = checks
        self._send = send
        self._stored = broker.state.webhooks.stored
        self._lease_keeper = broker.streams.lease_keeper
        self._reports = Reports(broker.log_writer)
        self._senders: set[str] = set()
        self._endings: dict[Lease, asyncio.Event] = {}  # Of the webhooks that have a task here.
        self._changed: set[Lease] | None = None  # Those to look at. None for all.
        self._has_work = asyncio.Event()
        self._is_stopping = False
        self._tasks = asyncio.TaskGroup()

    async def serve_until(self, stop: asyncio.Event) -> None:
        if self._checks.hosts.is_empty:
            return
        self._broker.log_writer.follower.listeners.append(self._follow)
        self._follow_senders()
        self._has_work.set()
        async with self._tasks:
            await unless(stop, self._review_changes())
            self._is_stopping = True
            for ending in self._endings.values():
                ending.set()

    def _follow(self, _: Record, changes: list[Change]) -> None:
        for change in changes:
            if isinstance(change, WebhookChanged):
                lease = Lease(*change.owner, WEBHOOK, change.id)
                if lease in self._endings:
                    self._endings[lease].set()
                if self._changed is not None:
                    self._changed.add(lease)
                self._has_work.set()
            elif isinstance(change, LeasesReleased):
                self._follow_senders()

    def _follow_senders(self) -> None:
        senders = {self._lease_keeper.id}
        if self._broker.streams.is_shared:
            senders = self._broker.state.leases.holders(_SENDER)
        if senders != self._senders:
            self._senders, self._changed = senders, None
            self._has_work.set()

    async def _review_changes(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            # A lease costs a heartbeat in the log, so a broker without webhooks takes none.
            self._lease_keeper.want(_SENDER, self._stored.count > 0)
            changed, self._changed = self._changed, set()
            await self._broker.scheduler.run(SHARED, self._review(changed))

    def _review(self, changed: set[Lease] | None) -> Steps[None]:
        if changed is None:
            changed = set()
            for owner, table in list(self._stored.items()):
                changed.update(Lease(*owner, WEBHOOK, each) for each in table)
                yield
        for lease in changed:
            is_ours = self._is_ours(lease)
            if is_ours and lease not in self._endings:
                self._endings[lease] = asyncio.Event()
                self._tasks.create_task(self._keep(lease))
            elif not is_ours and lease in self._endings:
                self._endings[lease].set()
            yield

    def _is_ours(self, lease: Lease) -> bool:
        def weight(proxy: str) -> bytes:
            return hashlib.sha256("\n".join([proxy, *lease]).encode()).digest()

        if self._is_stopping or self._stored.find(lease.owner, lease.id) is None:
            return False
        return max(self._senders, key=weight, default=None) == self._lease_keeper.id

    async def _keep(self, lease: Lease) -> None:
        """Sends each version of the webhook in turn, for as long as it is this proxy's."""
        await self._broker.scheduler.turn(lease.org)
        while self._is_ours(lease):
            ending = self._endings[lease] = asyncio.Event()
            try:
                await unless(ending, self._lease_keeper.claim(lease, ending.set))
                if not ending.is_set():
                    webhook = self._stored.of(lease.owner)[lease.id]
                    parts = self._broker, self._checks, self._reports
                    assignment = Assignment(*parts, lease.owner, webhook, ending)
                    await self._send(assignment)
                    await assignment.finish()
            finally:
                self._lease_keeper.release(lease)
        del self._endings[lease]
