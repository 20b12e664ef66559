"""Searches a tenant index: the index that an org or identity gets if its filters are costly.

The shared index is searched first and grants are checked afterwards. Here the order is reversed:
the index is given only the events, and the fields, that some reader of the tenant may see. So the
search costs nothing on other events, and its steps can be charged to the tenant without revealing
anything about hidden data.

This serves readers whose views are plain. `projected_search` serves the others.
"""

from __future__ import annotations

from typing import TypeVar

from pubsub_matcher.access import Access, AudienceAccess
from pubsub_matcher.allowances import Account
from pubsub_matcher.batch import Batch, named_audiences
from pubsub_matcher.directory import Members, common_audiences
from pubsub_matcher.grants import Grant
from pubsub_matcher.index import Index, Probe
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stride import SEARCH_STEPS_MAX, Stride
from pubsub_matcher.tenants import ReaderState, Subscription
from pubsub_matcher.work import NO_LIMIT, WorkMeter
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, audience_of_org, is_of_partners
from pubsub_policy.views import WHOLE, View
from pubsub_schemas.paths import Event

P = TypeVar("P", bound=Probe)

_SEARCH_STEPS = 16


class _ProjectedEvent(Probe):
    """An event of the batch, reduced to what the tenant may see of it."""

    def __init__(self, event: Event, envelope: Envelope, item: Item) -> None:
        super().__init__(event, envelope)
        self.item = item


class _UnitedView:
    """What an index's readers see unaltered, computed by audience, not reader by reader.

    Only readers that the batch is matched for count. All of them are of one org.
    """

    def __init__(self, org: str, members: Members, access: Access, batch: Batch) -> None:
        self._org = org
        self._members = members
        self._access = access
        self._batch = batch
        self._representatives: dict[Audience, ReaderState | None] = {}
        self.base_view: View | None = None  # What is visible of every event in the envelope.
        self.conditional: list[AudienceAccess] = []  # Their policies may show more.

    def enter(self, envelope: Envelope) -> None:
        """Prepares for the events of another envelope."""
        views, org, batch = [], envelope.sender.org, self._batch
        self.base_view, self.conditional = None, []
        if batch.is_suspended(org, self._org):
            return
        as_partner = batch.audiences_for([], self._org, envelope)
        named = (a for a in named_audiences(envelope) if a in as_partner or a in self._members)
        if any(map(self._representative, named)):
            self.base_view = WHOLE
            return
        policy_sets = batch.grants.of(org) if envelope.to is None else {}
        for audience in [*common_audiences(policy_sets, self._members, batch.meter), *as_partner]:
            access = self._access.of(org, audience) if audience in policy_sets else None
            if access and self._representative(audience):
                if view := access.base_view(envelope.time_ns):
                    views.append(view.plain_part(self._batch.meter))
                if access.has_conditional:
                    self.conditional.append(access)
        self.base_view = self._access.unite(views)
        if self.base_view is WHOLE:
            self.conditional = []

    def view(self, item: Item, chunk: Chunk) -> View | None:
        views = [self.base_view] if self.base_view else []
        for access in self.conditional:
            self._batch.meter.spend(2)
            granted = access.granted(item, chunk)
            if granted.view:
                views.append(granted.view.plain_part(self._batch.meter))
            for grant in granted.with_refs:
                if self._grants_any(grant, item):
                    views.append(grant.policy.view.plain_part(self._batch.meter))
        return self._access.unite(views)

    def _grants_any(self, grant: Grant, item: Item) -> bool:
        audience, access = self._listed_as(grant.policy.audience), self._access

        def holds_for(reader: ReaderState) -> bool:
            return access.refs_hold(grant, item, access.parties(reader, item.envelope))

        if not grant.depends_on_identity:
            reader = self._representative(audience)
            return reader is not None and holds_for(reader)
        named = access.named_by(grant, item, self._members) if grant.naming_ref else [audience]
        readers = (r for each in named for r in self._batch.wanted(self._members.get(each)))
        return any(audience in reader.audiences and holds_for(reader) for reader in readers)

    def _listed_as(self, audience: Audience) -> Audience:
        """An audience of partners is asked about only if the org is in it, so it has them all."""
        return audience_of_org(self._org) if is_of_partners(audience) else audience

    def _representative(self, audience: Audience) -> ReaderState | None:
        """Returns one reader of the audience, if any counts.

        It stands for all of them, except under a policy that depends on the subscriber's identity.
        """
        self._batch.meter.spend(1)
        if audience not in self._representatives:
            readers = self._batch.wanted(self._members.get(self._listed_as(audience)))
            self._representatives[audience] = next(readers, None)
        return self._representatives[audience]


