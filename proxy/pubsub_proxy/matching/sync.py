"""Keeps each matcher's copy current: all rules, and the subscriptions that have a stream open.

It also loads and unloads partitions when they move from one matcher to another.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Iterator
from typing import Generic, NoReturn

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.backlog import MESSAGE_IDS, Backlog, Item, Kind, Need
from pubsub_proxy.matching.ephemeral import Selection
from pubsub_proxy.matching.placement import Partitions, partition_of
from pubsub_proxy.matching.pool import Member, Pool
from pubsub_proxy.matching.readers import Reader, Readers, S
from pubsub_proxy.matching.rules import ERASURE, ORG_BLOCK, PARTNER, Rules
from pubsub_proxy.matching.senders import Senders
from pubsub_proxy.state.model import (
    ErasuresDropped,
    EventsErased,
    PartnerChanged,
    PolicyChanged,
    Subscription,
    SubscriptionsChanged,
)
from pubsub_proxy.state.state import State
from pubsub_schemas.identity import Owner

# Matchers keep an identity's subscriptions this long after the last stream over all of them has
# closed, so that a client which reconnects does not wait for them to be loaded again.
LINGER_S = 60


Dependents = tuple[Reader[S], Collection[S]]  # A reader, and some of its streams.


class _Streamed(Generic[S]):
    """Which of one identity's subscriptions the matchers are to have."""

    def __init__(self) -> None:
        self.has_all = False
        self.streams_of_all = 0
        self.singles: dict[str, set[S]] = {}  # The streams that name a subscription, by its id.
        self.ephemeral: dict[str, Subscription] = {}  # Those of them that are not stored.
        self.linger: asyncio.TimerHandle | None = None

    def __contains__(self, subscription_id: str) -> bool:
        return self.has_all or subscription_id in self.singles


