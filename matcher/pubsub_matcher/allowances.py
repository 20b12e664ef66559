"""Says which orgs are costly in a batch: those whose filters take more steps than they are allowed.

A batch that is shared with other orgs drops a costly org: matching stops for it, and the proxy has
those events matched again for it alone.

Steps are counted, not timed, so a garbage collection or cold code makes no org costly. Both the
steps and the allowance come only from events that the org may see, as it sees them. Otherwise an
org could learn of hidden data by watching whether it is slowed.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from pubsub_matcher.work import NO_LIMIT, WorkMeter
from pubsub_schemas import evaluator
from pubsub_schemas.filters import Source
from pubsub_schemas.identity import Owner
from pubsub_schemas.paths import Event
from pubsub_schemas.shards import shard_key
from pubsub_schemas.values import DistinctValues

# On PyPy these come to about 1 ms for a batch, and 20 µs for an event.
BATCH_STEPS = 32_768
EVENT_STEPS = 640
# For each reader that an event is tried on. A wide fan-out is the publisher's cost, so an org with
# many readers that have a small filter each is not costly.
READER_STEPS = 32

_REMEMBERED_STEPS_MIN = 64


class Account:
    """What is left of one org's allowance in one batch."""

    def __init__(self, org: str, is_shared: bool) -> None:
        self.org = org
        self.steps_left = BATCH_STEPS
        self.is_costly = False
        self.is_dropped = False  # Whether this batch has stopped matching for the org.
        self._is_shared = is_shared
        self._last_event = -1

    def credit(self, event: int) -> None:
        """Allows for an event that the org may see, unless that has been done."""
        if event > self._last_event:
            self._last_event = event
            self.steps_left += EVENT_STEPS

    def steps_max(self) -> int:
        """The steps after which the org's next piece of work is to be stopped."""
        return self.steps_left if self._is_shared else NO_LIMIT

    def charge(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            self.is_costly, self.is_dropped = True, self._is_shared


class _Remembered:
    def __init__(self, event: Event, result: Any, steps: int, payer: Account | None) -> None:
        self.event = event  # Held so that no other object can take its `id`.
        self.result = result
        self.steps = steps
        self.payers = {payer}


class ValueMemo:
    """Reads a long list once for an event, however many filters test it. An `evaluator.Memo`.

    Each org is charged for the read as if it had come first, so that its charge does not depend on
    other orgs' filters.
    """

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter
        self._known: dict[tuple[int, Hashable], _Remembered] = {}
        self.payer: Account | None = None  # Whose filter is being evaluated. None for a policy.

    def clear(self) -> None:
        if self._known:
            self._known = {}

    def values(self, source: Source, event: Event, sender: Owner) -> list[Any]:
        found: list[Any] | None = self._recall(event, source) if self._known else None
        if found is None:
            before = self._meter.steps()
            found = evaluator.values(source, event, sender, self._meter)
            if self._meter.steps() - before >= _REMEMBERED_STEPS_MIN:
                found = DistinctValues(found, self._meter)
                self._remember(event, source, found, before)
        return found

    def shard_key(self, source: Source, event: Event, sender: Owner) -> int:
        key: int | None = self._recall(event, (shard_key, source)) if self._known else None
        if key is None:
            before = self._meter.steps()
            key = shard_key(evaluator.values(source, event, sender, self._meter), self._meter)
            if self._meter.steps() - before >= _REMEMBERED_STEPS_MIN:
                self._remember(event, (shard_key, source), key, before)
        return key

    def _recall(self, event: Event, what: Hashable) -> Any:
        known = self._known.get((id(event), what))
        if known is None:
            return None
        if self.payer not in known.payers:
            known.payers.add(self.payer)
            self._meter.count(known.steps)
        return known.result

    def _remember(self, event: Event, what: Hashable, result: object, steps_before: int) -> None:
        steps = self._meter.steps() - steps_before
        self._known[id(event), what] = _Remembered(event, result, steps, self.payer)
