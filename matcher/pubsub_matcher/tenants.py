"""What is loaded for subscribers: orgs, identities, readers and subscriptions."""

from __future__ import annotations

import sys
from collections.abc import Hashable

from pubsub_matcher.index import Alternatives, Footprint, Index
from pubsub_matcher.versions import NEVER, Bag
from pubsub_policy.access import Subscriber
from pubsub_policy.audience import Audience
from pubsub_schemas.filters import Filter
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.paths import Key


class Tenant:
    """An org, or one identity in an org. Either can be given an index of its own."""

    def __init__(self) -> None:
        self.index: Index[Subscription] | None = None  # Its own.
        self.footprint: Footprint | None = None  # The cost of its filters in an index it shares.


class OrgTenant(Tenant):
    def __init__(self) -> None:
        super().__init__()
        self.identities: dict[str, IdentityTenant] = {}  # By name.


class IdentityTenant(Tenant):
    def __init__(self, owner: Owner, org: OrgTenant) -> None:
        super().__init__()
        self.owner = owner
        self.org = org
        self.readers: Bag[ReaderState] = Bag()
        self.placements: tuple[Placement, ...] = ()
        self.unindexed: Placement | None = None  # The one of those that has no index.

    def set_placements(self, placements: tuple[Placement, ...]) -> None:
        self.placements = placements
        self.unindexed = next((each for each in placements if each.index is None), None)


class ReaderState(Subscriber):
    """A reader: all open streams of one identity that have the same groups and use of `by`.

    The proxy numbers readers, and a matcher's answers name them, never single streams.
    """

    def __init__(
        self,
        number: int,
        identity: Identity,
        tenant: IdentityTenant,
        by: Key | None,
        is_throttled: bool = False,
    ) -> None:
        super().__init__(identity)
        # Interned and in a list, since PyPy then goes through them several times as fast.
        self.audience_list = [Audience(sys.intern(each)) for each in sorted(self.audiences)]
        self.number = number
        self.tenant = tenant
        self.by = by  # The key that its streams are sharded or throttled by.
        self.is_throttled = is_throttled
        self.born = self.died = NEVER


class Placement:
    """Those of one identity's subscriptions that are in one index, or in none."""

    def __init__(
        self,
        tenant: IdentityTenant,
        index: Index[Subscription] | None,
        is_shared: bool,
        footprint: Footprint | None,
    ) -> None:
        self.tenant = tenant
        self.is_shared = is_shared  # Whether the index is the one that all orgs share.
        # Since this epoch, nothing unborn or dead has been here. Most batches began later, and need
        # not ask of each subscription whether they see it.
        self.settled = NEVER
        self.latest_start = 0  # No subscription starts later, so later events skip that check.
        self.index = index
        self.footprint = footprint  # Where these count, if other tenants use the index too.
        self.scan_steps = 0  # What it takes to try the living on one event without the index.
        self.living: dict[bytes, Subscription] = {}
        self.dead: Bag[Subscription] | None = None
        self._listed: list[Subscription] | None = None

    def listed(self) -> list[Subscription]:
        """The living and the dead, in a list that nobody may alter."""
        if self._listed is None:
            self._listed = list(self.living.values())
            self._listed += self.dead.listed() if self.dead else ()
        return self._listed

    def changed(self, epoch: int) -> None:
        self._listed = None
        self.settled = NEVER if self.dead else epoch


class ResidualFilter:
    """What is left to check once the index has found a subscription."""

    def __init__(
        self,
        keys: frozenset[Key],
        constraints: Filter,
        may_repeat: bool,
        publishers: frozenset[Hashable] | None,
    ) -> None:
        self.publishers = publishers  # If set, the filter matches only these orgs' events.
        # Every key that the whole filter tests. All must be visible to the reader.
        self.keys = keys
        self.constraints = constraints  # Those that the index's terms do not express exactly.
        # Whether the index may find the subscription twice for one event.
        self.may_repeat = may_repeat


class Subscription:
    __slots__ = ("alternatives", "born", "died", "id", "placement", "residual", "start")

    def __init__(
        self,
        placement: Placement,
        name: bytes,
        residual: ResidualFilter,
        start: int,
        alternatives: Alternatives,
    ) -> None:
        # PyPy keeps the first three attributes in the object itself, and every hit reads these.
        self.placement = placement
        self.id = name
        self.residual = residual
        self.start = start  # It yields only events after this position.
        self.born = self.died = NEVER
        self.alternatives = alternatives
