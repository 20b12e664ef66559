"""Verifies candidates: decides whether each subscription that was found really gets the event.

For each, it checks that the reader is granted the event, that the filter tests no hidden field, and
that the residual filter holds on the projected event.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from pubsub_matcher.answers import AnswerBuilder, ReaderHits
from pubsub_matcher.grants import Access, Grants
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import ReaderState, ResidualFilter, Subscription, Tenant
from pubsub_policy.access import Envelope, may_test
from pubsub_policy.views import View
from pubsub_schemas.evaluator import matches

_STEPS_PER_CLOCK = 64  # Reading the clock costs as much as several hits, so it is done rarely.
_RESIDUAL_STEPS = 16  # A residual too small to be timed may still cost as much as this many hits.


class _Recipient(ReaderHits):
    """A reader during one batch. It caches its last access decisions, which usually repeat."""

    def __init__(
        self, reader: ReaderState, grants: Grants, envelope: Envelope, stopwatch: Stopwatch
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
        self.access: Access = self._grants.access(self._reader, envelope, self._stopwatch)
        self._stopwatch.switch(previous)
        self._viewed = -1
        self._view = self.access.base_view
        self._tested_view: View | None = None
        self._verdicts: dict[object, bool] = {}

    def view_of(self, item: Item, chunk: Chunk) -> View | None:
        if item.envelope is not self._envelope:
            self._enter(item.envelope)
        if self.access.policy_sets and self._viewed != item.number:
            self._viewed = item.number
            previous = self._stopwatch.switch_to_publisher(item.envelope.sender.org)
            found = chunk.grants(self.access.policy_sets, item)
            self._view = self.access.view(item, found, self._stopwatch)
            self._stopwatch.switch(previous)
        return self._view

    def may_test(self, residual: ResidualFilter, view: View) -> bool:
        if view is not self._tested_view:
            self._tested_view, self._verdicts = view, {}
        verdict = self._verdicts.get(residual.keys)
        if verdict is None:
            keys = residual.keys if self.by is None else [self.by, *residual.keys]
            verdict = may_test(keys, view, self._reader, self._envelope)
            self._verdicts[residual.keys] = verdict
        return verdict


class Verifier:
    def __init__(
        self,
        grants: Grants,
        wanted: Callable[[ReaderState], bool],
        positions: list[int],
        answer: AnswerBuilder,
        stopwatch: Stopwatch,
        has_tenant_indexes: bool,
    ) -> None:
        self._has_tenant_indexes = has_tenant_indexes
        self._grants = grants
        self._wanted = wanted
        self._positions = positions  # The log position of each event of the batch.
        self._answer = answer
        self._stopwatch = stopwatch
        self._recipients: dict[int, _Recipient] = {}
        self._steps = 0  # Work done since the deadline was last checked.

    def verify(
        self, items: list[Item], chunk: Chunk, unindexed: dict[int, list[Collection[ReaderState]]]
    ) -> Item | None:
        """Adds the items' matches to the answer. Returns the item that it must end with, if any."""
        stopwatch = self._stopwatch
        for item in items:
            if unindexed and item.number in unindexed:
                self._verify_unindexed(item, unindexed[item.number], chunk)
            seen: set[Subscription] | None = None
            payer: Tenant | None = None
            # Candidates from the shared index come first, and are charged to nobody. That index
            # searches the whole event, so a charge would leak hidden fields to a subscriber through
            # its throttling. Candidates from a tenant index are charged to its org.
            for subscription in item.candidates or ():
                if (
                    self._has_tenant_indexes
                    and (tenant := subscription.reader.org_tenant).index is not None
                ):
                    if tenant is not payer:
                        payer, stopwatch.event = tenant, item.number
                        stopwatch.switch(stopwatch.subscriber(tenant.org))
                    stopwatch.spend(1)
                elif item.had_lists or subscription.residual.may_repeat:
                    seen = seen or set()
                    if subscription in seen:
                        continue
                    seen.add(subscription)
                self._verify(subscription, item, chunk)
            if payer is not None:
                stopwatch.switch(None)
            if self._steps >= _STEPS_PER_CLOCK:
                self._steps = 0
                stopwatch.check_deadline()
            if stopwatch.must_end or self._answer.is_full():
                return item
        stopwatch.check_deadline()
        return items[-1] if stopwatch.must_end else None

    def _verify(self, subscription: Subscription, item: Item, chunk: Chunk) -> None:
        reader, residual = subscription.reader, subscription.residual
        position = self._positions[item.number]
        if position <= reader.latest_start and position <= subscription.start:
            return
        # Access is checked before the residual runs, so that a subscriber can neither spend time on
        # an event that it may not see, nor learn of one from timing.
        recipient = self._recipient(reader, item)
        view = None if recipient is None else recipient.view_of(item, chunk)
        if recipient is None or view is None or not recipient.may_test(residual, view):
            return
        if not residual.constraints and recipient.by is None:
            self._answer.add(recipient, item, view, subscription.id)
            return
        self._steps += _RESIDUAL_STEPS
        # The index tested its terms on the whole event. That result holds for the projected event
        # too, because every path that the filter tests is in the view.
        shown = self._answer.shown(item, view)
        self._stopwatch.event = item.number
        previous = self._stopwatch.switch(recipient.account)
        if matches(residual.constraints, shown, recipient.access.parties, self._stopwatch):
            self._answer.add(recipient, item, view, subscription.id)
        self._stopwatch.switch(previous)

    def _verify_unindexed(
        self, item: Item, groups: list[Collection[ReaderState]], chunk: Chunk
    ) -> None:
        for reader in groups[0] if len(groups) == 1 else set().union(*groups):
            recipient = self._recipient(reader, item)
            if recipient is not None and recipient.view_of(item, chunk) is not None:
                self._stopwatch.event = item.number
                self._stopwatch.switch(recipient.account)
                for subscription in reader.unindexed.values():
                    self._stopwatch.spend(1)
                    self._verify(subscription, item, chunk)
                self._stopwatch.switch(None)

    def _recipient(self, reader: ReaderState, item: Item) -> _Recipient | None:
        self._steps += 1
        recipient = self._recipients.get(reader.number)
        if recipient is None and self._wanted(reader):
            recipient = _Recipient(reader, self._grants, item.envelope, self._stopwatch)
            self._recipients[reader.number] = recipient
        return recipient
