"""Decides, for each subscription that the index found, whether its reader gets the event."""

from __future__ import annotations

from collections.abc import Collection

from pubsub_matcher.answers import AnswerBuilder, Tally
from pubsub_matcher.grants import Grants, Sight
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.subscriptions import Proviso, Reader, Subscription
from pubsub_policy.access import Envelope, may_test
from pubsub_policy.views import View
from pubsub_schemas.evaluator import matches

_RESIDUAL_STEPS = 16  # A residual may cost as much as any number of plain hits.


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


class Judge:
    def __init__(
        self,
        grants: Grants,
        only: Collection[int] | None,
        positions: list[int],
        answer: AnswerBuilder,
    ) -> None:
        self._grants = grants
        self._only = only
        self._positions = positions  # in the log, of each event of the batch
        self._answer = answer
        self._recipients: dict[int, _Recipient] = {}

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
            if self._answer.is_full():
                return item
        return chunk.items[-1] if self._answer.is_late() else None

    def _judge(self, subscription: Subscription, item: Item, chunk: Chunk) -> None:
        reader, proviso = subscription.reader, subscription.proviso
        position = self._positions[item.number]
        if position <= reader.latest_start and position <= subscription.start:
            return
        # The grant comes first: nobody can spend time on, or time, an event that they may not see.
        recipient = self._recipient(reader, item)
        view = None if recipient is None else recipient.view_of(item, chunk)
        if recipient is None or view is None or not recipient.may_test(proviso, view):
            return
        # The index looked at the whole event. On paths that are in view, the cut one is the same.
        if proviso.residual:
            self._answer.steps += _RESIDUAL_STEPS
            shown = self._answer.shown(item.number, item.event, view)
            if not matches(proviso.residual, shown, recipient.sight.parties):
                return
        self._answer.add(recipient, item.number, item.event, view, subscription.id)

    def _add_broad(self, item: Item, groups: list[Collection[Reader]], chunk: Chunk) -> None:
        for reader in groups[0] if len(groups) == 1 else set().union(*groups):
            recipient = self._recipient(reader, item)
            if recipient is not None and recipient.view_of(item, chunk) is not None:
                for subscription in reader.broad.values():
                    item.add(subscription)

    def _recipient(self, reader: Reader, item: Item) -> _Recipient | None:
        self._answer.steps += 1
        recipient = self._recipients.get(reader.number)
        if recipient is None and (self._only is None or reader.number in self._only):
            recipient = _Recipient(reader, self._grants, item.envelope)
            self._recipients[reader.number] = recipient
        return recipient
