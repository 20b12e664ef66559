"""Keeps each matcher's copy of the state current: all policies, and streamed subscriptions.

Changes wait in each matcher's `Backlog`, and an org has one small message on its way at a time. So
a large load delays only its own org, and the link's buffers stay small.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Generic, NoReturn

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.backlog import MESSAGE_IDS, Backlog, Id, Item, Kind, Need
from pubsub_proxy.matching.placement import Partitions, partition_of
from pubsub_proxy.matching.pool import Member, Pool
from pubsub_proxy.matching.readers import OpenStream, Readers, S
from pubsub_proxy.state.model import PolicyChanged, SubscriptionsChanged
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Owner

# Matchers keep an identity's subscriptions this long after the last stream over all of them has
# closed, so that a client which reconnects does not wait for them to be loaded again.
LINGER_S = 60


class _Streamed:
    """Which of one identity's subscriptions the matchers are to have."""

    def __init__(self) -> None:
        self.has_all = False
        self.streams: Counter[str | None] = Counter()  # By subscription id. None: over all.
        self.linger: asyncio.TimerHandle | None = None

    def __contains__(self, subscription_id: str) -> bool:
        return self.has_all or subscription_id in self.streams

    def among(self, ids: list[str]) -> list[str]:
        return ids if self.has_all else list(filter(self.streams.__contains__, ids))

    def singles(self) -> list[str]:
        return [each for each in self.streams if each is not None]


def needs_of(stream: OpenStream) -> list[Need]:
    """What a matcher must have applied before it can match for the stream."""
    kinds = [Kind.CHANGES] if stream.subscription_id else [Kind.CHANGES, Kind.LOAD]
    return [Need(kind, *stream.identity.owner) for kind in kinds]


