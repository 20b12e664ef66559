"""The matchers in use: which partitions each has, and which of them a batch is sent to.

A matcher answers for every subscription that it holds, so a batch goes to a set of matchers whose
partitions cover all. Each row of the grid is such a set, and batches are spread over the rows.
The same rule lets a partition move without a pause: the new matcher loads it before the old one
unloads it, and meanwhile both may name the same subscriptions, which the proxy merges.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from pubsub_proxy.matching import placement
from pubsub_proxy.matching.backlog import Backlog, Kind, Need
from pubsub_proxy.matching.link import Lost, MatcherLink
from pubsub_proxy.matching.messages import Message
from pubsub_proxy.matching.placement import Grid, Partitions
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
        self.backlog = Backlog()
        self.requests: set[Request] = set()  # Those that wait for its answer.
        self.last_asked = 0  # The pool's count of requests when it was last asked.

    @property
    def is_settled(self) -> bool:
        return self.wanted == self.held == self.serving and not self.unloading


class Outcome(NamedTuple):
    """The result of sending one batch to the pool."""

    answers: list[Answer]  # Empty if the batch must be sent again.
    killed: bool = False  # Whether a matcher was lost while it was matching this batch.


class Pool:
    def __init__(self, partitions: int) -> None:
        self.partitions = partitions
        self.everything: Partitions = (1 << partitions) - 1
        self.grid: Grid = []
        self.members: dict[str, Member] = {}
        self._asked = itertools.count(1)
        self.ready = False  # Whether every partition is being served.
        self.listeners: list[Callable[[], None]] = []

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members.values())

    def place_on(self, names: Collection[str], rows: int) -> None:
        grid = placement.arrange(self.grid, names, rows)
        if sorted(grid) != sorted(self.grid):
            self.grid = grid
            shares = placement.place(self.partitions, grid)
            for name, member in self.members.items():
                member.wanted = shares.get(name, 0)
            self.review()

    def holder_of(self, partition: int) -> str | None:
        return placement.holder(partition, self.grid[0]) if self.grid else None

    def surplus(self, member: Member) -> Partitions:
        """Returns the partitions that the member can unload, as their new holders serve them."""
        spare = member.held & ~member.wanted
        for other in self:
            spare &= ~(other.wanted & ~other.serving)
        return spare

    @property
    def served(self) -> Partitions:
        return _served_by(self)

    def review(self) -> None:
        """Updates `ready` and tells the listeners. Call it after any member's partitions change."""
        for member in self:
            member.changed.set()
        self.ready = self.served == self.everything
        for listener in self.listeners:
            listener()

    def withdraw(self, member: Member, partitions: Partitions, has_died: bool = False) -> None:
        """The member stops serving them, so the answers that it owes may lack their matches."""
        member.serving &= ~partitions
        self.ready = self.served == self.everything
        for request in list(member.requests):
            request.fail(member, has_died)

    def avoid_silent(self, member: Member) -> None:
        """Has the requests that wait for a silent matcher sent again, if others can answer them."""
        if _served_by(each for each in self if not each.link.is_silent) == self.everything:
            for request in list(member.requests):
                request.cancel()

    def choose(self, is_behind: Callable[[Member], bool]) -> list[Member]:
        """Matchers that cover all partitions: the least busy row, if one is whole and keeps up."""

        def rank(row: list[Member]) -> tuple[bool, bool, int, int]:
            is_broken = _served_by(m for m in row if not m.link.is_silent) != self.everything
            busy = max(len(member.requests) for member in row)
            return is_broken, any(map(is_behind, row)), busy, row[0].last_asked

        members = list(self)
        if len(members) > 1:
            rows = ([self.members[name] for name in row] for row in self.grid)
            best = min(rows, key=rank, default=[])
            members = sorted([*best, *members], key=lambda m: m.link.is_silent)
        chosen, missing = [], self.everything
        for member in members:
            if member.serving & missing:
                chosen.append(member)
                missing &= ~member.serving
        return [] if missing else chosen

    def choose_one(self) -> Member | None:
        """The least busy matcher, for work that needs only the rules. None if none is connected."""

        def rank(member: Member) -> tuple[bool, int, int]:
            return member.link.is_silent, len(member.requests), member.last_asked

        return min((member for member in self if member.serving), key=rank, default=None)

    def ask(
        self, members: list[Member], message: Message | None, needs: Collection[Need]
    ) -> Request:
        """The members get the message once they have applied the changes that it `needs` now.

        With no message, the request only waits for that.
        """
        for member in members:
            member.last_asked = next(self._asked)
        return Request(members, message, needs)


class Request:
    """Collects the answers of the chosen matchers. It fails as a whole if any one of them does."""

    def __init__(
        self, members: list[Member], message: Message | None, needs: Collection[Need]
    ) -> None:
        self.outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._message = message
        self._answers: list[Answer] = []
        self._unanswered: dict[Member, int | None] = dict.fromkeys(members)  # Its id, once sent.
        for member in members:
            member.requests.add(self)
        if not members:
            self.cancel()
        # Partitions must all match under the same policies, or their merged answers could fit no
        # one moment. So they are sent the batch together, when none has a change of those pending.
        is_split = len(members) > 1 and message is not None
        self._same = [each for each in needs if is_split and each.kind is Kind.POLICIES]
        self._send_after(self._pending(needs))

    def cancel(self) -> None:
        self._end(Outcome([]))

    def fail(self, member: Member, has_died: bool) -> None:
        self._end(Outcome([], killed=has_died and self._unanswered[member] is not None))

    def _pending(self, needs: Collection[Need]) -> list[asyncio.Future[None]]:
        futures = (member.backlog.applied(need) for member in self._unanswered for need in needs)
        return list(filter(None, futures))

    def _send_after(self, changes: list[asyncio.Future[None]]) -> None:
        while changes and changes[-1].done():
            changes.pop()
        if self.outcome.done():
            return
        if changes := changes or self._pending(self._same):
            changes[-1].add_done_callback(lambda _: self._send_after(changes))
            return
        for member in list(self._unanswered):
            if self._message is None:
                self._count(member, Answer())
            elif not self.outcome.done():  # An earlier member's link may have been lost.
                listener = partial(self._count, member)
                self._unanswered[member] = member.link.ask(self._message, listener)

    def _count(self, member: Member, reply: Answer | Lost) -> None:
        if isinstance(reply, Lost):
            self._end(Outcome([], killed=reply is Lost.WHILE_MATCHING))
        elif not self.outcome.done():
            self._answers.append(reply)
            member.requests.remove(self)
            del self._unanswered[member]
            if not self._unanswered:
                self._end(Outcome(self._answers))

    def _end(self, outcome: Outcome) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)
            for member, request_id in self._unanswered.items():
                member.requests.remove(self)
                if request_id is not None:
                    member.link.cancel(request_id)


def _served_by(members: Iterable[Member]) -> Partitions:
    return reduce(or_, (member.serving for member in members), 0)
