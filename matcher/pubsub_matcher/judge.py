"""Decides, for each subscription that the index found, whether its reader gets the event."""

from __future__ import annotations

from collections.abc import Callable, Collection

from pubsub_matcher.answers import AnswerBuilder, Tally
from pubsub_matcher.grants import Grants, Sight
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import Party, Proviso, Reader, Subscription
from pubsub_policy.access import Envelope, may_test
from pubsub_policy.views import View
from pubsub_schemas.evaluator import matches

_STEPS_PER_CLOCK = 64  # Reading the clock costs as much as several hits.
_RESIDUAL_STEPS = 16  # One that the stopwatch does not time may cost as much as this many hits.


class _Recipient(Tally):
    """A reader within one batch. It remembers its last decisions, which the next often repeats."""

    def __init__(
        self, reader: Reader, grants: Grants, envelope: Envelope, stopwatch: Stopwatch
    ) -> None:
        super().__init__(reader.number, reader.by)
        self.account = stopwatch.subscriber(reader.owner.org)
        self._reader = reader
        self._grants = grants
        self._stopwatch = stopwatch
        self._enter(envelope)

    def _enter(self, envelope: Envelope) -> None:
        self._envelope = envelope
        previous = self._stopwatch.switch_to_publisher(envelope.sender.org)
        self.sight: Sight = self._grants.sight(self._reader, envelope, self._stopwatch)
        self._stopwatch.switch(previous)
        self._viewed = -1
        self._view = self.sight.least
        self._tested_view: View | None = None
        self._verdicts: dict[object, bool] = {}

    def view_of(self, item: Item, chunk: Chunk) -> View | None:
        if item.envelope is not self._envelope:
            self._enter(item.envelope)
        if self.sight.shelves and self._viewed != item.number:
            self._viewed = item.number
            previous = self._stopwatch.switch_to_publisher(item.envelope.sender.org)
            found = chunk.grants(self.sight.shelves, item)
            self._view = self.sight.view(item, found, self._stopwatch)
            self._stopwatch.switch(previous)
        return self._view

    def may_test(self, proviso: Proviso, view: View) -> bool:
        if view is not self._tested_view:
            self._tested_view, self._verdicts = view, {}
        verdict = self._verdicts.get(proviso.keys)
        if verdict is None:
            keys = proviso.keys if self.by is None else [self.by, *proviso.keys]
            verdict = may_test(keys, view, self._reader, self._envelope)
            self._verdicts[proviso.keys] = verdict
        return verdict


class Judge:
    def __init__(
        self,
        grants: Grants,
        wanted: Callable[[Reader], bool],
        positions: list[int],
        answer: AnswerBuilder,
        stopwatch: Stopwatch,
        has_annexes: bool,
    ) -> None:
        self._has_annexes = has_annexes
        self._grants = grants
        self._wanted = wanted
        self._positions = positions  # in the log, of each event of the batch
        self._answer = answer
        self._stopwatch = stopwatch
        self._recipients: dict[int, _Recipient] = {}
        self._steps = 0  # of work since the deadline was last checked

    def judge(
        self, items: list[Item], chunk: Chunk, broad: dict[int, list[Collection[Reader]]]
    ) -> Item | None:
        """Adds the items' matches to the answer. Gives the item that ends it, if one does."""
        stopwatch = self._stopwatch
        for item in items:
            if broad and item.number in broad:
                self._judge_broad(item, broad[item.number], chunk)
            seen: set[Subscription] | None = None
            payer: Party | None = None
            # Those of the shared index come first. Hidden data found them, so nobody pays for them.
            for subscription in item.candidates or ():
                if self._has_annexes and (party := subscription.reader.org).annex is not None:
                    if party is not payer:
                        payer, stopwatch.event = party, item.number
                        stopwatch.switch(stopwatch.subscriber(party.org))
                    stopwatch.spend(1)
                elif item.had_lists or subscription.proviso.may_repeat:
                    seen = seen or set()
                    if subscription in seen:
                        continue
                    seen.add(subscription)
                self._judge(subscription, item, chunk)
            if payer is not None:
                stopwatch.switch(None)
            if self._steps >= _STEPS_PER_CLOCK:
                self._steps = 0
                stopwatch.check_deadline()
            if stopwatch.is_up or self._answer.is_full():
                return item
        stopwatch.check_deadline()
        return items[-1] if stopwatch.is_up else None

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
        if not proviso.residual and recipient.by is None:
            self._answer.add(recipient, item, view, subscription.id)
            return
        self._steps += _RESIDUAL_STEPS
        # The index looked at the whole event. On paths that are in view, the cut one is the same.
        shown = self._answer.shown(item, view)
        self._stopwatch.event = item.number
        previous = self._stopwatch.switch(recipient.account)
        if matches(proviso.residual, shown, recipient.sight.parties, self._stopwatch):
            self._answer.add(recipient, item, view, subscription.id)
        self._stopwatch.switch(previous)

    def _judge_broad(self, item: Item, groups: list[Collection[Reader]], chunk: Chunk) -> None:
        for reader in groups[0] if len(groups) == 1 else set().union(*groups):
            recipient = self._recipient(reader, item)
            if recipient is not None and recipient.view_of(item, chunk) is not None:
                self._stopwatch.event = item.number
                self._stopwatch.switch(recipient.account)
                for subscription in reader.broad.values():
                    self._stopwatch.spend(1)
                    self._judge(subscription, item, chunk)
                self._stopwatch.switch(None)

    def _recipient(self, reader: Reader, item: Item) -> _Recipient | None:
        self._steps += 1
        recipient = self._recipients.get(reader.number)
        if recipient is None and self._wanted(reader):
            recipient = _Recipient(reader, self._grants, item.envelope, self._stopwatch)
            self._recipients[reader.number] = recipient
        return recipient
