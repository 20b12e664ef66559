"""Decides which stretch of the log is matched next, and for which streams. It does no I/O.

There are two lanes.

- The live lane sends each new batch once for all LIVE streams, with several batches in flight.
- The catch-up lane works in rounds, with one batch in flight. A round serves one stream that is
  CATCHING_UP, and every other whose position is within the same batch. Two rounds in three go to
  the stream that is furthest behind, so that it gains on the others and they merge into one pass
  over the log. The third goes to the one that has waited longest, so that none starves.

The streams of an org with costly filters are moved to the catch-up lane. They share their rounds
with no other org, and get none while the lane is `throttled`.

Sending a frame costs far more than one more event in it. So where a round gives many streams a
little each, their outboxes are left to fill for a few rounds before their sessions are woken.

Batches complete in the order in which they were dispatched, since a matcher answers in order.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from pubsub_proxy.delivery.frames import split_by_frame
from pubsub_proxy.delivery.sink import Close, Delivery
from pubsub_proxy.delivery.stream import Gap, Stream, StreamState
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.matching.batch import EVENTS_MAX, MatchBatch
from pubsub_proxy.matching.pool import Outcome
from pubsub_schemas.limits import KIB

LIVE_IN_FLIGHT_MAX = 4
COALESCING_STREAMS_MIN = 16
COALESCING_ROUNDS_MAX = 32

_COALESCING_BYTES_MAX = 4 * KIB  # A round that gives a stream more than this wakes it at once.


@dataclass(eq=False)
class InFlightBatch:
    """A batch that has been sent to the matchers, until its matches are in the outboxes."""

    batch: MatchBatch
    revision: int  # of the policies and subscriptions that the matchers had when it was sent
    catching_up: set[Stream] | None  # None: it is for the streams that are live when it completes.
    org: str | None = None  # Set if it is for the streams of this org alone.
    follows: bool = False  # It continues a live batch that is still in flight.
    bypassed: bool = False  # It is not matched, and the live streams must catch up over it.
    void: bool = False  # Its answers will be ignored, and its events matched again.
    outcome: asyncio.Future[Outcome] | None = None  # None if the matchers were not asked.
    completed: asyncio.Event = field(default_factory=asyncio.Event)


class Lanes:
    def __init__(self, head: int) -> None:
        self.in_flight: deque[InFlightBatch] = deque()
        self.live_events_max = self.catch_up_events_max = EVENTS_MAX
        self.live_completed = head  # The live lane has delivered its matches up to here,
        self._live_dispatched = head  # and has dispatched batches up to here.
        self.throttled = False
        self.version = 0  # Rises whenever `absent` may have changed.
        self._live: set[Stream] = set()
        self._catching_up: dict[Stream, None] = {}  # The one that has waited longest comes first.
        self._waiting: set[Stream] = set()  # Those that are STANDBY, LOADING or BLOCKED.
        self._costly: set[Stream] = set()
        self._coalescing: set[Stream] = set()  # They have deliveries, and have not been woken.
        self._never_coalescing: set[Stream] = set()
        self._rounds = self._coalesced_rounds = 0

    def absent(self) -> set[Stream]:
        """The streams that cannot become live before a live batch dispatched now completes."""
        return self._waiting | self._costly

    def reached(self, stream: Stream) -> int:
        """Its matches up to here are queued. Idle live streams are not updated one by one."""
        is_live = stream.state is StreamState.LIVE
        return max(stream.queued, self.live_completed) if is_live else stream.queued

    def waiting_for(self, position: int) -> list[Stream]:
        """The streams that cannot go on until the log after that position can be read."""
        streams = (*self._live, *self._catching_up)
        return [each for each in streams if self.reached(each) == position]

    def move(self, stream: Stream, state: StreamState) -> None:
        """The one place where a stream's state changes."""
        self._live.discard(stream)
        self._catching_up.pop(stream, None)
        self._waiting.discard(stream)
        for sent in self.in_flight:
            if sent.catching_up:
                sent.catching_up.discard(stream)
        stream.state = state
        self.version += 1
        if state is StreamState.LIVE:
            self._live.add(stream)
        elif state is StreamState.CATCHING_UP:
            self._catching_up[stream] = None
        elif state is StreamState.CLOSED:
            stream.drop_unsent()
            for marked in self._costly, self._coalescing, self._never_coalescing:
                marked.discard(stream)
        else:
            self._waiting.add(stream)

    def place(self, stream: Stream) -> None:
        """Puts the stream in a lane. Batches already in flight may lack its matches."""
        if stream in self._coalescing:
            # A change of rules drops unsent deliveries, so a run of changes could starve it.
            self._never_coalescing.add(stream)
            self._wake({stream})
        if stream.interruption is not None:
            self.move(stream, StreamState.BLOCKED)
        elif stream.queued >= self._live_dispatched:
            self._costly.discard(stream)
            self.move(stream, StreamState.LIVE)
        else:
            self.move(stream, StreamState.CATCHING_UP)

    def rematch(self, stream: Stream) -> None:
        """Drops what the stream has not been sent, to match it again under the present rules."""
        stream.drop_unsent()
        self.place(stream)

    def unblock(self, stream: Stream) -> bool:
        """Call it when the stream's outbox is empty. Returns whether that put it back in a lane."""
        if is_free := stream.state is StreamState.BLOCKED and stream.interruption is None:
            self.place(stream)
        return is_free

    def interrupt(self, stream: Stream, interruption: Gap | Close) -> None:
        """The stream gets the gap, or is closed, once it has been sent what its outbox holds."""
        stream.queued, stream.interruption = self.reached(stream), interruption
        if stream.state is not StreamState.STANDBY:
            self.place(stream)
        stream.has_work.set()

    def mark_costly(self, streams: Iterable[Stream]) -> None:
        for stream in streams:
            if stream in self._live:
                self._leave(stream, StreamState.CATCHING_UP)
            self._costly.add(stream)
        self.version += 1

    def next_live(self, head: int) -> int | None:
        """The position after which a live batch should start now, if one should."""
        if not self._live and not self._catching_up:
            self.live_completed = head
            self._void_live()
        has_room = sum(each.catching_up is None for each in self.in_flight) < LIVE_IN_FLIGHT_MAX
        return self._live_dispatched if has_room and self._live_dispatched < head else None

    def next_catch_up(self, head: int) -> Stream | None:
        """The stream whose position the next catch-up round starts from, if a round is due."""
        if any(each.catching_up is not None for each in self.in_flight):
            return None
        behind = []
        for stream in list(self._catching_up):
            if self.throttled and stream in self._costly:
                continue
            if stream.queued >= head:
                self.place(stream)
            else:
                behind.append(stream)
        if not behind:
            return None
        self._rounds += 1
        return min(behind, key=lambda stream: stream.queued) if self._rounds % 3 else behind[0]

    def dispatch_live(
        self, batch: MatchBatch, revision: int, bypassed: bool = False
    ) -> InFlightBatch | None:
        """Returns None if the lane moved while the batch was being read from the log."""
        if batch.after != self._live_dispatched:
            return None
        follows, self._live_dispatched = self._live_dispatched > self.live_completed, batch.end
        self.in_flight.append(InFlightBatch(batch, revision, None, None, follows, bypassed))
        return self.in_flight[-1]

    def dispatch_catch_up(
        self, batch: MatchBatch, revision: int, leader: Stream, one_org: bool = False
    ) -> InFlightBatch | None:
        """With `one_org`, only streams of the leader's org share the round."""
        org = leader.org if one_org or leader in self._costly else None
        streams = {
            each
            for each in self._catching_up
            if batch.after <= each.queued < batch.end
            and (each not in self._costly if org is None else each.org == org)
        }
        if not streams:
            return None
        self.in_flight.append(InFlightBatch(batch, revision, streams, org))
        return self.in_flight[-1]

    def complete(self, done: int, matches: Iterable[tuple[list[Stream], list[Delivery]]]) -> None:
        """The oldest batch in flight has been answered, for its first `done` events."""
        sent = self.in_flight.popleft()
        sent.completed.set()
        if sent.void:
            return
        recipients = self._live if sent.catching_up is None else sent.catching_up
        may_coalesce = sent.catching_up is not None and len(recipients) >= COALESCING_STREAMS_MIN
        for streams, deliveries in matches:
            if present := [stream for stream in streams if stream in recipients]:
                self._deliver(present, deliveries, sent.revision, may_coalesce)
        if sent.catching_up is None:
            self._complete_live(sent, done)
        else:
            self._complete_catch_up(sent, sent.catching_up, done)

    def skip_event(self, batch: MatchBatch, org: str) -> None:
        """That org's streams that are catching up get a gap in place of the batch's one event."""
        (position,) = batch.positions
        for stream in list(self._catching_up):
            if stream.org == org and batch.after <= stream.queued < position:
                self.interrupt(stream, Gap(position, "unmatchable"))

    def follow_trim(self, start: LogStart) -> None:
        """Moves streams past what retention has dropped, with a gap if that held any event."""
        if self._live_dispatched < start.position:
            for stream in list(self._live):
                self._leave(stream, StreamState.CATCHING_UP)
            self.live_completed = start.position
            self._void_live()
        for stream in [each for each in self._catching_up if each.queued < start.position]:
            stream.queued = start.skip_to(stream.queued)
            if stream.queued < start.position:
                self.interrupt(stream, Gap(start.position, "retention"))

    def void_older_than(self, revision: int) -> None:
        for sent in self.in_flight:
            if sent.revision < revision:
                self.void(sent)

    def void(self, sent: InFlightBatch) -> None:
        """Live batches follow one another without a break, so voiding one voids them all."""
        if sent.catching_up is None and not sent.void:
            self._void_live()
        sent.void = True

    def _deliver(
        self, streams: list[Stream], deliveries: list[Delivery], revision: int, may_coalesce: bool
    ) -> None:
        batches = split_by_frame(deliveries)
        coalesces = may_coalesce and sum(each.size for each in batches) < _COALESCING_BYTES_MAX
        for stream in streams:
            if stream.is_full():
                self._leave(stream, StreamState.BLOCKED)
                continue
            stream.offer(batches, revision)
            if coalesces and stream not in self._never_coalescing:
                self._coalescing.add(stream)
            elif stream.has_unsent:
                stream.has_work.set()

    def _complete_live(self, sent: InFlightBatch, done: int) -> None:
        batch = sent.batch
        if sent.bypassed:
            for stream in [each for each in self._live if each.queued < batch.end]:
                self._leave(stream, StreamState.CATCHING_UP)
            self.live_completed = batch.end
            return
        self.live_events_max = _next_size(self.live_events_max, done, len(batch.events))
        self.live_completed = batch.end_after(done)
        if self.live_completed < batch.end:
            self._void_live()

    def _complete_catch_up(self, sent: InFlightBatch, streams: set[Stream], done: int) -> None:
        batch, end = sent.batch, sent.batch.end_after(done)
        if sent.org is None:
            self.catch_up_events_max = _next_size(self.catch_up_events_max, done, len(batch.events))
        for stream in streams - self._waiting:
            stream.queued = max(stream.queued, end)
            # Every batch still in flight was dispatched after this one, so it has these matches.
            if stream.queued >= self.live_completed and stream not in self._costly:
                self.move(stream, StreamState.LIVE)
            else:
                self.move(stream, StreamState.BLOCKED if stream.is_full() else stream.state)
        self._coalesced_rounds = (self._coalesced_rounds + 1) % COALESCING_ROUNDS_MAX
        self._wake(self._coalescing.difference(self._catching_up if self._coalesced_rounds else ()))
        if sent.org is not None:  # Until an answer finds the org costly again.
            self._costly -= streams

    def _wake(self, streams: set[Stream]) -> None:
        self._coalescing -= streams
        for stream in streams:
            stream.has_work.set()

    def _leave(self, stream: Stream, state: StreamState) -> None:
        """Takes the stream out of its lane, at the position that the lane has brought it to."""
        stream.queued = self.reached(stream)
        self.move(stream, state)

    def _void_live(self) -> None:
        self._live_dispatched = self.live_completed
        for sent in self.in_flight:
            sent.void |= sent.catching_up is None


def _next_size(events_max: int, done: int, sent: int) -> int:
    """Matchers stop early on a batch with very many matches, so send about what they finish."""
    if done < sent:
        return done or events_max
    return min(EVENTS_MAX, events_max + events_max // 8 + 1)