class MatcherSync(Generic[S]):
    def __init__(self, state: State, pool: Pool, scheduler: FairScheduler) -> None:
        self._state = state
        self._pool = pool
        self._scheduler = scheduler
        self._streamed: dict[Owner, _Streamed] = {}
        # For each connected matcher: the group of its sending tasks, and the orgs that have one.
        self._senders: dict[Member, tuple[asyncio.TaskGroup, set[str]]] = {}
        self.readers = Readers[S]()

    def attach(self, stream: S) -> None:
        """Has the matchers load the stream's reader and subscriptions."""
        reader, only = self.readers.add(stream), stream.subscription_id
        streamed = self._streamed.setdefault(owner := reader.owner, _Streamed())
        need = Need(Kind.CHANGES, *owner)
        if reader.stream_count == 1:
            self._add(need, [reader.number], is_new=True)
        if only is not None and only not in streamed.streams:
            self._add(need, [only])
        streamed.streams[only] += 1
        if only is None and streamed.linger is not None:
            streamed.linger.cancel()
        if only is None and not streamed.has_all:
            streamed.has_all = True
            self._scan_all(owner)

    def detach(self, stream: S) -> None:
        reader, only = self.readers.remove(stream), stream.subscription_id
        streamed, need = self._streamed[owner := reader.owner], Need(Kind.CHANGES, *reader.owner)
        if not reader.stream_count:
            self._remove(need, [reader.number])
        streamed.streams[only] -= 1
        if streamed.streams[only]:
            return
        del streamed.streams[only]
        if only is None:
            self._linger(owner)
        elif not streamed.has_all:
            self._add(need, [only])
            if not streamed.streams:
                del self._streamed[owner]

    def streamed_bytes(self) -> int:
        """About what the subscriptions would take in a matcher that held them all."""
        total = 0
        for owner, streamed in self._streamed.items():
            table = self._state.subscriptions(owner)
            share = 1 if streamed.has_all else len(streamed.streams) / max(1, len(table))
            total += int(share * table.usage.memory_bytes)
        return total

    def streams_that_need(self, need: Need) -> Iterator[S]:
        if need.kind in (Kind.CHANGES, Kind.LOAD):
            for reader in self.readers.of(Owner(need.org, need.name)):
                yield from reader.streams(None if need.kind is Kind.CHANGES else ())

    def follow_policy(self, change: PolicyChanged) -> None:
        need = Need(Kind.POLICIES, change.org)
        if change.new is None:
            self._remove(need, [change.id])
        else:
            self._add(need, [change.id], is_new=change.old is None)

    def follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        if (streamed := self._streamed.get(change.owner)) is None:
            return
        need, created = Need(Kind.CHANGES, *change.owner), streamed.among(change.created)
        if len(created) <= MESSAGE_IDS:
            self._add(need, created, is_new=True)
        else:
            for member in self._senders:
                self._backlog(member, need.org).scan(need, created)
        self._add(need, streamed.among(change.refiltered))
        self._remove(need, streamed.among(change.removed))

    async def serve(self, member: Member) -> NoReturn:
        """Sends a matcher all that it needs, for as long as its connection lasts."""
        try:
            async with asyncio.TaskGroup() as tasks:
                try:
                    self._senders[member] = tasks, set()
                    self._bootstrap(member)
                    await self._rebalance(member)
                finally:
                    del self._senders[member]
                    self._pool.withdraw(member, self._pool.everything, has_died=True)
        finally:
            member.held = member.unloading = 0
            member.backlog.abandon()
            member.backlog = Backlog()
            self._pool.review()

    def _bootstrap(self, member: Member) -> None:
        for org, table in self._state.policy_tables.items():
            self._backlog(member, org).scan(Need(Kind.POLICIES, org), list(table))
        for number, reader in self.readers.by_number.items():
            need = Need(Kind.CHANGES, *reader.owner)
            self._backlog(member, need.org).add(need, [number], is_new=True)

    async def _rebalance(self, member: Member) -> NoReturn:
        while True:
            member.changed.clear()
            if missing := member.wanted & ~member.held:
                member.held |= missing
                # Partitions that nobody serves are served at once, each org's as soon as they are
                # loaded. Others are loaded in the background, since their old holder goes on.
                is_urgent = bool(missing & ~self._pool.served)
                loading = self._move(member, missing, is_urgent)
                if not is_urgent:
                    await _all_of(loading)
                member.serving |= missing
            elif surplus := self._pool.surplus(member):
                member.held &= ~surplus
                member.unloading = surplus
                self._pool.withdraw(member, surplus)
                await _all_of(self._move(member, surplus, is_urgent=False))
                member.unloading = 0
            else:
                await member.changed.wait()
                continue
            self._pool.review()

    def _move(
        self, member: Member, partitions: Partitions, is_urgent: bool
    ) -> list[asyncio.Future[None] | None]:
        """Queues every streamed subscription of those partitions, to be loaded or unloaded."""
        needs = []
        for owner, streamed in self._streamed.items():
            backlog, singles = self._backlog(member, owner.org), streamed.singles()
            if is_urgent and singles:
                backlog.add(Need(Kind.CHANGES, *owner), singles)
            if streamed.has_all or not is_urgent:
                needs.append(Need(Kind.LOAD if is_urgent else Kind.MOVE, *owner))
                ids = list(self._state.subscriptions(owner)) if streamed.has_all else singles
                backlog.scan(needs[-1], ids, partitions)
        return list(map(member.backlog.applied, needs))

    def _linger(self, owner: Owner) -> None:
        loop = asyncio.get_running_loop()
        self._streamed[owner].linger = loop.call_later(LINGER_S, self._end_linger, owner)

    def _end_linger(self, owner: Owner) -> None:
        # Waiting for the load to end keeps a client from queuing loads faster than they are done.
        if any(Need(Kind.LOAD, *owner) in member.backlog.pending for member in self._senders):
            self._linger(owner)
            return
        self._streamed[owner].has_all = False
        if not self._streamed[owner].streams:
            del self._streamed[owner]
        self._scan_all(owner)

    def _scan_all(self, owner: Owner) -> None:
        if ids := list(self._state.subscriptions(owner)):
            for member in self._senders:
                if among := member.held | member.unloading:
                    self._backlog(member, owner.org).scan(Need(Kind.LOAD, *owner), ids, among)

    def _add(self, need: Need, ids: Sequence[Id], is_new: bool = False) -> None:
        for member in self._senders if ids else ():
            self._backlog(member, need.org).add(need, ids, is_new)

    def _remove(self, need: Need, ids: Sequence[Id]) -> None:
        for member in self._senders if ids else ():
            self._backlog(member, need.org).remove(need, ids)

    def _backlog(self, member: Member, org: str) -> Backlog:
        """The member's backlog, with a task that will send what is now added for the org."""
        tasks, sending = self._senders[member]
        if org not in sending:
            sending.add(org)
            tasks.create_task(self._send(member, org, sending))
        return member.backlog

    async def _send(self, member: Member, org: str, sending: set[str]) -> None:
        while True:
            await self._scheduler.turn(org)
            with self._scheduler.timing(org):
                rows = member.backlog.take(org, partial(self._row, member))
                if rows is None:
                    sending.remove(org)
                    return
                answer = member.link.request(messages.change(org, rows)) if rows else None
            if answer is not None:
                await answer
            member.backlog.answered(org)

    def _row(self, member: Member, need: Need, item: Item) -> bytes | None:
        """Says what the matcher should have now under that id."""
        if isinstance(item.id, int):
            return messages.reader_row(item.id, self.readers.by_number.get(item.id))
        if need.kind is Kind.POLICIES:
            return messages.policy_row(item.id, self._state.policy_tables.find(need.org, item.id))
        owner, found = Owner(need.org, need.name), None
        if item.among is not None and not self._is_among(item.among, owner, item.id):
            return None
        if item.id in self._streamed.get(owner, ()) and self._is_among(member.held, owner, item.id):
            found = self._state.subscription_tables.find(owner, item.id)
        if found is None and item.is_new:
            return None
        return messages.subscription_row(owner.name, item.id, found)

    def _is_among(self, partitions: Partitions, owner: Owner, subscription_id: str) -> bool:
        if partitions == self._pool.everything:
            return True
        return bool(partitions >> partition_of(owner, subscription_id, self._pool.partitions) & 1)


async def _all_of(futures: Iterable[asyncio.Future[None] | None]) -> None:
    if waited := list(filter(None, futures)):
        await asyncio.wait(waited)
