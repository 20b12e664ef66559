"""Keeps each matcher's copy of the state current: all policies, and streamed subscriptions.

Changes are sent as they happen. A large load is sent in steps, so that batches can be matched in
between. Each step reads the current state, so it can never overwrite a change with older data.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Generic, NoReturn

from pubsub_proxy.matching import messages
from pubsub_proxy.matching.placement import Partitions, partition_of
from pubsub_proxy.matching.pool import Member, Pool
from pubsub_proxy.matching.readers import Reader, Readers, S
from pubsub_proxy.state.model import PolicyChanged, SubscriptionsChanged
from pubsub_proxy.state.state import State

_STEP = 500  # Subscriptions sent before waiting for the matcher to catch up.


class MatcherSync(Generic[S]):
    def __init__(self, state: State, pool: Pool) -> None:
        self._state = state
        self._pool = pool
        self.readers = Readers[S]()

    def attach(self, stream: S) -> asyncio.Task[None] | None:
        """Has the matchers load the stream's subscriptions.

        Returns a task if that takes several steps. Once it is done, every batch is matched for this
        stream too.
        """
        reader, only = self.readers.add(stream), stream.subscription_id
        if reader.stream_count == 1:
            self._pool.broadcast(messages.reader(reader))
        if only is None:
            reader.loading = reader.loading or asyncio.create_task(self._load_reader(reader))
            return reader.loading
        if len(reader.of_one[only]) == 1:
            self._send(reader, [only])
        return None

    def detach(self, stream: S) -> None:
        reader, only = self.readers.remove(stream), stream.subscription_id
        if only is not None and not reader.carries(only):
            self._send(reader, [only])
        if not reader.of_all and reader.loading is not None:
            reader.loading.cancel()
            reader.loading = None
            # Replacing a reader drops its subscriptions.
            self._pool.broadcast(messages.reader(reader))
            self._send(reader, list(reader.of_one))
        if not reader.stream_count:
            self._pool.broadcast(messages.forget(reader.number))

    def follow_policy(self, change: PolicyChanged) -> None:
        if change.new is None:
            self._pool.broadcast(messages.revoke(change.org, change.id))
        else:
            self._pool.broadcast(*messages.grant([(change.org, change.new)]))

    def follow_subscriptions(self, change: SubscriptionsChanged) -> None:
        ids = [*(each.id for each in change.put), *change.removed]
        for reader in self.readers.of(change.owner):
            self._send(reader, list(filter(reader.carries, ids)))

    def bootstrap(self, member: Member) -> None:
        """Sends the policies and readers to a matcher that has just connected.

        Its subscriptions follow from `rebalance`.
        """
        member.link.send_lazily(messages.grant(self._state.all_policies()), 0)
        member.link.send_lazily(map(messages.reader, list(self.readers.by_number.values())), 0)

    async def rebalance(self, member: Member) -> NoReturn:
        """Moves partitions into and out of a matcher, for as long as its connection lasts."""
        try:
            while True:
                member.changed.clear()
                if missing := member.wanted & ~member.held:
                    await self._load(member, missing)
                elif surplus := self._pool.surplus(member):
                    await self._unload(member, surplus)
                else:
                    await member.changed.wait()
        finally:
            member.held = member.serving = member.unloading = 0
            self._pool.review()

    async def _load(self, member: Member, partitions: Partitions) -> None:
        member.held |= partitions
        async for reader, ids in self._steps(member, partitions):
            self._send_to(member, reader, ids, [])
        member.serving |= partitions
        self._pool.review()

    async def _unload(self, member: Member, partitions: Partitions) -> None:
        member.held &= ~partitions
        member.serving &= ~partitions
        member.unloading = partitions
        async for reader, ids in self._steps(member, partitions):
            self._send_to(member, reader, [], ids)
        member.unloading = 0
        self._pool.review()

    async def _steps(
        self, member: Member, partitions: Partitions
    ) -> AsyncIterator[tuple[Reader[S], list[str]]]:
        """Yields the subscriptions of those partitions in steps, at the matcher's own pace."""
        unpaced = 0
        for reader in list(self.readers.by_number.values()):
            ids = list(self._state.subscriptions(reader.owner) if reader.of_all else reader.of_one)
            for start in range(0, len(ids), _STEP):
                step = ids[start : start + _STEP]
                if reader.stream_count:
                    yield reader, self._among(partitions, reader, step)
                if (unpaced := unpaced + len(step)) >= _STEP:
                    unpaced = 0
                    await member.link.ping()
        await member.link.ping()

    async def _load_reader(self, reader: Reader[S]) -> None:
        ids = list(self._state.subscriptions(reader.owner))
        for start in range(0, len(ids), _STEP):
            if start:
                await self._pool.ping()
            self._send(reader, ids[start : start + _STEP])

    def _send(self, reader: Reader[S], ids: list[str]) -> None:
        """Sends each matcher the current state of those subscriptions that concern it."""
        for member in self._pool:
            held = self._among(member.held, reader, ids)
            self._send_to(member, reader, held, self._among(member.unloading, reader, ids))

    def _send_to(
        self, member: Member, reader: Reader[S], held: list[str], unloading: list[str]
    ) -> None:
        table = self._state.subscriptions(reader.owner)
        present, absent = [], list(unloading)
        for each in held:
            if reader.carries(each) and (subscription := table.get(each)):
                present.append(subscription)
            else:
                absent.append(each)
        if present:
            frames = messages.subscribe(reader.number, present)
            member.link.send_lazily(frames, sum(each.size for each in present))
        if absent:
            frames = messages.unsubscribe(reader.number, absent)
            member.link.send_lazily(frames, sum(map(len, absent)))

    def _among(self, partitions: Partitions, reader: Reader[S], ids: Iterable[str]) -> list[str]:
        if partitions in (0, self._pool.everything):
            return list(ids) if partitions else []
        owner, count = reader.owner, self._pool.partitions
        return [each for each in ids if partitions >> partition_of(owner, each, count) & 1]
