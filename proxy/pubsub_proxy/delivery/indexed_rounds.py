"""Catch-up rounds that read only what indexes propose, for a stream that is far behind.

Such a round is for one stream, and may pass over most of the log at once. What it passes over
follows from the stream's filters and the rules, so a change of either ends it.
"""

from __future__ import annotations

from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from pubsub_policy.audience import enclosing_audience
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.round_planning import ROUND_BYTES
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.indexes.plan import PARSED_BYTES_MAX, Reader
from pubsub_proxy.indexes.selection import Plan, Selector
from pubsub_proxy.log.positions import split
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.matching.batch import EVENTS_MAX, Span
from pubsub_proxy.matching.ranges import Ranges, Stretch, Trimmed
from pubsub_proxy.state.model import (
    Change,
    EventsRedated,
    PartnerChanged,
    PolicyChanged,
    SubscriptionsChanged,
)
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Unavailable

# Streams that are behind can share one pass over the log, which is then the cheaper way unless it
# has this many records for each of them.
_RECORDS_A_STREAM = 16
_SPANS_MAX = 256  # Of one round, so that the first events do not wait for the last to be read.


class Selected(NamedTuple):
    spans: list[Span]
    end: int  # They are all that the stream may get up to here.


@dataclass(eq=False)
class _Planning:
    """It is forgotten when the rules change, which also tells a task that is still using it."""

    plan: Plan | None = None
    is_done: bool = False


class IndexedRounds:
    def __init__(
        self,
        selector: Selector,
        state: State,
        reader: LogReader,
        lanes: Lanes,
        scheduler: FairScheduler,
    ) -> None:
        self._selector = selector
        self._state = state
        self._reader = reader
        self._lanes = lanes
        self._scheduler = scheduler
        self._plannings = WeakKeyDictionary[Stream, _Planning]()
        self._interrupted = WeakSet[Stream]()

    def suits(self, stream: Stream) -> bool:
        """Whether the stream's next round should be by an index."""
        if stream in self._interrupted:  # So that no run of changes can keep it from moving on.
            self._interrupted.remove(stream)
            return False
        if stream.pace or not stream.may_use_indexes or not self._selector.has_indexes:
            return False
        planning = self._plannings.get(stream)
        end = self._selector.covered(planning.plan if planning else None)
        behind = split(end)[0] - split(stream.queued)[0]
        if behind >= _RECORDS_A_STREAM * (1 + self._lanes.rounds.sharing_count):
            return True
        self._plannings.pop(stream, None)
        return False

    async def select(self, stream: Stream) -> Selected | None:
        """What follows the stream's position. None if it is to read the log as others do."""
        planning, after = self._plannings.setdefault(stream, _Planning()), stream.queued
        if not planning.is_done:
            reader = Reader(stream.identity, self._filters(stream))
            granting = self._lanes.reach.granting(stream.identity)
            planning.plan, planning.is_done = await self._selector.plan(reader, granting), True
        if planning.plan is None:
            stream.may_use_indexes = False
            self._plannings.pop(stream, None)
            return None
        with suppress(Trimmed, Unavailable):  # An ordinary round deals with either.
            selected = await self._read(stream, planning.plan, after)
            is_current = self._plannings.get(stream) is planning
            if is_current and self._reader.log.start.position <= after < selected.end:
                return selected
        return None

    def follow(self, change: Change) -> None:
        """Call it once `Reach` has followed the change."""
        for stream in [each for each in self._plannings if self._concerns(change, each)]:
            self.forget_plan(stream)

    def forget_plan(self, stream: Stream) -> None:
        if self._plannings.pop(stream, None) and self._lanes.rounds.of(stream) is not None:
            self._interrupted.add(stream)
            self._lanes.evict(stream)

    def _concerns(self, change: Change, stream: Stream) -> bool:
        """Whether the stream may now get events that it would not have got before."""
        match change:
            case PolicyChanged(new=policy) if policy is not None:
                is_granting = self._lanes.reach.grants_any(change.org, stream.audiences)
                return is_granting and enclosing_audience(policy.audience) in stream.audiences
            case PartnerChanged():
                return stream.org in (change.org, change.id)
            case SubscriptionsChanged():
                return change.owner == stream.identity.owner
        return isinstance(change, EventsRedated)

    def _filters(self, stream: Stream) -> list[str]:
        subscriptions = self._state.subscriptions(stream.identity.owner)
        if stream.selection is not None:
            found = (each or subscriptions.get(name) for name, each in stream.selection.items())
            return [each.filter for each in found if each is not None]
        if subscriptions.usage.size > PARSED_BYTES_MAX:
            return ["[]"]
        return [each.filter for each in subscriptions.snapshot()]

    async def _read(self, stream: Stream, plan: Plan, after: int) -> Selected:
        can_reach = self._lanes.reach.test_for(stream.audiences, [stream.org])
        ranges = Ranges(self._reader, self._scheduler, stream.org, can_reach)
        spans, size, end = list[Span](), 0, after
        stretch = Stretch(after, self._selector.covered(plan))
        async with aclosing(self._selector.walk(plan, stretch)) as parts:
            async for part in parts:
                if part.candidates is None or len(part.candidates.positions) > EVENTS_MAX:
                    # If it wants much of what comes next, lookups would only slow it down.
                    stream.may_use_indexes = end > after
                    break
                async with aclosing(ranges.batches(part)) as batches:
                    async for batch in batches:
                        spans += batch
                        size += sum(each.size for each in batch)
                        if size >= ROUND_BYTES or len(spans) >= _SPANS_MAX:
                            return Selected(spans, spans[-1].last)
                end = part.through
        return Selected(spans, end)
