"""A lane: events that are matched in log order, for one set of streams. It does no I/O.

It cuts its events into batches, and keeps several in flight. They may be answered in any order, and
are completed in the order of the log.
"""

from __future__ import annotations

import asyncio
from bisect import insort
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from pubsub_policy.audience import Audience
from pubsub_proxy.base.scheduler import SHARED
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.matching.batch import BATCH_BYTES, EVENTS_MAX, MatchBatch, Span
from pubsub_proxy.matching.pool import Request


@dataclass(eq=False)
class InFlightBatch:
    """A batch from when it is cut until its matches are in the outboxes."""

    batch: MatchBatch
    revision: int = 0  # of the policies and subscriptions that it is matched under
    request: Request | None = None  # None if no matcher is asked, so that nothing matches.
    is_alone: bool = False  # No other batch is in flight, so a crash is this one's doing.
    is_fatal: bool = False  # Its one event crashes matchers, so streams get a gap in its place.
    # Streams whose subscriptions the matchers had yet to update, so their matches are unusable.
    stale: list[Stream] = field(default_factory=list)
    _completion: asyncio.Future[None] | None = None

    @property
    def first(self) -> int:
        return self.batch.positions[0]

    def completion(self) -> asyncio.Future[None]:
        self._completion = self._completion or asyncio.get_running_loop().create_future()
        return self._completion

    def complete(self) -> None:
        if self._completion is not None:
            self._completion.set_result(None)


class Lane:
    def __init__(self, queue: str, org: str, end: int, is_shared: bool) -> None:
        self.queue = queue  # The matchers' queue for its batches.
        self.org = org  # The org that is charged for the proxy's work on them.
        self.end = end  # It has all of its events up to here.
        self.delay_s: float = 0  # What all of its streams have asked for.
        self.is_shared = is_shared  # Several orgs wait for it, so none may make it slow.
        self.in_flight: list[InFlightBatch] = []
        self.size = 0  # The bytes of all events that it has not completed.
        self.has_work = asyncio.Event()
        self._unsent: deque[Span] = deque()
        self._events_max = EVENTS_MAX

    @property
    def is_done(self) -> bool:
        return not self.in_flight and not self._unsent

    @property
    def completed(self) -> int:
        """Its matches up to this position have been given to the streams."""
        if self.has_next:
            return self.in_flight[0].first - 1
        return self._unsent[0].run.position - 1 if self._unsent else self.end

    @property
    def has_next(self) -> bool:
        """Whether its earliest event is in flight, so that the oldest batch may be completed."""
        if not self.in_flight:
            return False
        return not self._unsent or self.in_flight[0].first < self._unsent[0].run.position

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            self._unsent.append(span)
            self.size += span.size
        self.has_work.set()

    def can_cut(self, in_flight_max: int) -> bool:
        return bool(self._unsent) and (len(self.in_flight) < in_flight_max or not self.has_next)

    def cut(self) -> InFlightBatch:
        """Takes the next batch. It ends before any that is in flight, so that none overlap."""
        start, spans = self._unsent[0].run.position, list[Span]()
        stop = next((each.first for each in self.in_flight if each.first > start), self.end + 1)
        events_free, bytes_free = self._events_max, BATCH_BYTES
        while self._unsent and self._unsent[0].last < stop and events_free and bytes_free > 0:
            if (span := self._unsent.popleft()).run.length > events_free:
                span, rest = span.split(events_free)
                self._unsent.appendleft(rest)
            spans.append(span)
            events_free, bytes_free = events_free - span.run.length, bytes_free - span.size
        sent = InFlightBatch(MatchBatch(spans))
        insort(self.in_flight, sent, key=lambda each: each.first)
        return sent

    def shorten(self, sent: InFlightBatch, count: int) -> None:
        """Keeps only the first events of the batch that was just cut."""
        self.size -= sent.batch.size
        kept, rest = sent.batch.split(count)
        sent.batch = MatchBatch(kept)
        self.size += sent.batch.size
        self._put_back(rest)

    def complete(self, done: int) -> None:
        """The oldest batch is done for its first `done` events. The rest is to be sent again."""
        sent = self.in_flight.pop(0)
        self.size -= sent.batch.size
        self._put_back(sent.batch.split(done)[1])
        # A matcher ends a costly batch early, so send about as many events as it will finish.
        if done == len(sent.batch.events):
            self._events_max = min(EVENTS_MAX, self._events_max + self._events_max // 8 + 1)
        elif done:
            self._events_max = done
        sent.complete()

    def abandon(self) -> None:
        for sent in self.in_flight:
            if sent.request is not None:
                sent.request.cancel()
            sent.complete()
        self.in_flight, self._unsent, self.size = [], deque(), 0

    def _put_back(self, spans: list[Span]) -> None:
        self._unsent.extendleft(reversed(spans))
        self.size += sum(span.size for span in spans)


class LiveLane(Lane):
    """One publishing org's new events, for all live streams."""

    def __init__(self, org: str) -> None:
        super().__init__(f"live {org}", org, 0, is_shared=True)
        # The position of its last event that names each audience, and of its last that names none.
        self.last_named: dict[Audience, int] = {}
        self.last_by_policy = 0
        self.waiters: set[Stream] = set()  # They hold later matches until this lane has moved on.
        self.recipients: set[Stream] = set()  # Those that got anything from its latest batch.


class Round(Lane):
    """One stretch of older events, for streams that are catching up."""

    def __init__(self, kind: str, leader: str, end: int, streams: set[Stream]) -> None:
        is_shared = any(stream.org != leader for stream in streams)
        super().__init__(f"{kind} {leader}", SHARED if is_shared else leader, end, is_shared)
        self.leader = leader
        self.streams = streams
        self.ends_at_delay = False  # The event after its end is too recent for its streams.
        self.next_ns = 0  # For throttled streams: no event after its end is dated earlier.
