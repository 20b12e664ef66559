"""Sends changes to the connected matchers, with a task for each matcher and org that has some.

Changes wait in each matcher's `Backlog`, and an org has one small message on its way at a time. So
a large load delays only its own org, and the link's buffers stay small.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.backlog import Backlog, Id, Item, Need
from pubsub_proxy.matching.pool import Member

# Says what a matcher should have now under an item's id. None if there is nothing to tell it.
RowOf = Callable[[Member, Need, Item], bytes | None]


class Senders:
    def __init__(self, scheduler: FairScheduler, row_of: RowOf) -> None:
        self._scheduler = scheduler
        self._row_of = row_of
        # For each connected matcher: the group of its sending tasks, and the orgs that have one.
        self._members: dict[Member, tuple[asyncio.TaskGroup, set[str]]] = {}

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members)

    def add_member(self, member: Member, tasks: asyncio.TaskGroup) -> None:
        self._members[member] = tasks, set()

    def remove_member(self, member: Member) -> None:
        del self._members[member]

    def add(self, need: Need, ids: Sequence[Id], is_new: bool = False) -> None:
        for member in self._members if ids else ():
            self.backlog(member, need.org).add(need, ids, is_new)

    def remove(self, need: Need, ids: Sequence[Id]) -> None:
        for member in self._members if ids else ():
            self.backlog(member, need.org).remove(need, ids)

    def backlog(self, member: Member, org: str) -> Backlog:
        """The member's backlog, with a task that will send what is now added for the org."""
        tasks, sending = self._members[member]
        if org not in sending:
            sending.add(org)
            tasks.create_task(self._send(member, org, sending))
        return member.backlog

    async def _send(self, member: Member, org: str, sending: set[str]) -> None:
        while True:
            await self._scheduler.turn(org)
            with self._scheduler.timing(org):
                rows = member.backlog.take(org, partial(self._row_of, member))
                if rows is None:
                    sending.remove(org)
                    return
                answer = member.link.request(messages.change(org, rows)) if rows else None
            if answer is not None:
                await answer
            member.backlog.answered(org)
