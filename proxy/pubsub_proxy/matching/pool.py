"""The matchers in use: which partitions each has, and how a batch is sent to them all.

A matcher answers for every subscription that it holds, and a batch is done once the answers cover
every partition. That one rule gives replicas, where the first answer counts. It also lets a
partition move without a pause: the new matcher loads it before the old one unloads it, and
meanwhile both name the same subscriptions, which the proxy merges.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from pubsub_proxy.matching import messages, placement
from pubsub_proxy.matching.link import Lost, MatcherLink
from pubsub_proxy.matching.placement import Partitions
from pubsub_proxy.state.model import MatcherState
from pubsub_schemas.link import Answer


class Member:
    """One matcher of the pool, and its partitions."""

    def __init__(self, link: MatcherLink) -> None:
        self.link = link
        self.state = MatcherState.ACTIVE
        self.wanted: Partitions = 0  # Placement assigns it these.
        # It is sent every change to these, and may still be loading them.
        self.held: Partitions = 0
        self.serving: Partitions = 0  # It has fully loaded these, so its answers cover them.
        # It is dropping these, and may still have some subscriptions.
        self.unloading: Partitions = 0
        self.changed = asyncio.Event()

    @property
    def is_settled(self) -> bool:
        return self.wanted == self.held == self.serving and not self.unloading


class Outcome(NamedTuple):
    """The result of sending one batch to the pool."""

    answers: list[Answer]  # Empty if the batch must be sent again.
    may_repeat: bool = False  # Whether two answers may name the same subscription.
    killed: bool = False  # Whether a matcher was lost while it was matching this batch.


class Pool:
    def __init__(self, partitions: int, replicas: int) -> None:
        self.partitions = partitions
        self.everything: Partitions = (1 << partitions) - 1
        self._replicas = replicas
        self._placed: frozenset[str] = frozenset()
        self.members: dict[str, Member] = {}
        self.ready = False  # Whether every partition is being served.
        self.listeners: list[Callable[[], None]] = []

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members.values())

    def place_on(self, names: frozenset[str]) -> None:
        if names != self._placed:
            self._placed = names
            shares = placement.place(self.partitions, names, self._replicas)
            for name, member in self.members.items():
                member.wanted = shares.get(name, 0)
            self.review()

    def holder_of(self, partition: int) -> str:
        return placement.holders(partition, self._placed, 1)[0]

    def surplus(self, member: Member) -> Partitions:
        """Returns the partitions that the member can unload, as their new holders serve them."""
        spare = member.held & ~member.wanted
        for other in self:
            spare &= ~(other.wanted & ~other.serving)
        return spare

    def review(self) -> None:
        """Updates `ready` and tells the listeners. Call it after any member's partitions change."""
        served = 0
        for member in self:
            served |= member.serving
            member.changed.set()
        self.ready = served == self.everything
        for listener in self.listeners:
            listener()

    def broadcast(self, frame: bytes) -> None:
        for member in self:
            member.link.send(frame)

    def ping(self) -> asyncio.Future[Outcome]:
        """Resolves once matchers for all partitions have handled all that was sent, or are lost."""
        return self.ask(messages.PING)

    def ask(self, frame: bytes) -> asyncio.Future[Outcome]:
        asked = [member for member in self if member.serving]
        collector = _Collector(self.everything, len(asked))
        seen = 0
        for member in asked:
            has = member.held | member.unloading
            collector.may_repeat |= bool(seen & has)
            seen |= has
            member.link.ask(frame, partial(collector.count, member.serving))
        return collector.outcome


class _Collector:
    """Collects the answers to one batch until they cover every partition, or no more can come."""

    def __init__(self, needed: Partitions, asked: int) -> None:
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self.may_repeat = False
        self._needed = needed
        self._awaited = asked
        self._answers: list[Answer] = []
        self._killed = False
        if not asked:
            self.outcome.set_result(Outcome([]))

    def count(self, serving: Partitions, reply: Answer | Lost) -> None:
        if self.outcome.done():
            return
        self._awaited -= 1
        if isinstance(reply, Lost):
            self._killed |= reply is Lost.WHILE_MATCHING
        elif self._needed & serving:
            self._needed &= ~serving
            self._answers.append(reply)
        if not self._needed:
            self.outcome.set_result(Outcome(self._answers, self.may_repeat))
        elif not self._awaited:
            self.outcome.set_result(Outcome([], killed=self._killed))
