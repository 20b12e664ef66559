"""What a reader may see of an event, worked out once for all readers that the policies treat alike.

An event that goes to thousands of readers reaches them through a few audiences, and so in a few
views. Only a policy with a `ref` has to be tested for each reader.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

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


class _Standing(NamedTuple):
    """All that decides a reader's access to the events of one envelope, apart from refs."""

    sees_whole: bool
    is_colleague: bool
    by: Key | None
    audiences: tuple[Audience, ...]  # Those of its audiences for which a policy may apply.


class ReaderAccess:
    """The access of one reader, and of all that are like it, to the events of one envelope."""

    def __init__(
        self,
        reader: ReaderState,
        standing: _Standing,
        envelope: Envelope,
        access: Access,
        batch: Batch,
    ) -> None:
        self.envelope = envelope
        self._reader = reader
        self._access = access
        self._meter = batch.meter
        self._meter.spend(_ENTER_STEPS + len(standing.audiences))
        views, conditional = [WHOLE] if standing.sees_whole else [], []
        for audience in standing.audiences:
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

    def view_for(self, reader: ReaderState, item: Item) -> View | None:
        """The bound view of one of these readers, `with_refs` included. Call `view_of` first."""
        parties, view = self._access.parties(reader, self.envelope), self._view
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
        self._known: dict[_Standing, ReaderAccess] = {}

    def of(self, reader: ReaderState, envelope: Envelope, by_policy: bool = False) -> ReaderAccess:
        """`by_policy` leaves aside that the reader may be the sender, who needs no policy."""
        if envelope is not self._envelope:
            self._envelope, self._known = envelope, {}
        standing = self._standing(reader, envelope, by_policy)
        found = self._known.get(standing)
        if found is None:
            found = ReaderAccess(reader, standing, envelope, self._access, self._batch)
            self._known[standing] = found
        return found

    def view_by_policy(self, reader: ReaderState, item: Item, chunk: Chunk) -> View | None:
        access = self.of(reader, item.envelope, by_policy=True)
        access.view_of(item, chunk)
        return access.view_for(reader, item)

    def _standing(self, reader: ReaderState, envelope: Envelope, by_policy: bool) -> _Standing:
        batch, org = self._batch, envelope.sender.org
        audiences = batch.audiences_for(reader.audiences, reader.owner.org, envelope)
        is_colleague = reader.owner.org == org
        if not by_policy and sees_whole(reader.owner, audiences, envelope):
            return _Standing(True, is_colleague, reader.by, ())
        policy_sets = batch.grants.of(org) if envelope.to is None else {}
        granting = tuple([each for each in audiences if each in policy_sets])
        return _Standing(False, is_colleague, reader.by, granting)
