"""Keeps each stream in order, while the events for it are matched out of order. It does no I/O.

Each publishing org has its own queue of events to match, its live lane. A stream still gets one
order: a match is held back for as long as an earlier event that can reach the stream is unfinished
in another lane. So a costly event delays only the streams that it can reach.

A stream that cannot keep its place in the live lanes leaves them at the position it has reached,
and is served by catch-up rounds, which `Rounds` plans. The round that reaches the head of the log
puts it back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set

from pubsub_policy.audience import EVERYONE, Audience
from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.delivery.frames import size_of
from pubsub_proxy.delivery.gather import Share
from pubsub_proxy.delivery.lane import InFlightBatch, Lane, LiveLane, Round
from pubsub_proxy.delivery.last_matches import Keyed
from pubsub_proxy.delivery.reach import Reach, named_by
from pubsub_proxy.delivery.rounds import Rounds
from pubsub_proxy.delivery.sink import Close, Delivery
from pubsub_proxy.delivery.stream import Gap, Stream, StreamState
from pubsub_proxy.delivery.throttling import Throttling
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.positions import BEGINNING, position_of
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.matching.batch import Span, spans_of
from pubsub_schemas.limits import KIB, MIB
from pubsub_schemas.times import SECOND_NS

LIVE_LANE_BYTES = 16 * MIB
LIVE_BYTES = 128 * MIB

# A frame costs far more than one more event in it. So in a round for this many streams, an outbox
# is left to fill up to this size. A session's tick sends the rest within a second.
COALESCING_STREAMS_MIN = 16
_COALESCING_BYTES = 32 * KIB

# A step of delivery covers STEP_BYTES of frames. Each stream adds a fixed _STREAM_BYTES to that.
STEP_BYTES, _STREAM_BYTES = 16 * KIB, 2 * KIB

_JOINING = StreamState.JOINING
_IN_LIVE_LANES = StreamState.LIVE, _JOINING


class Lanes:
    """Overflow: when a live lane, or all of them, have too much, the largest is dropped.

    The streams that it could reach then catch up from the log. That happens only if nothing slows
    its publisher: it uses another proxy, no other org has a stream open, or no matcher is ready.
    """

    def __init__(self, on_live: Callable[[Stream, bool], None], throttling: Throttling) -> None:
        self._throttling = throttling
        self.head = BEGINNING  # The end of the last record that was appended
        self.reach = Reach()
        self.rounds = Rounds()
        self.live: dict[str, LiveLane] = {}  # By org, for as long as it has unfinished events.
        self._on_live = on_live  # Told whenever a stream enters or leaves the live lanes.
        self._live_streams: dict[Audience, set[Stream]] = {}
        self._added_bytes = 0  # Since the live lanes' sizes were last checked.

    def reached(self, stream: Stream) -> int:
        """Its matches up to here are queued. Idle streams are not updated one by one."""
        if stream.state is not StreamState.LIVE:
            in_round = self.rounds.of(stream)
            return stream.queued if in_round is None else max(stream.queued, in_round.completed)
        blocker, first_held = self._blocker(stream, self.live.values()), stream.first_held
        horizon = self.head if blocker is None else blocker.completed
        return max(stream.queued, horizon if first_held is None else min(horizon, first_held - 1))

    def move(self, stream: Stream, state: StreamState) -> None:
        """Takes the stream out of any lane, at the position that it has reached."""
        stream.queued = self.reached(stream)
        stream.drop_held()
        self._set_state(stream, state)
        if state is StreamState.BLOCKED:
            stream.has_work.set()

    def place(self, stream: Stream) -> None:
        """Puts a stream that is in no lane where its position calls for."""
        is_blocked = stream.interruption is not None or stream.is_full()
        if is_blocked or (stream.throttle and not self._throttling.advance(stream, self.head)):
            self.move(stream, StreamState.BLOCKED)
        elif stream.queued >= self.head and not stream.is_isolated:
            self._set_state(stream, StreamState.LIVE)
        else:
            self._set_state(stream, StreamState.CATCHING_UP)
        if stream.queued >= self.head and stream.outbox:  # Its round was coalescing.
            stream.has_work.set()

    def rewind(self, stream: Stream, position: int, state: StreamState) -> None:
        """Drops all that the stream has not been sent, and starts it again after that position."""
        self.move(stream, state)
        stream.go_to(position)

    def interrupt(self, stream: Stream, interruption: Gap | Close) -> None:
        """The stream gets the gap, or is closed, once it has been sent what its outbox holds."""
        self.move(stream, StreamState.BLOCKED)
        stream.interruption = interruption

    def evict(self, stream: Stream, isolate: bool = False) -> None:
        """Takes the stream out of its lane. It goes on from there in a catch-up round."""
        stream.is_isolated |= isolate
        self.move(stream, StreamState.LOADING)
        self.place(stream)

    def has(self, lane: Lane, stream: Stream) -> bool:
        if isinstance(lane, Round):
            return stream in lane.streams
        return stream.state in _IN_LIVE_LANES

    def can_reach(self, lane: LiveLane, audiences: Set[Audience], after: int = 0) -> bool:
        """Whether the lane may have an unfinished event past that position for any of them."""
        after = max(lane.completed, after)
        if lane.last_by_policy > after and self.reach.grants_any(lane.org, audiences):
            return True
        return any(lane.last_named.get(each, 0) > after for each in audiences)

    def lanes_for(self, streams: Iterable[Stream]) -> set[Lane]:
        """The lanes that may have an unfinished event for any of them."""
        found: set[Lane] = set()
        for stream in streams:
            found.update(lane for lane in self.live.values() if self._can_reach(lane, stream))
            found.update(filter(None, [self.rounds.of(stream)]))
        return found

    def reachable(self, lane: Lane, span: Span) -> list[Stream]:
        """The lane's streams that these events can reach."""
        streams = lane.streams if isinstance(lane, Round) else self._live_streams.get(EVERYONE, ())
        return [s for s in streams if self.reach.test_for(s.audiences, [s.org])(span.run)]

    def append(self, record: Record, rewinds: Sequence[Rewind]) -> list[LiveLane]:
        """Adds a new record's events to the live lanes. Returns the lanes that this has started."""
        started, audiences = [], self._live_streams.keys()
        is_wanted = self.reach.test_for(audiences)
        for span in spans_of(record, self.head, is_wanted, rewinds):
            if (lane := self.live.get(span.run.org)) is None:
                started.append(lane := self.live.setdefault(span.run.org, LiveLane(span.run.org)))
            lane.add([span])
            lane.end = span.last
            for audience in named_by(span.run):
                if audience in audiences:
                    lane.last_named[audience] = span.last
            if span.run.to is None:
                lane.last_by_policy = span.last
            self._added_bytes += span.size
        self.head = position_of(record.number)
        if self._added_bytes >= MIB:
            self._added_bytes = 0
            self._drop_oversized()
        return started

    def join(self, stream: Stream) -> None:
        """The stream's next round ends at the head, so it holds live matches from now on."""
        self._set_state(stream, _JOINING)

    def pause(self, stream: Stream, due_ns: int, next_ns: int) -> None:
        """The stream's next event, which has that date, is too recent for it."""
        scan, stream.paused_at_ns = stream.scan, due_ns
        if scan is not None and scan.is_holding and next_ns >= (scan.first_end_ns or 0):
            scan.reach(next_ns)
            self.place(stream)
        else:
            self.move(stream, StreamState.DELAYED)

    def due_ns(self, stream: Stream, now_ns: int) -> int:
        """Events that are dated later than this are too recent for a stream with a pace."""
        if stream.throttle is not None:
            return self._throttling.due_ns(stream, now_ns)
        return now_ns - round(stream.delay_s * SECOND_NS)

    def sift(
        self,
        lane: Lane,
        sent: InFlightBatch,
        stream: Stream,
        deliveries: list[Delivery],
        keyed: Mapping[int, Keyed],
    ) -> list[Delivery]:
        """What a throttled stream is to be given of its matches from the lane's oldest batch."""
        if not self.has(lane, stream):
            return []
        return self._throttling.sift(stream, deliveries, keyed, sent.revision)

    def deliver(self, lane: Lane, sent: InFlightBatch, matches: Iterable[Share]) -> Iterator[None]:
        """Gives streams their matches from the lane's oldest batch, a few streams a step."""
        live = lane if isinstance(lane, LiveLane) else None
        coalesces = isinstance(lane, Round) and len(lane.streams) >= COALESCING_STREAMS_MIN
        flush_bytes = _COALESCING_BYTES if coalesces else 0
        # New events come later in the log, so only the lanes that are behind this batch now can
        # hold any of it back. The list therefore stays valid across the steps below.
        last, revision = sent.batch.positions[-1], sent.revision
        earlier = [
            each for each in self.live.values() if each is not lane and each.completed < last
        ]
        recipients: set[Stream] = set()
        step_bytes, sized, size = 0, None, 0
        for streams, deliveries in matches:
            if deliveries is not sized:
                sized, size = deliveries, size_of(deliveries)
            if not streams:
                yield
            for stream in streams:
                if (step_bytes := step_bytes + _STREAM_BYTES + size) > STEP_BYTES:
                    step_bytes = _STREAM_BYTES + size
                    yield
                if not self.has(lane, stream) or deliveries[-1][0] <= stream.queued:
                    continue
                recipients.add(stream)
                if stream.state is _JOINING and live and self._is_in_its_round(stream, deliveries):
                    continue
                if (stream.outbox or stream.held) and stream.is_full():
                    self.move(stream, StreamState.BLOCKED)
                elif live is not None and self._must_hold(stream, earlier):
                    stream.hold(deliveries, size, revision)
                    live.waiters.add(stream)
                else:
                    stream.offer(deliveries, size, revision)
                    if stream.outbox_bytes >= flush_bytes or stream.was_rematched:
                        stream.flush()
        if live is not None:
            live.recipients = recipients

    def release_waiters(self, lane: LiveLane) -> Iterator[None]:
        """Call it whenever a live lane has completed a batch."""
        waiters, lane.waiters = lane.waiters, set()
        for stream in waiters:
            yield from self._release(stream)

    def end_round(self, ended: Round) -> Steps[None]:
        """Call it once the round is done, or has no stream left."""
        for stream in list(ended.streams):
            if stream not in ended.streams:
                continue
            if stream.state is StreamState.JOINING:
                stream.queued = self.reached(stream)
                self._set_state(stream, StreamState.LIVE)
                yield from self._release(stream)
            elif stream.scan is not None:
                stream.scan.reach(ended.next_ns)
                self.evict(stream)
            elif ended.ends_at_delay:  # Pausing lets more become due, and makes rounds larger.
                self.move(stream, StreamState.DELAYED)
            else:
                self.evict(stream)
            yield
        self.rounds.end(ended)

    def end_rounds_before(self, position: float) -> None:
        """Takes the streams out of every round that has yet to reach that position."""
        for each in [*self.rounds.sweeps.values(), *self.rounds.solos.values()]:
            for stream in list(each.streams) if each.completed < position else ():
                self.evict(stream)

    def skip_event(self, lane: Lane, sent: InFlightBatch) -> None:
        """The lane's streams get a gap in place of the batch's one event."""
        run = sent.batch.spans[0].run
        for stream in self.reachable(lane, sent.batch.spans[0]):
            if stream.scan is not None and stream.scan.is_scanning:
                # The gap must follow the earlier matches, so it is left to the second pass.
                keyless = Keyed(run.time_ns, b"")
                self._throttling.hold(stream, sent.first, run.org, keyless, sent.revision)
            elif stream.queued < sent.first:
                self.interrupt(stream, Gap(sent.first, "unmatchable"))

    def follow_trim(self, start: LogStart) -> None:
        """Moves idle streams past what retention has dropped, with a gap if that held any event."""
        for stream in [each for each in self.rounds.idle() if each.queued < start.position]:
            stream.queued = start.skip_to(stream.queued)
            if stream.queued < start.position:
                self.interrupt(stream, Gap(start.position, "retention"))
            else:
                self.place(stream)

    def drop(self, lane: LiveLane) -> None:
        for stream in list(self._live_streams.get(EVERYONE, ())):
            if stream in lane.waiters or self._can_reach(lane, stream):
                self.evict(stream)
        del self.live[lane.org]
        lane.abandon()
        lane.has_work.set()

    def _drop_oversized(self) -> None:
        while self.live:
            largest = max(self.live.values(), key=lambda lane: lane.size)
            total = sum(lane.size for lane in self.live.values())
            if largest.size <= LIVE_LANE_BYTES and total <= LIVE_BYTES:
                return
            self.drop(largest)

    def _is_in_its_round(self, stream: Stream, deliveries: list[Delivery]) -> bool:
        """Whether the stream's round matches those events too.

        A live batch of them may be older than the change that sent the stream into that round.
        Holding its matches would have the round's own taken for as old, and matched yet again.
        """
        joining = self.rounds.of(stream)
        return joining is not None and deliveries[-1][0] <= joining.end

    def _must_hold(self, stream: Stream, earlier: list[LiveLane]) -> bool:
        if stream.held or stream.state is _JOINING:
            return True
        return bool(earlier) and self._blocker(stream, earlier) is not None

    def _release(self, stream: Stream) -> Iterator[None]:
        """Sends what a live stream need no longer hold, and has it wait for its next blocker."""
        while stream.state is StreamState.LIVE:
            blocker, first_held = self._blocker(stream, self.live.values()), stream.first_held
            horizon = self.head if blocker is None else blocker.completed
            is_stuck = first_held is not None and first_held > horizon
            is_recipient = blocker is not None and stream in blocker.recipients
            self.rounds.set_held_back(stream, is_stuck and not is_recipient)
            if first_held is None or is_stuck:
                if blocker is not None and is_stuck:
                    blocker.waiters.add(stream)
                if stream.outbox:
                    stream.flush()
                break
            stream.release(horizon)
            stream.flush()
            yield
        yield

    def _blocker(self, stream: Stream, lanes: Iterable[LiveLane]) -> LiveLane | None:
        """Of the lanes that have an unfinished event for the stream, the one furthest behind."""
        blockers = (lane for lane in lanes if self._can_reach(lane, stream))
        return min(blockers, key=lambda lane: lane.completed, default=None)

    def _can_reach(self, lane: LiveLane, stream: Stream) -> bool:
        is_suspended = self.reach.is_suspended(lane.org, stream.org)
        return not is_suspended and self.can_reach(lane, stream.audiences, stream.queued)

    def _set_state(self, stream: Stream, state: StreamState) -> None:
        """The one place where a stream's state changes."""
        was_live, is_live = stream.state in _IN_LIVE_LANES, state in _IN_LIVE_LANES
        stream.state = state
        self.rounds.follow(stream)
        if stream.awaits_live and state in (StreamState.LIVE, StreamState.DELAYED):
            stream.has_work.set()
        if was_live == is_live:
            return
        for audience in stream.audiences:
            if is_live:
                self._live_streams.setdefault(audience, set()).add(stream)
            else:
                self._live_streams[audience].remove(stream)
                if not self._live_streams[audience]:
                    del self._live_streams[audience]
        self._on_live(stream, is_live)
