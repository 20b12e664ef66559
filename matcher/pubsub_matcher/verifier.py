"""Verifies candidates: decides whether each subscription that was found really gets the event.

For each reader of its identity, it checks that the reader is granted the event, that the filter
tests no hidden field, and that the residual filter holds on the projected event.
"""

from __future__ import annotations

from collections.abc import Iterable

from pubsub_matcher.access import Access, AudienceAccess
from pubsub_matcher.allowances import READER_STEPS
from pubsub_matcher.answers import AnswerBuilder, ReaderHits
from pubsub_matcher.batch import Batch
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.tenants import IdentityTenant, ReaderState, ResidualFilter, Subscription
from pubsub_matcher.work import NO_LIMIT, OverLimit
from pubsub_policy.access import Envelope, may_test, sees_whole
from pubsub_policy.views import WHOLE, View
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filters import Source

_CANDIDATE_STEPS = 2
_RECIPIENT_STEPS = 16


class _Recipient(ReaderHits):
    """A reader during one batch. It caches its last access decisions, which usually repeat."""

    def __init__(self, reader: ReaderState, access: Access, batch: Batch) -> None:
        super().__init__(reader.number, batch.account(reader.owner.org))
        self.by = None if reader.by is None else Source(reader.by)
        # The next wanted reader of the same identity. Most have none, and on PyPy a loop over a
        # list of one would cost more than the rest of a hit.
        self.sibling: _Recipient | None = None
        self._reader = reader
        self._access = access
        self._meter = batch.meter
        self._envelope: Envelope | None = None
        self._credited = self._viewed = -1  # Numbers of events.
        self._view: View | None = None
        self._base_view: View | None = None  # What is visible of every event in the envelope.
        self._conditional: list[AudienceAccess] = []  # Their policies may show more.
        self._tested_view: View | None = None
        self._verdicts: dict[object, bool] = {}

    def view_of(self, item: Item, chunk: Chunk) -> View | None:
        if item.envelope is not self._envelope:
            self._enter(item.envelope)
        if self._conditional and self._viewed != item.number:
            self._view, self._viewed = self._conditional_view(item, chunk), item.number
        return self._view

    def may_test(self, residual: ResidualFilter, view: View, item: Item) -> bool:
        if view is not self._tested_view:
            self._tested_view, self._verdicts = view, {}
        verdict = self._verdicts.get(residual.keys)
        if verdict is None:
            self._meter.spend(2 * len(residual.keys))
            keys = residual.keys if self.by is None else [self.by.key, *residual.keys]
            verdict = may_test(keys, view, self._reader, item.envelope)
            self._verdicts[residual.keys] = verdict
        return verdict

    def credit(self, item: Item) -> None:
        """Allows for an event that the reader may see, before its org is charged for it."""
        if self._credited != item.number:
            self._credited = item.number
            self.account.credit(item.number)
            self.account.steps_left += READER_STEPS

    def _enter(self, envelope: Envelope) -> None:
        reader = self._reader
        self._meter.spend(_RECIPIENT_STEPS + len(reader.audiences))
        self._envelope, self._tested_view = envelope, None
        self.parties = Parties(envelope.sender, reader.owner)
        views, conditional = [], []
        if sees_whole(reader, envelope):
            views.append(WHOLE)
        elif envelope.to is None:
            for audience in reader.audiences:
                if access := self._access.of(envelope.sender.org, audience):
                    if view := access.base_view(envelope.time_ns):
                        views.append(view)
                    if access.has_conditional:
                        conditional.append(access)
        self._view = self._base_view = self._access.unite(views)
        self._conditional = [] if self._base_view is WHOLE else conditional

    def _conditional_view(self, item: Item, chunk: Chunk) -> View | None:
        views = [self._base_view] if self._base_view else []
        for access in self._conditional:
            self._meter.spend(2)
            granted = access.granted(item, chunk)
            if granted.view:
                views.append(granted.view)
            for grant in granted.with_refs:
                if self._access.refs_hold(grant, item, self._reader):
                    views.append(grant.policy.view)
        return self._access.unite(views)


