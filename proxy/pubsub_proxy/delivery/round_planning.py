"""Plans one catch-up round: its stretch of the log, its events and its streams. It does no I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from pubsub_policy.audience import Audience
from pubsub_proxy.delivery.lane import Round
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.stream import Stream, StreamState
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.log.seek import before_first_later, time_after
from pubsub_proxy.matching.batch import Span, spans_of
from pubsub_schemas.limits import KIB

ROUND_BYTES = 512 * KIB


def start_round(
    lanes: Lanes,
    leader: Stream,
    is_sweep: bool,
    records: list[Record],
    rewinds: Sequence[Rewind],
    now_ns: int,
) -> Round | None:
    """Starts a round over the leader's next records. None if no stream now needs them."""
    after, end = leader.queued, position_of(records[-1].number)
    due_ns = lanes.due_ns(leader, now_ns)
    last_due = before_first_later(records, due_ns, rewinds, after) if leader.pace else None
    if last_due == after and leader.state is StreamState.CATCHING_UP:
        lanes.pause(leader, due_ns, time_after(records, after, rewinds))
        return None
    end = end if last_due is None else last_due
    if leader.scan is not None and leader.scan.until is not None:
        end = min(end, leader.scan.until)
    streams = [each for each in lanes.rounds.peers(leader, is_sweep) if after <= each.queued < end]
    audiences = set[Audience]().union(*(each.audiences for each in streams))
    is_wanted = lanes.reach.test_for(audiences, {each.org for each in streams})
    # A stream that overtakes a lane must join the live lanes at once. While it is out of them,
    # nothing may be pacing that lane's publisher, and the stream could fall further behind.
    joins_alone = end == lanes.head and not is_sweep and not leader.is_isolated
    stretches = lanes.rounds.stretches(leader, is_sweep)
    wanted = (span for record in records for span in spans_of(record, after, is_wanted, rewinds))
    spans, end = _first_spans(wanted, end, math.inf if joins_alone else stretches * ROUND_BYTES)
    if not (members := {each for each in streams if each.queued < end and each.may_reach(end)}):
        return None
    for stream in members:
        if end == lanes.head and not stream.is_isolated:
            lanes.join(stream)
    started = lanes.rounds.start(leader.org, is_sweep, end, members)
    started.delay_s, started.ends_at_delay = leader.delay_s, end == last_due
    started.next_ns = time_after(records, end, rewinds) if leader.throttle else 0
    started.add(spans)
    return started


def start_round_of(lanes: Lanes, stream: Stream, spans: list[Span], end: int) -> Round | None:
    """Starts a solo round with all that an idle stream may get up to `end`."""
    if stream.state is not StreamState.CATCHING_UP or lanes.rounds.of(stream) is not None:
        return None
    started = lanes.rounds.start(stream.org, False, end, {stream})
    started.add(spans)
    return started


def _first_spans(spans: Iterable[Span], end: int, size_max: float) -> tuple[list[Span], int]:
    """Those up to `end`, or until they pass that size; and the position up to which none lacks."""
    first, size = list[Span](), 0
    for span in spans:
        if size >= size_max or span.run.position > end:
            return first, min(end, span.run.position - 1)
        # A throttled stream's second pass may end within a request.
        first.append(span if span.last <= end else span.split(end - span.run.position + 1)[0])
        size += span.size
    return first, end
