"""What a reader may see of an event, worked out once for all readers that the policies treat alike.

An event that goes to thousands of readers reaches them through a few audiences, and so in a few
views. Only a policy with a `ref` has to be tested for each reader.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence

from pubsub_matcher.access import Access, AudienceAccess
from pubsub_matcher.batch import Batch
from pubsub_matcher.grants import Grant, Granted
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.tenants import ReaderState
from pubsub_policy.access import Envelope, may_test, sees_whole
from pubsub_policy.audience import Audience
from pubsub_policy.views import WHOLE, View
from pubsub_schemas.evaluator import Parties
from pubsub_schemas.paths import Key

_ENTER_STEPS = 16


class ReaderAccess:
    """The access of one reader, and of all that are like it, to the events of one envelope."""

    def __init__(
        self,
        reader: ReaderState,
        is_whole: bool,
        granting: list[Audience],
        envelope: Envelope,
        access: Access,
        batch: Batch,
    ) -> None:
        """`is_whole` if it needs no policy. `granting` are its audiences that have policies."""
        self.envelope = envelope
        self._reader = reader
        self._access = access
        self._meter = batch.meter
        self._meter.spend(_ENTER_STEPS + len(granting))
        views, conditional = [WHOLE] if is_whole else [], []
        for audience in granting:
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
        """What all of these readers may see of the event, unbound. It also sets `with_refs`."""
        if self._conditional and self._viewed != item.number:
            self._apply_conditional(item, chunk)
        return self._view

    def view_for(self, parties: Parties, item: Item) -> View | None:
        """The bound view of one of these readers, `with_refs` included. Call `view_of` first."""
        view = self._view
        if len(self.with_refs) > 1 or (self.with_refs and view):
            view = self._unite_for(parties, item)
        elif self.with_refs and self._access.refs_hold(self.with_refs[0], item, parties):
            view = self.with_refs[0].policy.view  # The usual case, which needs no loop.
        return view and view.bind(parties)

    def _unite_for(self, parties: Parties, item: Item) -> View | None:
        views = [self._view] if self._view else []
        for grant in self.with_refs:
            if self._access.refs_hold(grant, item, parties):
                views.append(grant.policy.view)
        return self._access.unite(views)

    def may_test(self, keys: frozenset[Key], view: View) -> bool:
        view = view.unbound()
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


class Accesses:
    """Sorts readers into those that have the same access to the events of the current envelope."""

    def __init__(self, access: Access, batch: Batch) -> None:
        self._access = access
        self._batch = batch
        self._envelope: Envelope | None = None
        self._known: dict[tuple[Hashable, ...], ReaderAccess] = {}
        self._policy_sets: Collection[Audience] = ()  # Those that apply to the envelope.

    def of(self, reader: ReaderState, envelope: Envelope) -> ReaderAccess:
        if envelope is not self._envelope:
            self._envelope, self._known = envelope, {}
            has_policies = envelope.to is None
            self._policy_sets = self._batch.grants.of(envelope.sender.org) if has_policies else {}
        audiences = self._batch.audiences_for(reader.audience_list, reader.owner.org, envelope)
        is_whole = sees_whole(reader.owner, audiences, envelope)
        granting = [] if is_whole else [each for each in audiences if each in self._policy_sets]
        # This is all that a `ReaderAccess` reads of its reader.
        key = is_whole, reader.owner.org == envelope.sender.org, reader.by, *granting
        found = self._known.get(key)
        if found is None:
            found = ReaderAccess(reader, is_whole, granting, envelope, self._access, self._batch)
            self._known[key] = found
        return found
