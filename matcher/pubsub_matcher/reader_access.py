"""What a reader may see of an event, worked out once for all readers that the policies treat alike.

An event that goes to thousands of readers reaches them through a few audiences, and so in a few
views. Only a policy with a `ref` has to be tested for each reader.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from pubsub_matcher.access import Access, AudienceAccess
from pubsub_matcher.batch import Batch
from pubsub_matcher.grants import Grant, Granted
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.tenants import ReaderState
from pubsub_policy.access import Envelope, may_test, sees_whole
from pubsub_policy.views import WHOLE, View
from pubsub_schemas.paths import Key

_ENTER_STEPS = 16


class ReaderAccess:
    """The access of one reader, and of all that are like it, to the events of one envelope."""

    def __init__(
        self, reader: ReaderState, envelope: Envelope, access: Access, batch: Batch
    ) -> None:
        self.envelope = envelope
        self._reader = reader
        self._access = access
        self._meter = batch.meter
        self._meter.spend(_ENTER_STEPS + len(reader.audiences))
        views, conditional = [], []
        if sees_whole(reader, envelope):
            views.append(WHOLE)
        elif envelope.to is None:
            for audience in reader.audiences:
                if found := access.of(envelope.sender.org, audience):
                    if view := found.base_view(envelope.time_ns):
                        views.append(view)
                    if found.has_conditional:
                        conditional.append(found)
        self._base_view = access.unite(views)  # What is visible of every event in the envelope.
        # Their policies may show more.
        self._conditional: list[AudienceAccess] = [] if self._base_view is WHOLE else conditional
        self._viewed = -1  # The number of the event that the next two are about.
        self._view = self._base_view
        self.with_refs: Sequence[Grant] = ()  # Each adds its view for those for whom its refs hold.
        self._verdicts: dict[View, dict[frozenset[Key], bool]] = {}
        self._tested_view: View | None = None
        self._tested: dict[frozenset[Key], bool] = {}  # The verdicts for that view.

    def view_of(self, item: Item, chunk: Chunk) -> View | None:
        """What all of these readers may see of the event. It also sets `with_refs`."""
        if self._conditional and self._viewed != item.number:
            self._apply_conditional(item, chunk)
        return self._view

    def view_for(self, reader: ReaderState, item: Item) -> View | None:
        """Adds what `with_refs` gives to one of these readers. It must follow `view_of`."""
        views = [self._view] if self._view else []
        for grant in self.with_refs:
            if self._access.refs_hold(grant, item, reader):
                views.append(grant.policy.view)
        return self._access.unite(views)

    def may_test(self, keys: frozenset[Key], view: View) -> bool:
        if view is not self._tested_view:
            self._tested_view, self._tested = view, self._verdicts.setdefault(view, {})
        verdict = self._tested.get(keys)
        if verdict is None:
            self._meter.spend(2 * len(keys))
            reader = self._reader
            tested = keys if reader.by is None else [reader.by, *keys]
            verdict = self._tested[keys] = may_test(tested, view, reader, self.envelope)
        return verdict

    def _apply_conditional(self, item: Item, chunk: Chunk) -> None:
        self._meter.spend(2 * len(self._conditional))
        if self._base_view is None and len(self._conditional) == 1:
            granted = self._conditional[0].granted(item, chunk)
        else:
            granted = self._unite(item, chunk)
        self._view, self.with_refs, self._viewed = granted.view, granted.with_refs, item.number

    def _unite(self, item: Item, chunk: Chunk) -> Granted:
        views = [self._base_view] if self._base_view else []
        with_refs: list[Grant] = []
        for access in self._conditional:
            granted = access.granted(item, chunk)
            if granted.view:
                views.append(granted.view)
            with_refs += granted.with_refs
        return Granted(self._access.unite(views), with_refs)


class EnvelopeAccess:
    """Sorts readers into those that have the same access to the events of one envelope."""

    def __init__(self, envelope: Envelope, access: Access, batch: Batch) -> None:
        self.envelope = envelope
        self._access = access
        self._batch = batch
        self._policy_sets = batch.grants.of(envelope.sender.org)
        self._known: dict[tuple[Hashable, ...], ReaderAccess] = {}

    def of(self, reader: ReaderState) -> ReaderAccess:
        envelope = self.envelope
        self._batch.meter.spend(len(reader.audiences))
        # This is all that a `ReaderAccess` reads of its reader.
        key = (
            sees_whole(reader, envelope),
            reader.owner.org == envelope.sender.org,
            reader.by,
            *[audience for audience in reader.audiences if audience in self._policy_sets],
        )
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = ReaderAccess(reader, envelope, self._access, self._batch)
        return found
