"""Says which reader gets which event of a batch, and in which view."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from pubsub_matcher.answers import AnswerBuilder, Tally
from pubsub_matcher.broad import broad_readers
from pubsub_matcher.grants import Grants, Sight
from pubsub_matcher.index import Catalog
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.subscriptions import Proviso, Reader, Subscription, Subscriptions
from pubsub_policy.access import Envelope, may_test
from pubsub_policy.audience import Audience
from pubsub_policy.views import View
from pubsub_schemas.evaluator import matches
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import Answer, Run
from pubsub_schemas.paths import Event

# An answer ends early once it is this large, or has taken this long. So a batch always makes
# progress, however costly its filters, and the proxy never takes a busy matcher for a dead one.
ANSWER_BYTES_MAX = 4 * 1024 * 1024
ANSWER_SECONDS_MAX = 0.25

_CHUNK_EVENTS_MAX = 256
# Chunks are smaller where the index is large, in case every event finds all of it.
_CHUNK_CANDIDATES_MAX = 16_000_000
# Reading the clock costs as much as several hits. A residual may cost any number of them.
_STEPS_PER_CLOCK, _RESIDUAL_STEPS = 64, 16


class Engine:
    def __init__(
        self, clock_s: Callable[[], float], answer_bytes_max: int = ANSWER_BYTES_MAX
    ) -> None:
        self._clock_s = clock_s
        self._answer_bytes_max = answer_bytes_max
        catalog = Catalog()
        self.grants = Grants(catalog)
        self.subscriptions = Subscriptions(catalog)

    def match(
        self, runs: list[Run], events: list[Event], only: Collection[int] | None = None
    ) -> Answer:
        """`only` limits the answer to those readers."""
        deadline_s = self._clock_s() + ANSWER_SECONDS_MAX
        judge = _Judge(
            self.grants, only, self._answer_bytes_max, lambda: self._clock_s() > deadline_s
        )
        index = self.subscriptions.index
        size = max(1, min(_CHUNK_EVENTS_MAX, _CHUNK_CANDIDATES_MAX // max(1, index.size)))
        for chunk in _chunks(runs, events, size):
            for item, subscription in index.search(chunk.items):
                item.add(subscription)
            broad = broad_readers(chunk, self.grants, self.subscriptions.broad_readers)
            if (last := judge.judge(chunk, broad)) is not None:
                return judge.answer.finish(last.number + 1)
        return judge.answer.finish(len(events))


def _chunks(runs: list[Run], events: list[Event], size: int) -> Iterator[Chunk]:
    items: list[Item] = []
    number = 0
    for run in runs:
        to = None if run.to is None else frozenset(map(Audience, run.to))
        envelope = Envelope(Owner(run.org, run.name), run.time_ns, to)
        for position in range(run.position, run.position + run.length):
            items.append(Item(events[number], envelope, number, position))
            number += 1
            if len(items) == size:
                yield Chunk(items)
                items = []
    if items:
        yield Chunk(items)


class _Recipient(Tally):
    """A reader within one batch. It remembers its last decisions, which the next often repeats."""

    def __init__(self, reader: Reader, grants: Grants, envelope: Envelope) -> None:
        super().__init__(reader.number)
        self._reader = reader
        self._grants = grants
        self._enter(envelope)

    def _enter(self, envelope: Envelope) -> None:
        self._envelope = envelope
        self.sight: Sight = self._grants.sight(self._reader, envelope)
        self._viewed = -1
        self._view = self.sight.least
        self._tested_view: View | None = None
        self._verdicts: dict[object, bool] = {}

    def view_of(self, item: Item, chunk: Chunk) -> View | None:
        if item.envelope is not self._envelope:
            self._enter(item.envelope)
        if self.sight.shelves and self._viewed != item.number:
            self._viewed = item.number
            self._view = self.sight.view(item, chunk.grants(self.sight.shelves, item))
        return self._view

    def may_test(self, proviso: Proviso, view: View) -> bool:
        if view is not self._tested_view:
            self._tested_view, self._verdicts = view, {}
        verdict = self._verdicts.get(proviso.keys)
        if verdict is None:
            verdict = may_test(proviso.keys, view, self._reader, self._envelope)
            self._verdicts[proviso.keys] = verdict
        return verdict


class _Judge:
    def __init__(
        self,
        grants: Grants,
        only: Collection[int] | None,
        bytes_max: int,
        is_late: Callable[[], bool],
    ) -> None:
        self._is_late = is_late
        self._steps = 0  # since the clock was last read
        self._grants = grants
        self._only = only
        self._bytes_max = bytes_max
        self._recipients: dict[int, _Recipient] = {}
        self.answer = AnswerBuilder()

    def judge(self, chunk: Chunk, broad: dict[int, list[Collection[Reader]]]) -> Item | None:
        """Adds the chunk's matches to the answer. Gives the item that ends it, if one does."""
        for item in chunk.items:
            if broad and item.number in broad:
                self._add_broad(item, broad[item.number], chunk)
            seen: set[Subscription] | None = None
            for subscription in item.candidates or ():
                if item.had_lists or subscription.proviso.may_repeat:
                    seen = seen or set()
                    if subscription in seen:
                        continue
                    seen.add(subscription)
                self._judge(subscription, item, chunk)
            if self._must_stop():
                return item
        return chunk.items[-1] if self._is_late() else None

    def _must_stop(self) -> bool:
        if self._steps >= _STEPS_PER_CLOCK:
            self._steps = 0
            if self._is_late():
                return True
        return self.answer.size > self._bytes_max

    def _judge(self, subscription: Subscription, item: Item, chunk: Chunk) -> None:
        reader, proviso = subscription.reader, subscription.proviso
        if item.position <= reader.latest_start and item.position <= subscription.start:
            return
        # The grant comes first: nobody can spend time on, or time, an event that they may not see.
        recipient = self._recipient(reader, item)
        view = None if recipient is None else recipient.view_of(item, chunk)
        if recipient is None or view is None or not recipient.may_test(proviso, view):
            return
        # The index looked at the whole event. On paths that are in view, the cut one is the same.
        if proviso.residual:
            self._steps += _RESIDUAL_STEPS
            shown = self.answer.shown(item.number, item.event, view)
            if not matches(proviso.residual, shown, recipient.sight.parties):
                return
        self.answer.add(recipient, item.number, item.event, view, subscription.id)

    def _add_broad(self, item: Item, groups: list[Collection[Reader]], chunk: Chunk) -> None:
        for reader in groups[0] if len(groups) == 1 else set().union(*groups):
            recipient = self._recipient(reader, item)
            if recipient is not None and recipient.view_of(item, chunk) is not None:
                for subscription in reader.broad.values():
                    item.add(subscription)

    def _recipient(self, reader: Reader, item: Item) -> _Recipient | None:
        self._steps += 1
        recipient = self._recipients.get(reader.number)
        if recipient is None and (self._only is None or reader.number in self._only):
            recipient = _Recipient(reader, self._grants, item.envelope)
            self._recipients[reader.number] = recipient
        return recipient
