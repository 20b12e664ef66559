"""Loads and unloads readers and subscriptions, and chooses the index that each is kept in."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

from pubsub_matcher.directory import Directory
from pubsub_matcher.index import Catalog, Footprint, Index, plan, scan_steps
from pubsub_matcher.tenants import (
    IdentityTenant,
    OrgTenant,
    Placement,
    ReaderState,
    ResidualFilter,
    Subscription,
    Tenant,
)
from pubsub_matcher.versions import NEVER, Bag, Versions
from pubsub_schemas.filters import Filter, OneOf, Source, tested_keys
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.meter import Meter, metered
from pubsub_schemas.paths import Key, Meta

# The most that one tenant's filters may add to each search of an index that it shares, in
# `Footprint.steps`. A search by itself costs about this much, so beyond it a tenant index is
# cheaper.
_SHARED_STEPS_MAX = 64

_PUBLISHER = Source(Meta.PUBLISHER)
_PUBLISHERS_MAX = 256  # A longer list would take much memory in the cache below.

# Most subscriptions test the same few paths and leave no constraints, so they share one object.
_shared_residual = lru_cache(maxsize=1024)(ResidualFilter)


class Subscriptions:
    """Keeps each subscription in the shared `index`, in a tenant index, or unindexed.

    Work in the shared index is charged to no subscriber, since a charge would tell an org about
    events that it may not see. So if an org's filters could slow that search, they are all moved to
    a tenant index, where it does pay, until that index is empty. The move depends on its filters
    alone, never on events, for the same reason. Identities in one org may also see different
    things, so one whose filters could slow its org's index gets an index of its own.

    A filter such as `[]` or a lone `contains` would be a candidate for every event. Such filters
    are unindexed: their readers are kept by audience, and cost nothing unless a publisher grants
    them something.

    Calls for different orgs may be interleaved with each other, but not those for one org.
    """

    def __init__(self, catalog: Catalog, versions: Versions, meter: Meter) -> None:
        self._catalog = catalog
        self._versions = versions
        self._meter = meter
        self.orgs: dict[str, OrgTenant] = {}
        self.readers: dict[int, ReaderState] = {}  # By number, the dead among them.
        self.directory = Directory(meter)
        self.index: Index[Subscription] = Index()

    def add_reader(
        self, number: int, identity: Identity, by: Key | None, is_throttled: bool = False
    ) -> None:
        tenant = self._tenant(identity.owner)
        reader = self.readers[number] = ReaderState(number, identity, tenant, by, is_throttled)
        self._meter.spend(8 * len(reader.audiences))
        tenant.readers.add(reader)
        for placement in tenant.placements:
            self.directory.add(reader, placement)
        self._versions.advance(born=reader)

    def remove_reader(self, number: int) -> None:
        reader = self.readers.get(number)
        if reader is not None and reader.died == NEVER:
            self._versions.advance(died=reader)
            self._versions.retire(reader.owner.org, reader, self._discard_reader)

    def put(self, owner: Owner, subscription_id: str, start: int, constraints: Filter) -> None:
        planned = plan(constraints, self._catalog, self._meter)
        if not planned.alternatives:  # The filter can match nothing.
            self.remove(owner, subscription_id)
            return
        make = ResidualFilter if planned.residual else _shared_residual
        keys, may_repeat = _shared(tested_keys(constraints)), len(planned.alternatives) > 1
        residual = make(keys, planned.residual, may_repeat, _publishers(constraints))
        tenant, name = self._tenant(owner), subscription_id.encode()
        placement = self._placement(tenant, is_indexed=not planned.is_unindexed())
        new = Subscription(placement, name, residual, start, planned.alternatives)
        self._replace(_living(tenant, name), new)
        self._isolate_if_costly(tenant)

    def remove(self, owner: Owner, subscription_id: str) -> None:
        org = self.orgs.get(owner.org)
        if tenant := org and org.identities.get(owner.name):
            self._replace(_living(tenant, subscription_id.encode()), None)

    def _tenant(self, owner: Owner) -> IdentityTenant:
        org = self.orgs.get(owner.org)
        if org is None:
            org = self.orgs[owner.org] = OrgTenant()
        tenant = org.identities.get(owner.name)
        if tenant is None:
            tenant = org.identities[owner.name] = IdentityTenant(owner, org)
        return tenant

    def _placement(self, tenant: IdentityTenant, is_indexed: bool) -> Placement:
        """Returns where the identity's next subscription goes."""
        index = (tenant.index or tenant.org.index or self.index) if is_indexed else None
        for placement in tenant.placements:
            if placement.index is index:
                return placement
        footprint = None
        if index is not None and index is not tenant.index:
            limited = tenant.org if index is self.index else tenant
            footprint = limited.footprint = limited.footprint or Footprint()
        placement = Placement(tenant, index, index is self.index, footprint)
        tenant.set_placements((*tenant.placements, placement))
        for reader in tenant.readers.listed():
            self.directory.add(reader, placement)
        return placement

    def _replace(self, old: Subscription | None, new: Subscription | None) -> None:
        """Every batch sees either the old or the new, wherever this is suspended."""
        if old is not None and old.placement.footprint is not None:
            old.placement.footprint.remove(old.alternatives, self._meter)
        if new is not None:
            self._insert_unborn(new)
        epoch = self._versions.advance(born=new, died=old)
        if old is not None:
            placement = old.placement
            del placement.living[old.id]
            placement.dead = placement.dead or Bag()
            placement.dead.add(old)
            placement.scan_steps -= scan_steps(old.alternatives)
            placement.changed(epoch)
        if new is not None:
            placement = new.placement
            placement.living[new.id] = new
            placement.scan_steps += scan_steps(new.alternatives)
            placement.changed(epoch)
        if old is not None:
            self._versions.retire(old.placement.tenant.owner.org, old, self._discard)

    def _insert_unborn(self, subscription: Subscription) -> None:
        placement = subscription.placement
        placement.settled = NEVER
        placement.latest_start = max(placement.latest_start, subscription.start)
        if placement.index is not None:
            placement.index.add(subscription, subscription.alternatives, self._meter)
        if placement.footprint is not None:
            placement.footprint.add(subscription.alternatives, self._meter)

    def _isolate_if_costly(self, tenant: IdentityTenant) -> None:
        moved = [tenant]
        if tenant.org.index is None and _is_costly(tenant.org):
            tenant.org.index = Index()
            moved = list(tenant.org.identities.values())
            for each in metered(moved, self._meter):
                self._move(each, self.index)
        for each in metered(moved, self._meter):
            if each.index is None and _is_costly(each):
                each.index = Index()
                self._move(each, tenant.org.index)

    def _move(self, tenant: IdentityTenant, source: Index[Subscription] | None) -> None:
        """Replaces each of the identity's subscriptions in that index by a copy in its new one."""
        for placement in tenant.placements:
            if placement.index is source:
                for old in list(placement.living.values()):
                    target = self._placement(tenant, is_indexed=True)
                    new = Subscription(target, old.id, old.residual, old.start, old.alternatives)
                    self._replace(old, new)

    def _discard(self, subscription: Subscription) -> None:
        placement = subscription.placement
        if placement.index is not None:
            placement.index.remove(subscription, subscription.alternatives, self._meter)
        assert placement.dead is not None
        placement.dead.remove(subscription)
        placement.changed(self._versions.advance())
        if not placement.living and not placement.dead:
            self._discard_placement(placement)

    def _discard_placement(self, placement: Placement) -> None:
        tenant = placement.tenant
        tenant.set_placements(tuple(each for each in tenant.placements if each is not placement))
        for reader in tenant.readers.listed():
            self.directory.remove(reader, placement)
        for each in (tenant, tenant.org):
            if each.index is not None and each.index is placement.index and not each.index.size:
                each.index = None
        self._forget_if_unused(tenant)

    def _discard_reader(self, reader: ReaderState) -> None:
        for placement in reader.tenant.placements:
            self.directory.remove(reader, placement)
        reader.tenant.readers.remove(reader)
        del self.readers[reader.number]
        self._forget_if_unused(reader.tenant)

    def _forget_if_unused(self, tenant: IdentityTenant) -> None:
        if not tenant.readers and not tenant.placements:
            del tenant.org.identities[tenant.owner.name]
            if not tenant.org.identities:
                del self.orgs[tenant.owner.org]


def _living(tenant: IdentityTenant, name: bytes) -> Subscription | None:
    for placement in tenant.placements:
        if name in placement.living:
            return placement.living[name]
    return None


def _publishers(constraints: Filter) -> frozenset[Hashable] | None:
    """The orgs to which a short `eq` or `in` on `$publisher` limits the filter, if it has one."""
    for each in constraints:
        if (
            isinstance(each, OneOf)
            and each.source == _PUBLISHER
            and len(each.keys) <= _PUBLISHERS_MAX
        ):
            return each.keys
    return None


def _is_costly(tenant: Tenant) -> bool:
    return tenant.footprint is not None and tenant.footprint.steps > _SHARED_STEPS_MAX


@lru_cache(maxsize=1024)
def _shared(keys: frozenset[Key]) -> frozenset[Key]:
    """Interns the set, so that equal sets take memory once."""
    return keys
