"""Applies policies to the events of one batch. `pubsub_policy.access.view_of` is the definition.

Whatever is the same for a whole audience is worked out once, and only when some reader of that
audience needs it.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from pubsub_matcher.allowances import ValueMemo
from pubsub_matcher.batch import Batch
from pubsub_matcher.directory import common_audiences
from pubsub_matcher.grants import Grant, Granted, PolicySet
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stride import SEARCH_STEPS_MAX, is_crowded
from pubsub_matcher.tenants import ReaderState
from pubsub_policy.access import Envelope, in_force
from pubsub_policy.audience import Audience, audience_of_ref
from pubsub_policy.views import View, union
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filters import Filter, Source
from pubsub_schemas.identity import Owner
from pubsub_schemas.paths import Event
from pubsub_schemas.values import equality_key

# Once this many events have each searched a policy set, it is searched for the whole chunk at once.
_SINGLE_SEARCHES_MAX = 4
_GRANT_STEPS = 4
_NOTHING = Granted(None, ())
_NO_GRANTS: list[Grant] = []


class _LastValues:
    """An `evaluator.Memo`. A ref reads the same field of an event for each reader that it names."""

    def __init__(self, memo: ValueMemo) -> None:
        self._memo = memo
        self._source: Source | None = None
        self._event: Event | None = None
        self._values: list[Any] = []

    def values(self, source: Source, event: Event, sender: Owner) -> list[Any]:
        if event is not self._event or source is not self._source:
            self._values = self._memo.values(source, event, sender)
            self._source, self._event = source, event
        return self._values


class Access:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._memo = _LastValues(batch.memo)
        self._audiences: dict[PolicySet, AudienceAccess] = {}
        self._unions: dict[frozenset[View], View] = {}

    def of(self, org: str, audience: Audience) -> AudienceAccess | None:
        """None if the org has no policy for the audience."""
        policy_set = self._batch.grants.of(org).get(audience)
        if policy_set is None:
            return None
        found = self._audiences.get(policy_set)
        if found is None:
            found = AudienceAccess(org, audience, policy_set, self, self._batch)
            self._audiences[policy_set] = found
        return found

    def unite(self, views: list[View]) -> View | None:
        """The same views always give the same object, so that its projections are shared."""
        if len(views) < 2:
            return views[0] if views else None
        distinct = frozenset(views)
        united = self._unions.get(distinct)
        if united is None:
            united = self._unions[distinct] = union(list(distinct), self._batch.meter)
        return united

    def parties(self, reader: ReaderState, envelope: Envelope) -> Parties:
        partner = self._batch.partner(envelope.sender.org, reader.owner.org)
        return Parties(envelope.sender, reader.owner, partner, envelope.time_ns)

    def refs_hold(self, grant: Grant, item: Item, parties: Parties) -> bool:
        """Callers without a credential have no org, and never pass a policy that has a ref."""
        return bool(parties.subscriber.org) and self.holds(grant.with_refs, item, parties)

    def holds(self, constraints: Filter, item: Item, parties: Parties) -> bool:
        return matches(constraints, item.event, parties, self._batch.meter, self._memo)

    def named_by(self, grant: Grant, item: Item, listed: Collection[Audience]) -> list[Audience]:
        """Returns those of `listed` that the event names, in the field of the `naming_ref`."""
        batch, ref, sender, found = self._batch, grant.naming_ref, item.envelope.sender, []
        assert ref is not None
        list_name = ref.partner_list
        for value in self._memo.values(ref.source, item.event, sender):
            batch.meter.spend(2)
            if list_name is not None:
                orgs = batch.registers.orgs_listing(sender.org, list_name, equality_key(value))
                found += common_audiences(orgs, listed, batch.meter)
            elif isinstance(value, str) and (audience := audience_of_ref(ref.ref, value)) in listed:
                found.append(audience)
        return found


class AudienceAccess:
    """One org's policies for one audience."""

    def __init__(
        self, org: str, audience: Audience, policy_set: PolicySet, access: Access, batch: Batch
    ) -> None:
        self.audience = audience
        self.has_unconditional = bool(policy_set.unconditional)
        self.has_conditional = policy_set.conditional.size > 0
        self.tells_identities_apart = policy_set.by_identity > 0
        self._org = org
        self._policy_set = policy_set
        self._access = access
        self._batch = batch
        self._base_view: View | None = None
        self._base_period: tuple[float, float] = (0, 0)  # When `_base_view` holds, in ns.
        self._chunk: Chunk | None = None  # The one that the following are about.
        self._granted: dict[int, Granted] = {}  # By the item's number.
        self._found: dict[Item, list[Grant]] | None = None
        self._searches = 0

    def base_view(self, time_ns: int) -> View | None:
        """What the policies without a filter give of every event of that time."""
        if self.has_unconditional and not self._base_period[0] <= time_ns < self._base_period[1]:
            self._find_base_view(time_ns)
        return self._base_view

    def granted(self, item: Item, chunk: Chunk) -> Granted:
        self._enter(chunk)
        if self._found is None and self._searches >= _SINGLE_SEARCHES_MAX:
            self.search_chunk(chunk)
        found = None if self._found is None else self._found.get(item, _NO_GRANTS)
        if found is _NO_GRANTS:
            return _NOTHING
        if found is not None and len(found) == 1 and (outright := found[0].outright) is not None:
            return outright if in_force(found[0].policy, item.envelope.time_ns) else _NOTHING
        granted = self._granted.get(item.number)
        if granted is None:
            if found is None:
                self._searches += 1
                found = self._search([item]).get(item, _NO_GRANTS)
            granted = self._granted[item.number] = self._evaluate(found, item)
        return granted

    def search_chunk(self, chunk: Chunk) -> dict[Item, list[Grant]] | None:
        """Returns the policies whose index terms match each item. None if they are too many."""
        self._enter(chunk)
        if self._found is None and self._searches >= 0 and not is_crowded(chunk):
            items = [item for item in chunk.items if item.envelope.sender.org == self._org]
            self._found = self._batch.meter.within(SEARCH_STEPS_MAX, lambda: self._search(items))
            self._searches = -len(chunk.items)  # If that was abandoned, it is not tried again.
        return self._found

    def _enter(self, chunk: Chunk) -> None:
        if chunk is not self._chunk:
            self._chunk, self._granted, self._found, self._searches = chunk, {}, None, 0

    def _search(self, items: list[Item]) -> dict[Item, list[Grant]]:
        meter = self._batch.meter
        found: dict[Item, list[Grant]] = {}
        meter.spend(len(items))
        pairs = self._policy_set.conditional.search(items, meter)
        for item, grant in pairs:
            meter.spend(1)
            if self._batch.has(grant):
                earlier = found.setdefault(item, grant.alone)
                if earlier is grant.alone:
                    continue
                if len(earlier) == 1:
                    found[item] = [earlier[0], grant]
                else:
                    earlier.append(grant)
        assert self._chunk is not None
        self._chunk.found += len(pairs)
        return found

    def _evaluate(self, found: list[Grant], item: Item) -> Granted:
        views, with_refs, envelope = [], [], item.envelope
        parties = Parties(envelope.sender, envelope.sender)
        for grant in dict.fromkeys(found) if len(found) > 1 else found:
            self._batch.meter.spend(_GRANT_STEPS)
            if in_force(grant.policy, envelope.time_ns) and (
                not grant.without_refs or self._access.holds(grant.without_refs, item, parties)
            ):
                if grant.has_ref:
                    with_refs.append(grant)
                else:
                    views.append(grant.policy.view)
        return Granted(self._access.unite(views), with_refs)

    def _find_base_view(self, time_ns: int) -> None:
        views, since_ns, until_ns = [], -math.inf, math.inf
        for grant in self._policy_set.unconditional.listed():
            self._batch.meter.spend(_GRANT_STEPS)
            if self._batch.has(grant):
                policy = grant.policy
                if in_force(policy, time_ns):
                    views.append(policy.view)
                for edge_ns in (policy.since_ns, policy.until_ns):
                    if edge_ns is not None and edge_ns <= time_ns:
                        since_ns = max(since_ns, edge_ns)
                    elif edge_ns is not None:
                        until_ns = min(until_ns, edge_ns)
        self._base_view, self._base_period = self._access.unite(views), (since_ns, until_ns)
