"""The subscriptions that have a stream open, their readers, and which index each is kept in."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from pubsub_matcher.index import Alternatives, Catalog, Footprint, Index, plan
from pubsub_policy.access import Subscriber
from pubsub_policy.audience import EVERYONE, Audience
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.paths import Key

# The most that one tenant's filters may add to each search of an index that it shares, in
# `Footprint.steps`. A search by itself costs about this much, so beyond it a tenant index is
# cheaper.
_SHARED_STEPS_MAX = 64

Members = dict[Audience, set["ReaderState"]]


class Tenant:
    """An org, or one identity in an org. Either can be given an index of its own."""

    def __init__(self, org: str) -> None:
        self.org = org  # The org that is charged for its time.
        self.members: Members = {}  # Its readers, by audience.
        self.indexed_count = 0  # How many of its subscriptions are in an index.
        self.footprint = Footprint()  # The cost of its filters in the index that it shares.
        # Its own. If set, it has nothing in a shared one.
        self.index: Index[Subscription] | None = None


class ReaderState(Subscriber):
    """A reader: all open streams of one identity that have the same groups and shard key.

    The proxy numbers readers, and a matcher's answers name them, never single streams.
    """

    def __init__(
        self,
        number: int,
        identity: Identity,
        org_tenant: Tenant,
        identity_tenant: Tenant,
        by: Key | None,
    ) -> None:
        super().__init__(identity)
        self.org_tenant = org_tenant
        self.identity_tenant = identity_tenant
        self.number = number
        self.by = by  # The key that its streams are sharded by.
        self.subscriptions: dict[bytes, Subscription] = {}
        self.unindexed: dict[
            bytes, Subscription
        ] = {}  # Those of `subscriptions` that are in no index.
        self.latest_start = 0  # No subscription starts later, so later events skip that check.


class ResidualFilter:
    """What is left to check once the index has found a subscription."""

    def __init__(self, keys: frozenset[Key], constraints: Filter, may_repeat: bool) -> None:
        # Every key that the whole filter tests. All must be visible to the reader.
        self.keys = keys
        self.constraints = constraints  # Those that the index's terms do not express exactly.
        # Whether the index may find the subscription twice for one event.
        self.may_repeat = may_repeat


# Most subscriptions test the same few paths and leave no constraints, so they share one object.
_shared_residual = lru_cache(maxsize=1024)(ResidualFilter)


class Subscription:
    __slots__ = ("alternatives", "id", "reader", "residual", "start")

    def __init__(
        self,
        reader: ReaderState,
        name: bytes,
        residual: ResidualFilter,
        start: int,
        alternatives: Alternatives,
    ) -> None:
        # PyPy keeps the first three attributes in the object itself, and every hit reads these.
        self.reader = reader
        self.id = name
        self.residual = residual
        self.start = start  # It yields only events after this position.
        self.alternatives = alternatives


class Subscriptions:
    """Keeps each subscription in the shared `index`, in a tenant index, or unindexed.

    Time in the shared index is charged to nobody, since a charge would tell an org about events
    that it may not see. So if an org's filters could slow that search, they are all moved to a
    tenant index, where it does pay, until it has no filters left. The move depends on its filters
    alone, never on events, for the same reason. Identities in one org may also see different
    things, so one whose filters could slow its org's index gets an index of its own.

    A filter such as `[]` or a lone `contains` would be a candidate for every event. Such filters
    are unindexed: their readers are kept by audience, and cost nothing unless a publisher grants
    them something.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._readers: dict[int, ReaderState] = {}
        self._tenants: dict[str | Owner, Tenant] = {}
        self._isolated: dict[Tenant, None] = {}
        self._unindexed_readers: Members = {}
        self.index: Index[Subscription] = Index()

    @property
    def unindexed_readers(self) -> Mapping[Audience, set[ReaderState]]:
        """The readers in each audience that have an unindexed subscription."""
        return self._unindexed_readers

    @property
    def isolated_tenants(self) -> list[Tenant]:
        """The tenants that have an index of their own with something in it."""
        return [tenant for tenant in self._isolated if tenant.index and tenant.index.size]

    def add_reader(self, number: int, identity: Identity, by: Key | None = None) -> None:
        self.remove_reader(number)
        org_tenant, identity_tenant = (
            self._tenants.setdefault(key, Tenant(identity.org))
            for key in (identity.org, identity.owner)
        )
        reader = self._readers[number] = ReaderState(
            number, identity, org_tenant, identity_tenant, by
        )
        _add_member(org_tenant.members, reader)
        _add_member(identity_tenant.members, reader)

    def remove_reader(self, number: int) -> None:
        if reader := self._readers.pop(number, None):
            for name in list(reader.subscriptions):
                self._remove(reader, name)
            for key, tenant in (
                (reader.owner.org, reader.org_tenant),
                (reader.owner, reader.identity_tenant),
            ):
                _remove_member(tenant.members, reader)
                if not tenant.members:
                    del self._tenants[key]

    def put(self, number: int, subscription_id: str, start: int, constraints: Filter) -> None:
        reader, name = self._readers[number], subscription_id.encode()
        self._remove(reader, name)
        planned = plan(constraints, self._catalog)
        make = ResidualFilter if planned.residual else _shared_residual
        residual = make(
            _shared(tested_keys(constraints)), planned.residual, len(planned.alternatives) > 1
        )
        subscription = Subscription(reader, name, residual, start, planned.alternatives)
        reader.subscriptions[name] = subscription
        if not planned.is_unindexed():
            self._index(subscription)
        else:
            if not reader.unindexed:
                _add_member(self._unindexed_readers, reader)
            reader.unindexed[name] = subscription
        reader.latest_start = max(reader.latest_start, start)

    def remove(self, number: int, subscription_id: str) -> None:
        self._remove(self._readers[number], subscription_id.encode())

    def _remove(self, reader: ReaderState, name: bytes) -> None:
        subscription = reader.subscriptions.pop(name, None)
        if subscription is None:
            return
        if reader.unindexed.pop(name, None) is None:
            self._unindex(subscription)
        elif not reader.unindexed:
            _remove_member(self._unindexed_readers, reader)

    def _index_of(self, reader: ReaderState) -> tuple[Index[Subscription], Tenant | None]:
        """Returns the index for the reader's filters, and the tenant whose part of it is limited.

        The tenant is None if the index is the identity's own.
        """
        if reader.org_tenant.index is None:
            return self.index, reader.org_tenant
        if reader.identity_tenant.index is None:
            return reader.org_tenant.index, reader.identity_tenant
        return reader.identity_tenant.index, None

    def _add(self, subscription: Subscription) -> None:
        index, tenant = self._index_of(subscription.reader)
        index.add(subscription, subscription.alternatives)
        if tenant is not None:
            tenant.footprint.add(subscription.alternatives)

    def _index(self, subscription: Subscription) -> None:
        self._add(subscription)
        subscription.reader.org_tenant.indexed_count += 1
        subscription.reader.identity_tenant.indexed_count += 1
        self._move_if_too_large(subscription.reader)

    def _unindex(self, subscription: Subscription) -> None:
        reader = subscription.reader
        index, limited = self._index_of(reader)
        index.remove(subscription, subscription.alternatives)
        if limited is not None:
            limited.footprint.remove(subscription.alternatives)
        for tenant in (reader.org_tenant, reader.identity_tenant):
            tenant.indexed_count -= 1
            if not tenant.indexed_count and tenant.index is not None:
                tenant.index = None
                del self._isolated[tenant]

    def _move_if_too_large(self, member: ReaderState) -> None:
        index, tenant = self._index_of(member)
        if tenant is None or tenant.footprint.steps <= _SHARED_STEPS_MAX:
            return
        tenant.index, tenant.footprint = Index(), Footprint()
        self._isolated[tenant] = None
        for reader in tenant.members[EVERYONE]:
            for name, subscription in reader.subscriptions.items():
                if name not in reader.unindexed:
                    index.remove(subscription, subscription.alternatives)
                    self._add(subscription)
        for reader in tenant.members[EVERYONE]:
            self._move_if_too_large(reader)


def _add_member(members: Members, reader: ReaderState) -> None:
    for audience in reader.audiences:
        members.setdefault(audience, set()).add(reader)


def _remove_member(members: Members, reader: ReaderState) -> None:
    for audience in reader.audiences:
        members[audience].remove(reader)
        if not members[audience]:
            del members[audience]


@lru_cache(maxsize=1024)
def _shared(keys: frozenset[Key]) -> frozenset[Key]:
    """Interns the set, so that equal sets take memory once."""
    return keys