class Verifier:
    def __init__(self, access: Access, answer: AnswerBuilder, batch: Batch) -> None:
        self._access = access
        self._answer = answer
        self._batch = batch
        self._meter = batch.meter
        self._snapshot = batch.snapshot
        self._recipients: dict[ReaderState, _Recipient] = {}
        self._first_recipients: dict[IdentityTenant, _Recipient | None] = {}

    def verify_candidates(self, item: Item, chunk: Chunk) -> None:
        seen: set[Subscription] | None = None
        for subscription in item.candidates or ():
            self._meter.spend(_CANDIDATE_STEPS)
            if item.may_repeat or subscription.residual.may_repeat:
                seen = seen or set()
                if subscription in seen:
                    continue
                seen.add(subscription)
            recipient = self._first_recipient(subscription.placement.tenant)
            if recipient is not None and self._applies(subscription, item):
                self._verify(subscription, recipient, item, chunk)
                if recipient.sibling is not None:
                    self._verify_siblings(subscription, recipient.sibling, item, chunk)

    def verify_unindexed(self, readers: Iterable[ReaderState], item: Item, chunk: Chunk) -> None:
        for reader in readers:
            self._meter.spend(_CANDIDATE_STEPS)
            recipient = self._recipient(reader)
            if recipient.account.is_dropped or recipient.view_of(item, chunk) is None:
                continue
            for placement in reader.tenant.placements:
                if placement.index is None:
                    self._verify_all(placement.listed(), recipient, item, chunk)

    def _verify_all(
        self, subscriptions: list[Subscription], recipient: _Recipient, item: Item, chunk: Chunk
    ) -> None:
        for subscription in subscriptions:
            self._meter.spend(_CANDIDATE_STEPS)
            if self._applies(subscription, item):
                self._verify(subscription, recipient, item, chunk)
            if recipient.account.is_dropped or recipient.is_left_out:
                return

    def _verify_siblings(
        self, subscription: Subscription, recipient: _Recipient | None, item: Item, chunk: Chunk
    ) -> None:
        while recipient is not None and not recipient.account.is_dropped:
            self._meter.spend(_CANDIDATE_STEPS)
            self._verify(subscription, recipient, item, chunk)
            recipient = recipient.sibling

    def _applies(self, subscription: Subscription, item: Item) -> bool:
        """Whether the batch sees the subscription, and the event comes after its start."""
        placement = subscription.placement
        if placement.settled > self._snapshot.epoch and not self._snapshot.sees(subscription):
            return False
        position = self._batch.positions[item.number]
        return position > placement.latest_start or position > subscription.start

    def _verify(
        self, subscription: Subscription, recipient: _Recipient, item: Item, chunk: Chunk
    ) -> None:
        # Access is checked before anything is charged, so that a subscriber can neither spend time
        # on an event that it may not see, nor learn of one from being slowed.
        view = None if recipient.account.is_dropped else recipient.view_of(item, chunk)
        if view is None:
            return
        residual = subscription.residual
        # The shared index searches the whole event, so hidden fields may have led it to a
        # candidate. Until that is ruled out, only candidates from elsewhere can be charged.
        if not subscription.placement.is_shared:
            recipient.credit(item)
            recipient.account.charge(2 * _CANDIDATE_STEPS)
        if not recipient.may_test(residual, view, item) or not self._answer.admits(recipient, item):
            return
        if residual.constraints or (recipient.by and recipient.last_event != item.number):
            self._evaluate(subscription, recipient, item, view)
        else:
            self._answer.add(recipient, item, view, subscription.id, None)

    def _evaluate(
        self, subscription: Subscription, recipient: _Recipient, item: Item, view: View
    ) -> None:
        """Tests the residual and computes the shard key, at the expense of the reader's org."""
        meter, memo, account = self._meter, self._batch.memo, recipient.account
        # The index tested its terms on the whole event. That result holds for the projected event
        # too, because every path that the filter tests is in the view.
        shown, key = item.shown(view, meter), None
        recipient.credit(item)
        before = meter.steps()
        meter.limit, memo.payer = before + account.steps_max(), account
        try:
            is_hit = matches(
                subscription.residual.constraints, shown, recipient.parties, meter, memo
            )
            if is_hit and recipient.by and recipient.last_event != item.number:
                key = memo.shard_key(recipient.by, shown, item.envelope.sender)
        except OverLimit:
            is_hit = False  # The charge below drops the org.
        meter.limit, memo.payer = NO_LIMIT, None
        account.charge(meter.steps() - before)
        if is_hit:
            self._answer.add(recipient, item, view, subscription.id, key)

    def _first_recipient(self, tenant: IdentityTenant) -> _Recipient | None:
        first = self._first_recipients.get(tenant)
        if first is None and tenant not in self._first_recipients:
            first = self._first_recipients[tenant] = self._link_recipients(tenant)
        return first

    def _link_recipients(self, tenant: IdentityTenant) -> _Recipient | None:
        first = None
        for reader in tenant.readers.listed():
            self._meter.spend(1)
            if self._batch.wants(reader):
                recipient = self._recipient(reader)
                recipient.sibling, first = first, recipient
        return first

    def _recipient(self, reader: ReaderState) -> _Recipient:
        recipient = self._recipients.get(reader)
        if recipient is None:
            self._meter.spend(_RECIPIENT_STEPS)
            recipient = self._recipients[reader] = _Recipient(reader, self._access, self._batch)
        return recipient