class TenantIndexSearch:
    """The search of one tenant index during one batch."""

    def __init__(
        self, index: Index[Subscription], account: Account, united_view: _UnitedView, batch: Batch
    ) -> None:
        self._index = index
        self._account = account
        self._united_view = united_view
        self._meter = batch.meter
        self._stride = Stride(index.size)
        self._done = 0  # Events numbered below this already have their candidates.
        self._envelope: Envelope | None = None  # The one that the united view is prepared for.
        # The same, without the sender's name if the tenant may not see that.
        self._shown_envelope: Envelope

    def advance(self, chunk: Chunk, start: int) -> int:
        """Adds the candidates of event `start`, and maybe of later events.

        Returns the number of the first event that has not been searched.
        """
        self._meter.spend(1)
        while self._done <= start:
            if self._account.is_dropped:
                return chunk.stop
            stop = self._stride.stop(chunk, start)
            probes = self._project(chunk.between(start, stop), chunk)
            if not probes or self._search(probes, chunk):
                self._done = stop
            else:
                self._stride.shrink(stop - start)
        return self._done

    def _project(self, items: list[Item], chunk: Chunk) -> list[_ProjectedEvent]:
        """Projects those of the items that the tenant may see."""
        probes, united = [], self._united_view
        self._meter.spend(_SEARCH_STEPS + len(items))
        for item in items:
            if item.envelope is not self._envelope:
                self._enter(item.envelope)
            view = united.view(item, chunk) if united.conditional else united.base_view
            if view is not None:
                shown = item.shown(view, self._meter)
                probes.append(_ProjectedEvent(shown, self._shown_envelope, item))
                self._account.credit(item.number)
        return probes

    def _enter(self, envelope: Envelope) -> None:
        self._envelope = envelope
        self._shown_envelope = envelope_shown_to(self._account.org, envelope)
        self._meter.spend(_SEARCH_STEPS)
        self._united_view.enter(envelope)

    def _search(self, probes: list[_ProjectedEvent], chunk: Chunk) -> bool:
        """Returns False if the search was abandoned."""
        meter, steps_max = self._meter, SEARCH_STEPS_MAX if len(probes) > 1 else NO_LIMIT
        pairs = charged_search(self._index, probes, self._account, steps_max, meter)
        if pairs is None:
            return False
        for probe, subscription in pairs:
            probe.item.add(subscription, meter)
            if probe.may_repeat:
                probe.item.may_repeat = True
        chunk.found += len(pairs)
        return True


def envelope_shown_to(org: str, envelope: Envelope) -> Envelope:
    """Without the sender's name, if that org may not see it."""
    if envelope.sender.org == org:
        return envelope
    return envelope._replace(sender=envelope.sender._replace(name=""))


def charged_search(
    index: Index[Subscription], probes: list[P], account: Account, steps_max: int, meter: WorkMeter
) -> list[tuple[P, Subscription]] | None:
    """Searches a tenant index at its org's expense. Returns None if it took too many steps."""
    steps_max, before = min(account.steps_max(), steps_max), meter.steps()
    pairs = meter.within(steps_max, lambda: index.search(probes, meter))
    # How far past its limit a search got depends on the work before it, so that is not charged.
    account.charge(min(meter.steps() - before, steps_max + 1))
    return pairs


def tenant_index_searches(access: Access, batch: Batch) -> list[TenantIndexSearch]:
    """Returns a search for each tenant index that has a wanted reader within the batch's reach."""
    directory = batch.directory
    searches: dict[Index[Subscription], TenantIndexSearch] = {}
    for audience in batch.reached(directory.tenant_indexes):
        indexes = directory.tenant_indexes.get(audience)
        for index in indexes.listed() if indexes else ():
            batch.meter.spend(_SEARCH_STEPS)
            members = directory.by_tenant_index.get(index, {})
            if index not in searches and (
                reader := next(batch.wanted(members.get(audience)), None)
            ):
                account = batch.account(reader.owner.org)
                united_view = _UnitedView(account.org, members, access, batch)
                searches[index] = TenantIndexSearch(index, account, united_view, batch)
    return list(searches.values())
