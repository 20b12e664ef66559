"""Verifies candidates: decides whether each subscription that was found really gets the event.

For each reader of its identity, it checks that the reader is granted the event, that the filter
tests no hidden field, and that the residual filter holds on the projected event.

An index has tested the rest of the filter, on some form of the event. That counts for a reader only
if it is the form that the reader sees: the event as published for a plain view, and otherwise the
projection for that very view.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

from pubsub_matcher.access import Access
from pubsub_matcher.allowances import READER_STEPS, Account
from pubsub_matcher.answers import AnswerBuilder, ReaderHits
from pubsub_matcher.batch import Batch
from pubsub_matcher.equivalent_readers import Copies
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.projected_search import Projected
from pubsub_matcher.reader_access import Accesses, ReaderAccess
from pubsub_matcher.tenants import IdentityTenant, ReaderState, Subscription
from pubsub_matcher.work import NO_LIMIT, OverLimit
from pubsub_policy.views import View
from pubsub_schemas.evaluator import Parties, matches, values
from pubsub_schemas.filters import Source
from pubsub_schemas.latest_keys import latest_keys
from pubsub_schemas.link import encode_keys

_CANDIDATE_STEPS = 2
_CHARGE_STEPS = 2 * _CANDIDATE_STEPS  # What an org pays for a candidate.
_RECIPIENT_STEPS = 8


class _Recipient(ReaderHits):
    """A reader during one batch."""

    # These are class defaults because few recipients set them, and a batch may make thousands.
    # The next wanted reader of the same identity. Most have none, and on PyPy a loop over a list of
    # one would cost more than the rest of a hit.
    sibling: _Recipient | None = None
    viewed = -1  # The number of the last event for which it needed a view of its own.
    view: View | None = None  # Of that event.

    def __init__(self, reader: ReaderState, account: Account) -> None:
        super().__init__(reader, account)
        self.access: ReaderAccess | None = None  # To the envelope of the last event that it met.
        self._credited = -1  # The number of an event.

    def credit(self, item: Item) -> None:
        """Allows for an event that the reader may see, before its org is charged for it."""
        if self._credited != item.number:
            self._credited = item.number
            self.account.credit(item.number)
            self.account.steps_left += READER_STEPS
            if self.copies is not None:  # The org is left with as much as if each were verified.
                self.account.steps_left += len(self.copies.readers) * (READER_STEPS - _CHARGE_STEPS)


class Verifier:
    def __init__(
        self,
        access: Access,
        answer: AnswerBuilder,
        copies: Mapping[ReaderState, Copies],
        batch: Batch,
    ) -> None:
        self._access = access
        self._accesses = Accesses(access, batch)
        self._answer = answer
        self._copies = copies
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
                self._verify_if_plain(subscription, recipient, item, chunk)
                if recipient.sibling is not None:
                    self._verify_siblings(subscription, recipient.sibling, item, chunk)

    def verify_projected(self, found: Projected, item: Item, chunk: Chunk) -> None:
        verified = set(item.candidates or ())  # For readers with a plain view.
        for view_key, subscriptions in found.items():
            for subscription in subscriptions:
                self._meter.spend(_CANDIDATE_STEPS)
                if self._applies(subscription, item):
                    self._verify_for(view_key, subscription, subscription in verified, item, chunk)

    def verify_unindexed(self, readers: Iterable[ReaderState], item: Item, chunk: Chunk) -> None:
        for reader in readers:
            self._meter.spend(_CANDIDATE_STEPS)
            recipient = self._recipient(reader)
            placement = reader.tenant.unindexed
            if placement is None or (view := self._view_of(recipient, item, chunk)) is None:
                continue
            for subscription in placement.listed():
                self._meter.spend(_CANDIDATE_STEPS)
                if self._applies(subscription, item):
                    self._verify(subscription, recipient, item, view)
                if recipient.account.is_dropped or recipient.is_left_out:
                    break

    def view_of(self, reader: ReaderState, item: Item, chunk: Chunk) -> View | None:
        """The reader's view of the event that is being verified, even if its org is dropped."""
        return self._view_by_rules(self._recipient(reader), item, chunk)

    def _verify_siblings(
        self, subscription: Subscription, recipient: _Recipient | None, item: Item, chunk: Chunk
    ) -> None:
        while recipient is not None and not recipient.account.is_dropped:
            self._meter.spend(_CANDIDATE_STEPS)
            self._verify_if_plain(subscription, recipient, item, chunk)
            recipient = recipient.sibling

    def _verify_if_plain(
        self, subscription: Subscription, recipient: _Recipient, item: Item, chunk: Chunk
    ) -> None:
        # Access is checked before anything is charged, so that a subscriber can neither spend time
        # on an event that it may not see, nor learn of one from being slowed.
        view = self._view_of(recipient, item, chunk)
        if view is not None and not view.transforms:
            self._verify(subscription, recipient, item, view)

    def _verify_for(
        self,
        view_key: Hashable,
        subscription: Subscription,
        was_candidate: bool,
        item: Item,
        chunk: Chunk,
    ) -> None:
        """Verifies a subscription for those readers of its identity that have that view."""
        recipient = self._first_recipient(subscription.placement.tenant)
        while recipient is not None:
            self._meter.spend(_CANDIDATE_STEPS)
            view = self._view_of(recipient, item, chunk)
            if view and view.key == view_key and (view.transforms or not was_candidate):
                self._verify(subscription, recipient, item, view)
            recipient = recipient.sibling

    def _applies(self, subscription: Subscription, item: Item) -> bool:
        """Whether the batch sees the subscription, and the event comes after its start."""
        placement = subscription.placement
        if placement.settled > self._snapshot.epoch and not self._snapshot.sees(subscription):
            return False
        position = self._batch.positions[item.number]
        return position > placement.latest_start or position > subscription.start

    def _verify(
        self, subscription: Subscription, recipient: _Recipient, item: Item, view: View
    ) -> None:
        residual = subscription.residual
        # The shared index searches the whole event, so hidden fields may have led it to a
        # candidate. Until that is ruled out, only candidates from elsewhere can be charged.
        if not subscription.placement.is_shared:
            recipient.credit(item)
            recipient.account.charge(_CHARGE_STEPS)
        access = recipient.access
        assert access is not None
        if not access.may_test(residual.keys, view) or not self._answer.admits(recipient, item):
            return
        needs_key = recipient.reader.by is not None and recipient.last_event != item.number
        if residual.constraints or needs_key:
            self._evaluate(subscription, recipient, item, view)
        else:
            self._answer.add(recipient, item, view, subscription.id, None)

    def _view_of(self, recipient: _Recipient, item: Item, chunk: Chunk) -> View | None:
        """Returns None if the reader may not see the event, or if its org has been dropped."""
        return None if recipient.account.is_dropped else self._view_by_rules(recipient, item, chunk)

    def _view_by_rules(self, recipient: _Recipient, item: Item, chunk: Chunk) -> View | None:
        access = recipient.access
        if access is None or access.envelope is not item.envelope:
            access = recipient.access = self._accesses.of(recipient.reader, item.envelope)
        view = access.view_of(item, chunk)
        if not access.with_refs and (view is None or not view.transforms):
            return view
        if recipient.viewed != item.number:
            parties = self._access.parties(recipient.reader, item.envelope)
            recipient.view, recipient.viewed = access.view_for(parties, item), item.number
        return recipient.view

    def _evaluate(
        self, subscription: Subscription, recipient: _Recipient, item: Item, view: View
    ) -> None:
        """Tests the residual and computes the keys at `by`, at the expense of the reader's org."""
        meter, memo, account = self._meter, self._batch.memo, recipient.account
        # If the index tested its terms on the whole event, the view is plain. That result then
        # holds for the projected event too, because every path that the filter tests is in view.
        shown, key, latest = item.shown(view, meter), None, None
        by, parties = recipient.reader.by, Parties(item.envelope.sender, recipient.reader.owner)
        recipient.credit(item)
        before = meter.steps()
        meter.limit, memo.payer = before + account.steps_max(), account
        try:
            is_hit = matches(subscription.residual.constraints, shown, parties, meter, memo)
            if is_hit and by is not None and recipient.last_event != item.number:
                key = memo.shard_key(Source(by), shown, item.envelope.sender)
                if recipient.reader.is_throttled:
                    found = values(Source(by), shown, item.envelope.sender, meter)
                    latest = encode_keys(latest_keys(found, meter))
        except OverLimit:
            is_hit = False  # The charge below drops the org.
        meter.limit, memo.payer = NO_LIMIT, None
        account.charge(meter.steps() - before)
        if is_hit:
            self._answer.add(recipient, item, view, subscription.id, key)
            if latest is not None:
                self._answer.add_latest_keys(recipient, latest)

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
            account = self._batch.account(reader.owner.org)
            recipient = self._recipients[reader] = _Recipient(reader, account)
            if copies := self._copies.get(reader):
                recipient.copies = copies
        return recipient
