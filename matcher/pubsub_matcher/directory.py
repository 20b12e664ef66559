"""Readers by audience, so that a batch can go from its publisher's policies to those they reach."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

from pubsub_matcher.index import Index
from pubsub_matcher.tenants import Placement, ReaderState, Subscription
from pubsub_matcher.versions import Bag
from pubsub_policy.audience import Audience
from pubsub_schemas.meter import Meter, metered

T = TypeVar("T")

Members = dict[Audience, Bag[ReaderState]]

_AUDIENCE_STEPS = 4


class Directory:
    """Lists a reader once for each placement of its identity, so only if it has subscriptions."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.shared: Members = {}  # Readers with subscriptions in the shared index.
        self.unindexed: Members = {}  # Readers with subscriptions in no index.
        self.by_tenant_index: dict[Index[Subscription], Members] = {}
        self.tenant_indexes: dict[Audience, Bag[Index[Subscription]]] = {}  # Of those readers.
        self.indexed: dict[Audience, int] = {}  # How often each is listed, for any index.

    def add(self, reader: ReaderState, placement: Placement) -> None:
        self._meter.spend(_AUDIENCE_STEPS * len(reader.audiences))
        members, index = self._members_for(placement)
        for audience in reader.audiences:
            if index is not None and audience not in members:
                _add(self.tenant_indexes, audience, index)
            _add(members, audience, reader)
            if placement.index is not None:
                self.indexed[audience] = self.indexed.get(audience, 0) + 1

    def remove(self, reader: ReaderState, placement: Placement) -> None:
        self._meter.spend(_AUDIENCE_STEPS * len(reader.audiences))
        members, index = self._members_for(placement)
        for audience in reader.audiences:
            _remove(members, audience, reader)
            if index is not None and audience not in members:
                _remove(self.tenant_indexes, audience, index)
            if placement.index is not None:
                self.indexed[audience] -= 1
                if not self.indexed[audience]:
                    del self.indexed[audience]
        if index is not None and not members:
            del self.by_tenant_index[index]

    def _members_for(self, placement: Placement) -> tuple[Members, Index[Subscription] | None]:
        """Also returns the placement's index, if that is a tenant index."""
        if placement.index is None:
            return self.unindexed, None
        if placement.is_shared:
            return self.shared, None
        return self.by_tenant_index.setdefault(placement.index, {}), placement.index


def common_audiences(
    one: Collection[Audience], other: Collection[Audience], meter: Meter
) -> list[Audience]:
    """Returns the audiences that are in both, going through the smaller collection."""
    fewer, more = (one, other) if len(one) < len(other) else (other, one)
    return [audience for audience in metered(list(fewer), meter) if audience in more]


def _add(bags: dict[Audience, Bag[T]], audience: Audience, member: T) -> None:
    if audience not in bags:
        bags[audience] = Bag()
    bags[audience].add(member)


def _remove(bags: dict[Audience, Bag[T]], audience: Audience, member: T) -> None:
    bags[audience].remove(member)
    if not bags[audience]:
        del bags[audience]
