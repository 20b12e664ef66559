"""Decides which stretch of the log is matched next, and for which streams. No I/O.

A stream is in one of three places.

- Live. These streams share each new batch, several of which are in flight at once.
- Lagging. These take turns. A turn serves one stream, and every other that is within the same
  batch. Turns alternate between the stream that is furthest behind, so that many streams merge
  into one pass over the log, and the one that has waited longest, so that none starves.
- Parked, with a full outbox, until its socket has taken it all.

All flights land in the order in which they left, as a matcher answers in the order it is asked.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from pubsub_proxy.routing.batch import EVENTS_MAX, Batch
from pubsub_proxy.routing.frames import Delivery, pack
from pubsub_proxy.routing.stream import Stream

LIVE_FLIGHTS_MAX = 4


@dataclass(eq=False)
class Flight:
    """A batch that is with the matchers."""

    batch: Batch
    revision: int  # of the policies and subscriptions that they held when it left
    lagging: set[Stream] | None  # None for the live streams, whichever they are when it lands.
    void: bool = False


class Lanes:
    def __init__(self, head: int) -> None:
        self.flights: deque[Flight] = deque()
        self.live_events_max = self.lagging_events_max = EVENTS_MAX
        self._live: set[Stream] = set()
        self._lagging: dict[Stream, None] = {}  # The longest unserved comes first.
        self._parked: set[Stream] = set()
        self._live_left = head  # Live flights cover the log up to here,
        self._live_landed = head  # and have landed up to here.
        self._turns = 0

    def place(self, stream: Stream) -> None:
        """Flights that left before now may lack the stream's matches."""
        self.remove(stream)
        if stream.queued >= self._live_left:
            self._live.add(stream)
        else:
            self._lagging[stream] = None

    def remove(self, stream: Stream) -> None:
        self._live.discard(stream)
        self._lagging.pop(stream, None)
        self._parked.discard(stream)

    def drained(self, stream: Stream) -> bool:
        """The stream's outbox is empty. Says whether that puts it back to work."""
        if stream not in self._parked:
            return False
        self.place(stream)
        return True

    def reached(self, stream: Stream) -> int:
        """Its matches up to here are queued. Idle live streams are not updated one by one."""
        return max(stream.queued, self._live_landed) if stream in self._live else stream.queued

    def next_live(self, head: int) -> int | None:
        """The position after which a live batch should start now, if one should."""
        if not self._live and not self._lagging:
            self._live_landed = head
            self._recall_live()
        in_flight = sum(flight.lagging is None for flight in self.flights)
        return self._live_left if self._live_left < head and in_flight < LIVE_FLIGHTS_MAX else None

    def next_lagging(self, head: int) -> int | None:
        """The same for the lagging streams, which have one flight at a time."""
        if any(flight.lagging is not None for flight in self.flights):
            return None
        for stream in [each for each in self._lagging if each.queued >= head]:
            self.place(stream)
        if not self._lagging:
            return None
        self._turns += 1
        if self._turns % 2:
            return min(stream.queued for stream in self._lagging)
        return next(iter(self._lagging)).queued

    def depart_live(self, batch: Batch, revision: int) -> Flight | None:
        """None if the lane moved while the batch was being read."""
        if batch.after != self._live_left:
            return None
        self._live_left = batch.end
        self.flights.append(Flight(batch, revision, None))
        return self.flights[-1]

    def depart_lagging(self, batch: Batch, revision: int) -> Flight | None:
        streams = {each for each in self._lagging if batch.after <= each.queued < batch.end}
        if not streams:
            return None
        self.flights.append(Flight(batch, revision, streams))
        return self.flights[-1]

    def land(self, done: int, matches: Iterable[tuple[list[Stream], list[Delivery]]]) -> None:
        """The oldest flight is back, with the matches of its first `done` events."""
        flight = self.flights.popleft()
        if flight.void:
            return
        batch, end = flight.batch, flight.batch.end_after(done)
        if flight.lagging is None:
            aboard = self._live
        else:
            aboard = {s for s in flight.lagging if s in self._lagging and s.queued >= batch.after}
        for streams, deliveries in matches:
            if recipients := [stream for stream in streams if stream in aboard]:
                self._deliver(recipients, deliveries, flight.revision)
        if flight.lagging is None:
            self.live_events_max = _next_size(self.live_events_max, done, len(batch.events))
            self._live_landed = end
            if end < batch.end:
                self._recall_live()
        else:
            self.lagging_events_max = _next_size(self.lagging_events_max, done, len(batch.events))
            for stream in aboard - self._parked:
                self._advance_lagging(stream, end)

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

    def _deliver(self, streams: list[Stream], deliveries: list[Delivery], revision: int) -> None:
        parcels = pack(deliveries)
        for stream in streams:
            if stream.is_full():
                stream.queued = self.reached(stream)
                self.remove(stream)
                self._parked.add(stream)
            else:
                stream.offer(parcels, revision)

    def _advance_lagging(self, stream: Stream, end: int) -> None:
        stream.queued = max(stream.queued, end)
        self.remove(stream)
        # Every flight still out left after the one that just landed, so has this stream's matches.
        if stream.queued >= self._live_landed:
            self._live.add(stream)
        elif stream.is_full():
            self._parked.add(stream)
        else:
            self._lagging[stream] = None

    def _recall_live(self) -> None:
        self._live_left = self._live_landed
        for flight in self.flights:
            flight.void |= flight.lagging is None


def _next_size(events_max: int, done: int, sent: int) -> int:
    """Matchers stop early on a batch with very many matches: send about what they will finish."""
    return done if done < sent else min(EVENTS_MAX, events_max + events_max // 8 + 1)