class MatcherSync(Generic[S]):
    def __init__(self, state: State, rules: Rules, pool: Pool, scheduler: FairScheduler) -> None:
        self._state = state
        self._rules = rules
        self._pool = pool
        self._scheduler = scheduler
        self._streamed: dict[Owner, _Streamed[S]] = {}
        self._senders = Senders(scheduler, self._row)
        self.readers = Readers[S]()
        self.needs_of_reader = rules.needs_of_reader

    def attach(self, stream: S) -> None:
        """Has the matchers load the stream's reader and subscriptions."""
        reader = self.readers.add(stream)
        streamed = self._streamed.setdefault(owner := reader.owner, _Streamed())
        if reader.stream_count == 1:
            self._senders.add(_reader_need(reader), [reader.number], is_new=True)
        if stream.selection is not None:
            self.reselect(stream, {}, stream.selection)
            return
        streamed.streams_of_all += 1
        if streamed.linger is not None:
            streamed.linger.cancel()
        if not streamed.has_all:
            streamed.has_all = True
            self._scan_all(owner)

    def detach(self, stream: S) -> None:
        if stream.selection is not None:
            self.reselect(stream, stream.selection, {})
        reader = self.readers.remove(stream)
        streamed = self._streamed[owner := reader.owner]
        if not reader.stream_count:
            self._senders.remove(_reader_need(reader), [reader.number])
        if stream.selection is None:
            streamed.streams_of_all -= 1
            if not streamed.streams_of_all:
                self._linger(owner)
        elif not streamed.has_all and not self.readers.of(owner):
            del self._streamed[owner]

    def reselect(self, stream: S, old: Selection, new: Selection) -> None:
        """Has the matchers load and unload what an attached stream has added and dropped."""
        reader = self.readers.by_stream[stream]
        streamed = self._streamed[owner := reader.owner]
        for each in new.keys() - old.keys():
            reader.select(stream, each)
            if each not in streamed.singles:
                self._senders.add(Need(Kind.SINGLE, *owner, each), [each])
            streamed.singles.setdefault(each, set()).add(stream)
            if (ephemeral := new[each]) is not None:
                streamed.ephemeral[each] = ephemeral
        for each in old.keys() - new.keys():
            reader.deselect(stream, each)
            streamed.singles[each].remove(stream)
            if not streamed.singles[each]:
                del streamed.singles[each]
                if streamed.ephemeral.pop(each, None) or not streamed.has_all:
                    self._senders.add(Need(Kind.UNLOAD, *owner), [each])

    async def wait_for_room(self, owner: Owner) -> None:
        """Returns in the org's turn, once its streams may name more subscriptions.

        Each has a queue until it is loaded, and every shared batch looks through all the queues.
        """
        while True:
            await self._scheduler.turn(owner.org)
            if not (crowding := [f for m in self._senders if (f := m.backlog.crowding(*owner))]):
                return
            await asyncio.wait(crowding)

    def streamed_bytes(self) -> int:
        """About what the subscriptions would take in a matcher that held them all."""
        total = 0
        for owner, streamed in self._streamed.items():
            table = self._state.subscriptions(owner)
            stored = len(streamed.singles) - len(streamed.ephemeral)
            share = 1 if streamed.has_all else stored / max(1, len(table))
            ephemeral = self._state.subscription_tables.usage_of(streamed.ephemeral.values())
            total += int(share * table.usage.memory_bytes) + ephemeral.memory_bytes
        return total

    def needs_of(self, stream: S) -> list[Need]:
        """What a matcher must have applied before it can match for the stream."""
        owner, reader = stream.identity.owner, _reader_need(self.readers.by_stream[stream])
        common = reader, *self.needs_of_reader(owner.org)
        if stream.selection is None:
            return [*common, Need(Kind.CHANGES, *owner), Need(Kind.LOAD, *owner)]
        return [*common, *(Need(Kind.SINGLE, *owner, each) for each in stream.selection)]

    def dependents(self, need: Need) -> Iterator[Dependents[S]]:
        """The streams that have this among their `needs_of`."""
        owner = Owner(need.org, need.name)
        if isinstance(need.id, int):
            if reader := self.readers.by_number.get(need.id):
                yield reader, reader.streams()
        elif need.kind is Kind.SINGLE and owner in self._streamed:
            for stream in self._streamed[owner].singles.get(need.id, ()):
                yield self.readers.by_stream[stream], [stream]
        elif need.kind in (Kind.CHANGES, Kind.LOAD):
            yield from ((each, each.of_all) for each in self.readers.of(owner) if each.of_all)
        elif need in self.needs_of_reader(need.org):
            for stream in self.readers.by_org.get(need.org, ()):
                yield self.readers.by_stream[stream], [stream]

    def follow_policy(self, change: PolicyChanged) -> None:
        need = Need(Kind.POLICIES, change.org)
        if change.new is None:
            self._senders.remove(need, [change.id])
        else:
            self._senders.add(need, [change.id], is_new=change.old is None)

    def follow_partner(self, change: PartnerChanged) -> None:
        self._senders.add(Need(Kind.POLICIES, change.org), [PARTNER + change.id])
        if change.changes_suspension:
            self._senders.add(Need(Kind.SUSPENSIONS, change.org), [PARTNER + change.id])

    def follow_erasures(self, change: EventsErased | ErasuresDropped) -> None:
        ids = [change.id] if isinstance(change, EventsErased) else change.ids
        self._senders.add(Need(Kind.POLICIES, change.org), [ERASURE + each for each in ids])

    def follow_org_block(self, org: str) -> None:
        self._senders.add(Need(Kind.POLICIES, org), [ORG_BLOCK])

    def follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        if (streamed := self._streamed.get(change.owner)) is None:
            return
        for each in filter(streamed.singles.__contains__, change.refiltered + change.removed):
            self._senders.add(Need(Kind.SINGLE, *change.owner, each), [each])
        if not streamed.has_all:
            return
        need = Need(Kind.CHANGES, *change.owner)
        if len(change.created) <= MESSAGE_IDS:
            self._senders.add(need, change.created, is_new=True)
        else:
            for member in self._senders:
                self._senders.backlog(member, need.org).scan(need, change.created)
        self._senders.add(need, change.refiltered)
        self._senders.remove(need, change.removed)

    async def serve(self, member: Member) -> NoReturn:
        """Sends a matcher all that it needs, for as long as its connection lasts."""
        try:
            async with asyncio.TaskGroup() as tasks:
                try:
                    self._senders.add_member(member, tasks)
                    self._bootstrap(member)
                    await self._rebalance(member)
                finally:
                    self._senders.remove_member(member)
                    self._pool.withdraw(member, self._pool.everything, has_died=True)
        finally:
            member.held = member.unloading = 0
            member.backlog.abandon()
            member.backlog = Backlog()
            self._pool.review()

    def _bootstrap(self, member: Member) -> None:
        for need, ids in self._rules.every_id():
            self._senders.backlog(member, need.org).scan(need, ids)
        for number, reader in self.readers.by_number.items():
            need = _reader_need(reader)
            self._senders.backlog(member, need.org).add(need, [number], is_new=True)

    async def _rebalance(self, member: Member) -> NoReturn:
        while True:
            member.changed.clear()
            if missing := member.wanted & ~member.held:
                member.held |= missing
                # A partition that nobody serves is claimed before it is loaded, so that each stream
                # waits only for its own subscriptions. Otherwise its old holder answers meanwhile.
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
            backlog, singles = self._senders.backlog(member, owner.org), list(streamed.singles)
            for each in singles if is_urgent else ():
                backlog.add(Need(Kind.SINGLE, *owner, each), [each])
            if streamed.has_all or not is_urgent:
                needs.append(Need(Kind.LOAD if is_urgent else Kind.MOVE, *owner))
                stored = self._state.subscriptions(owner)
                ids = [*stored, *streamed.ephemeral] if streamed.has_all else singles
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
        if not self.readers.of(owner):
            del self._streamed[owner]
        self._scan_all(owner)

    def _scan_all(self, owner: Owner) -> None:
        if ids := list(self._state.subscriptions(owner)):
            for member in self._senders:
                if among := member.held | member.unloading:
                    need = Need(Kind.LOAD, *owner)
                    self._senders.backlog(member, need.org).scan(need, ids, among)

    def _row(self, member: Member, need: Need, item: Item) -> bytes | None:
        """Says what the matcher should have now under that id."""
        if isinstance(item.id, int):
            return messages.reader_row(item.id, self.readers.by_number.get(item.id))
        if need.kind in (Kind.POLICIES, Kind.SUSPENSIONS):
            return self._rules.row(need.org, item.id)
        owner, found = Owner(need.org, need.name), None
        if item.among is not None and not self._is_among(item.among, owner, item.id):
            return None
        if item.id in self._streamed.get(owner, ()) and self._is_among(member.held, owner, item.id):
            ephemeral = self._streamed[owner].ephemeral.get(item.id)
            found = ephemeral or self._state.subscription_tables.find(owner, item.id)
        if found is None and item.is_new:
            return None
        return messages.subscription_row(owner.name, item.id, found)

    def _is_among(self, partitions: Partitions, owner: Owner, subscription_id: str) -> bool:
        if partitions == self._pool.everything:
            return True
        return bool(partitions >> partition_of(owner, subscription_id, self._pool.partitions) & 1)


def _reader_need(reader: Reader[S]) -> Need:
    return Need(Kind.READER, *reader.owner, reader.number)


async def _all_of(futures: Iterable[asyncio.Future[None] | None]) -> None:
    if waited := list(filter(None, futures)):
        await asyncio.wait(waited)
