"""Decides which stretch of the log is matched next, and for which streams. No I/O.

A stream is in one of three places.

- Live. These streams share each new batch, several of which are in flight at once.
- Lagging. These take turns. A turn serves one stream, and every other that is within the same
  batch. Two turns in three go to the stream that is furthest behind, so that it gains on the others
  and they merge into one pass over the log. The third goes to the one that has waited longest, so
  that none starves. The streams of an org whose filters are costly are sent here, share their turns
  with no other org, and get none while they are `resting`.
- Parked: with a full outbox, until its socket has taken it all, or before a hurdle.

A frame costs far more than an event in it. So where a turn gives a crowd of streams a little each,
that is held in their outboxes for a few turns before their sockets are woken.

All flights land in the order in which they left, as a matcher answers in the order it is asked.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from pubsub_proxy.delivery.frames import Delivery, pack
from pubsub_proxy.delivery.stream import Gap, Hurdle, Stream
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.matching.batch import EVENTS_MAX, MatchBatch
from pubsub_schemas.limits import KIB

LIVE_FLIGHTS_MAX = 4
CROWD = 16  # streams
HELD_TURNS_MAX = 32

_LITTLE_BYTES = 4 * KIB


@dataclass(eq=False)
class Flight:
    """A batch that is with the matchers."""

    batch: MatchBatch
    revision: int  # of the policies and subscriptions that they held when it left
    lagging: set[Stream] | None  # None for the live streams, whichever they are when it lands.
    org: str | None = None  # If it is for the lagging streams of one org alone.
    follows: bool = False  # It goes on from a live flight that is still out.
    bypassed: bool = False  # The live lane passes over it, and leaves its streams behind.
    void: bool = False


class Lanes:
    def __init__(self, head: int) -> None:
        self.flights: deque[Flight] = deque()
        self.live_events_max = self.lagging_events_max = EVENTS_MAX
        self._live: set[Stream] = set()
        self._lagging: dict[Stream, None] = {}  # The longest unserved comes first.
        self._parked: set[Stream] = set()
        self._costly: set[Stream] = set()
        self.resting = False
        self._held: set[Stream] = set()  # Lagging, and not yet woken for what they were given.
        self._never_held: set[Stream] = set()
        self._live_left = head  # Live flights cover the log up to here,
        self.live_landed = head  # and have landed up to here.
        self._turns = self._held_turns = 0
        self.moves = 0  # Rises whenever `absent` may have changed.

    def absent(self) -> set[Stream]:
        """Streams that cannot become live before a live flight that left now has landed."""
        return self._parked | self._costly

    def place(self, stream: Stream) -> None:
        """Flights that left before now may lack the stream's matches."""
        self._unseat(stream)
        if stream in self._held:
            # A change of rules drops what is held, so a run of changes could starve the stream.
            self._never_held.add(stream)
            self._release({stream})
        if stream.hurdle is not None:
            self._parked.add(stream)
        elif stream.queued >= self._live_left:
            self._costly.discard(stream)
            self._live.add(stream)
        else:
            self._lagging[stream] = None

    def remove(self, stream: Stream) -> None:
        self._unseat(stream)
        for marked in self._costly, self._held, self._never_held:
            marked.discard(stream)

    def drained(self, stream: Stream) -> bool:
        """The stream's outbox is empty. Says whether that puts it back to work."""
        if stream not in self._parked or stream.hurdle is not None:
            return False
        self.place(stream)
        return True

    def halt(self, stream: Stream, hurdle: Hurdle) -> None:
        """The stream meets the hurdle once it has sent what it holds."""
        stream.queued, stream.hurdle = self.reached(stream), hurdle
        self.place(stream)
        stream.has_work.set()

    def demote(self, streams: Iterable[Stream]) -> None:
        for stream in streams:
            if stream in self._live:
                self._leave_behind(stream)
            self._costly.add(stream)
        self.moves += 1

    def is_live(self, stream: Stream) -> bool:
        return stream in self._live

    def reached(self, stream: Stream) -> int:
        """Its matches up to here are queued. Idle live streams are not updated one by one."""
        return max(stream.queued, self.live_landed) if stream in self._live else stream.queued

    def next_live(self, head: int) -> int | None:
        """The position after which a live batch should start now, if one should."""
        if not self._live and not self._lagging:
            self.live_landed = head
            self._recall_live()
        in_flight = sum(flight.lagging is None for flight in self.flights)
        return self._live_left if self._live_left < head and in_flight < LIVE_FLIGHTS_MAX else None

    def next_lagging(self, head: int) -> Stream | None:
        """The lagging stream whose turn it is now, if any's is. They have one flight at a time."""
        if any(flight.lagging is not None for flight in self.flights):
            return None
        waiting = []
        for stream in list(self._lagging):
            if self.resting and stream in self._costly:
                continue
            if stream.queued >= head:
                self.place(stream)
            else:
                waiting.append(stream)
        if not waiting:
            return None
        self._turns += 1
        return min(waiting, key=lambda stream: stream.queued) if self._turns % 3 else waiting[0]

    def depart_live(
        self, batch: MatchBatch, revision: int, bypassed: bool = False
    ) -> Flight | None:
        """None if the lane moved while the batch was being read."""
        if batch.after != self._live_left:
            return None
        follows, self._live_left = self._live_left > self.live_landed, batch.end
        self.flights.append(Flight(batch, revision, None, follows=follows, bypassed=bypassed))
        return self.flights[-1]

    def depart_lagging(
        self, batch: MatchBatch, revision: int, leader: Stream, apart: bool = False
    ) -> Flight | None:
        """With `apart`, it takes only streams of the leader's org."""
        org = leader.org if apart or leader in self._costly else None
        streams = {
            each
            for each in self._lagging
            if batch.after <= each.queued < batch.end
            and (each not in self._costly if org is None else each.org == org)
        }
        if not streams:
            return None
        self.flights.append(Flight(batch, revision, streams, org))
        return self.flights[-1]

    def land(self, done: int, matches: Iterable[tuple[list[Stream], list[Delivery]]]) -> None:
        """The oldest flight is back, with the matches of its first `done` events."""
        flight = self.flights.popleft()
        if flight.void:
            return
        batch, end = flight.batch, flight.batch.end_after(done)
        aboard = self._live if flight.lagging is None else flight.lagging
        crowded = flight.lagging is not None and len(aboard) >= CROWD
        for streams, deliveries in matches:
            if recipients := [stream for stream in streams if stream in aboard]:
                self._deliver(recipients, deliveries, flight.revision, crowded)
        if flight.lagging is None:
            self._land_live(flight, done, end)
            return
        if flight.org is None:
            self.lagging_events_max = _next_size(self.lagging_events_max, done, len(batch.events))
        for stream in aboard - self._parked:
            self._advance_lagging(stream, end)
        self._held_turns = (self._held_turns + 1) % HELD_TURNS_MAX
        self._release(self._held.difference(self._lagging if self._held_turns else ()))
        if flight.org is not None:  # Until it is found costly again.
            self._costly -= aboard

    def pass_over(self, batch: MatchBatch, org: str) -> None:
        """That org's lagging streams get a gap for the batch's one event."""
        (position,) = batch.positions
        for stream in list(self._lagging):
            if stream.org == org and batch.after <= stream.queued < position:
                self.halt(stream, Gap(position, "unmatchable"))

    def follow_trim(self, log_start: LogStart) -> None:
        """Nothing before the horizon can be read any more."""
        if self._live_left < log_start.position:
            for stream in list(self._live):
                self._leave_behind(stream)
            self.live_landed = log_start.position
            self._recall_live()
        for stream in [each for each in self._lagging if each.queued < log_start.position]:
            stream.queued = log_start.skip_to(stream.queued)
            if stream.queued < log_start.position:
                self.halt(stream, Gap(log_start.position, "retention"))

    def void_older_than(self, revision: int) -> None:
        for flight in self.flights:
            if flight.revision < revision:
                self.void(flight)

    def void(self, flight: Flight) -> None:
        """Ignore the flight's answers. Its events will be matched again."""
        if flight.lagging is None and not flight.void:
            self._recall_live()
        flight.void = True

    def waiting_for(self, position: int) -> list[Stream]:
        """The streams that cannot go on until the log after that position can be read."""
        return [each for each in (*self._live, *self._lagging) if self.reached(each) == position]

    def _land_live(self, flight: Flight, done: int, end: int) -> None:
        if flight.bypassed:
            for stream in [each for each in self._live if each.queued < flight.batch.end]:
                self._leave_behind(stream)
            self.live_landed = flight.batch.end
            return
        self.live_events_max = _next_size(self.live_events_max, done, len(flight.batch.events))
        self.live_landed = end
        if end < flight.batch.end:
            self._recall_live()

    def _deliver(
        self, streams: list[Stream], deliveries: list[Delivery], revision: int, crowded: bool
    ) -> None:
        parcels = pack(deliveries)
        may_hold = crowded and sum(each.size for each in parcels) < _LITTLE_BYTES
        for stream in streams:
            if stream.is_full():
                stream.queued = self.reached(stream)
                self._unseat(stream)
                self._parked.add(stream)
                continue
            stream.offer(parcels, revision)
            if may_hold and stream not in self._never_held:
                self._held.add(stream)
            elif stream.has_unsent:
                stream.has_work.set()

    def _release(self, streams: set[Stream]) -> None:
        self._held -= streams
        for stream in streams:
            stream.has_work.set()

    def _advance_lagging(self, stream: Stream, end: int) -> None:
        stream.queued = max(stream.queued, end)
        self._unseat(stream)
        # Every flight still out left after the one that just landed, so has this stream's matches.
        if stream.queued >= self.live_landed and stream not in self._costly:
            self._live.add(stream)
        elif stream.is_full():
            self._parked.add(stream)
        else:
            self._lagging[stream] = None

    def _leave_behind(self, stream: Stream) -> None:
        stream.queued = self.reached(stream)
        self._unseat(stream)
        self._lagging[stream] = None

    def _unseat(self, stream: Stream) -> None:
        self._live.discard(stream)
        self._lagging.pop(stream, None)
        self._parked.discard(stream)
        for flight in self.flights:
            if flight.lagging:
                flight.lagging.discard(stream)
        self.moves += 1

    def _recall_live(self) -> None:
        self._live_left = self.live_landed
        for flight in self.flights:
            flight.void |= flight.lagging is None


def _next_size(events_max: int, done: int, sent: int) -> int:
    """Matchers stop early on a batch with very many matches: send about what they will finish."""
    if done < sent:
        return done or events_max
    return min(EVENTS_MAX, events_max + events_max // 8 + 1)
