"""Decides which streams get the next catch-up round. It does no I/O.

A round is one stretch of the log, matched again for streams that are behind. There are two kinds.

A *sweep* starts from one stream, and takes along every other that is within the same stretch of the
log. One runs at a time. Two in three start from the stream that is furthest behind, so that it
gains on the others and they merge into one pass over the log. The third starts from the org that
has waited longest.

A *solo* round is for one org, and runs beside all else. An org has those in two cases.

- Its filters would make a shared batch slow, so its streams are marked `is_isolated`. So is a
  stream with a `delay_s` or `every_s`, which shares a round only with those that have the same,
  and one that catches up by an index.
- It is *favoured*. Each `tick` picks one org that has waited for a shared lane since the tick
  before. So however slow others make that lane, an org waits little longer than its own matching
  takes. One org a tick adds little to the work, even if thousands are behind.

If both hold, the two kinds of stream take turns. An org can be favoured again and again, so its
isolated streams would otherwise wait for as long as any other of its streams is behind.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Set
from itertools import chain, islice

from pubsub_proxy.delivery.lane import Round
from pubsub_proxy.delivery.stream import Stream, StreamState

_ORGS_A_TICK = 32  # How many are looked at, to find one that has waited long enough.
_STALLED_TICKS = 4  # A sweep that has not moved for this long no longer holds up the next.
_STREAMS_A_STRETCH, _STRETCHES_MAX = 250, 4


class _ByOrg(OrderedDict[str, dict[Stream, None]]):
    """Streams in the order in which they were added, grouped by org."""

    count = 0

    def include(self, stream: Stream, is_in: bool) -> None:
        was_in = stream in self.get(stream.org, ())
        self.count += is_in - was_in
        if is_in:
            self.setdefault(stream.org, {})[stream] = None
        elif was_in:
            del self[stream.org][stream]
            if not self[stream.org]:
                del self[stream.org]

    def streams(self) -> Iterator[Stream]:
        return chain.from_iterable(self.values())


class Rounds:
    def __init__(self) -> None:
        self.sweeps: dict[str, Round] = {}  # By the org that leads each.
        self.solos: dict[str, Round] = {}
        self.favoured: str | None = None
        # Orgs that were favoured, and whose round has not started. Reading the log for it may take
        # longer than a tick. If they lost their turn then, no round might ever be finished.
        self._owed: set[str] = set()
        self._isolated_next: set[str] = set()  # Orgs whose last solo round had no isolated stream.
        self.on_change: Callable[[Stream], None] = lambda _: None  # Told when one starts to wait.
        self._round_of: dict[Stream, Round] = {}
        self._idle, self._isolated = _ByOrg(), _ByOrg()  # Both are catching up, and in no round.
        self._waiting = _ByOrg()  # For a shared lane. The org that was favoured last comes last.
        self._sweep_count = 0
        self._head_at_tick = 0
        self._stalls: dict[Round, tuple[int, int]] = {}  # A sweep's position, and its ticks there.

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    @property
    def sharing_count(self) -> int:
        """How many streams wait for a shared lane."""
        return self._waiting.count

    def stretches(self, leader: Stream, is_sweep: bool) -> int:
        """How many times the usual length the leader's next round may have.

        Starting and ending a round is work for each of its streams, so many get longer rounds.
        """
        count = self._idle.count if is_sweep else len(self._idle.get(leader.org, ()))
        return 1 if leader.is_isolated else min(1 + count // _STREAMS_A_STRETCH, _STRETCHES_MAX)

    def is_favoured(self, org: str) -> bool:
        return org == self.favoured or org in self._owed

    def isolated_orgs(self) -> list[str]:
        return list(self._isolated)

    def of(self, stream: Stream) -> Round | None:
        return self._round_of.get(stream)

    def idle(self) -> Iterator[Stream]:
        return chain(self._idle.streams(), self._isolated.streams())

    def follow(self, stream: Stream) -> None:
        """Call it whenever the stream's state is set. That takes it out of its round."""
        if (left := self._round_of.pop(stream, None)) is not None:
            left.streams.remove(stream)
            if not left.streams:
                left.has_work.set()
        is_idle = stream.state is StreamState.CATCHING_UP
        self._idle.include(stream, is_idle and not stream.is_isolated)
        self._isolated.include(stream, is_idle and stream.is_isolated)
        is_behind = is_idle or stream.state is StreamState.JOINING
        self._waiting.include(stream, is_behind and not stream.is_isolated)
        if is_idle:
            self.on_change(stream)

    def set_held_back(self, stream: Stream, is_held_back: bool) -> None:
        """Whether a live stream's matches wait for a lane that gives it nothing."""
        self._waiting.include(stream, is_held_back)
        if is_held_back:
            self.on_change(stream)

    def sweep_leader(self) -> Stream | None:
        if any(self._stalls.get(each, (0, 0))[1] < _STALLED_TICKS for each in self.sweeps.values()):
            return None
        free = [
            s
            for org, s in self._idle.items()
            if org not in self.sweeps and not self.is_favoured(org)
        ]
        if not free:
            return None
        self._sweep_count += 1
        if self._sweep_count % 3:
            return min(chain.from_iterable(free), key=lambda stream: stream.queued)
        return next(iter(free[0]))

    def solo_leader(self, org: str, head: int) -> Stream | None:
        behind = (stream for stream in self._solo_streams(org) if stream.queued < head)
        if (leader := next(behind, None)) is None:
            self._owed.discard(org)
            self._isolated_next.discard(org)
        return leader

    def peers(self, leader: Stream, is_sweep: bool) -> Iterator[Stream]:
        """The streams that may share the leader's round. It is among them if it is still idle."""
        if not is_sweep:
            return (s for s in self._solo_streams(leader.org) if s.pace == leader.pace)
        return chain.from_iterable(s for org, s in self._idle.items() if not self.is_favoured(org))

    def start(self, org: str, is_sweep: bool, end: int, streams: set[Stream]) -> Round:
        started = Round("sweep" if is_sweep else "catch-up", org, end, streams)
        (self.sweeps if is_sweep else self.solos)[org] = started
        if not is_sweep:
            self._owed.discard(org)
            self._isolated_next.add(org)
            if any(stream.is_isolated for stream in streams):
                self._isolated_next.remove(org)
        for stream in streams:
            self._round_of[stream] = started
            self._idle.include(stream, False)
            self._isolated.include(stream, False)
        return started

    def end(self, ended: Round) -> None:
        del (self.solos if self.solos.get(ended.leader) is ended else self.sweeps)[ended.leader]

    def tick(self, head: int, reached: Callable[[Stream], int]) -> list[Stream]:
        """Picks the favoured org, and returns those of its streams that must leave their lane."""
        before, self._stalls = self._stalls, {}
        for sweep in self.sweeps.values():
            position, ticks = before.get(sweep, (-1, 0))
            self._stalls[sweep] = sweep.completed, ticks + 1 if position == sweep.completed else 0
        earlier_head, self._head_at_tick, self.favoured = self._head_at_tick, head, None

        def is_overdue(stream: Stream) -> bool:
            return (stream.first_held or reached(stream) + 1) <= earlier_head

        for org in list(islice(self._waiting, _ORGS_A_TICK)):
            self._waiting.move_to_end(org)
            waiting: Set[Stream] = self._waiting[org].keys()
            # No other org slows a sweep that has only this org's streams, so they may stay in it.
            if (own := self.sweeps.get(org)) is not None and not own.is_shared:
                waiting = {s for s in waiting - own.streams if s.state is StreamState.LIVE}
            if any(map(is_overdue, waiting)):
                self.favoured = org
                self._owed.add(org)
                in_solo = self.solos[org].streams if org in self.solos else set()
                return list(filter(is_overdue, waiting - in_solo))
        return []

    def _solo_streams(self, org: str) -> Iterator[Stream]:
        favoured = self._idle.get(org, ()) if self.is_favoured(org) else ()
        isolated = self._isolated.get(org, ())
        return (
            chain(isolated, favoured) if org in self._isolated_next else chain(favoured, isolated)
        )
