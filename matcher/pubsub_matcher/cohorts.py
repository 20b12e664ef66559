"""Sorts readers into cohorts: those to whom one org's policies give the same view of each event.

A cohort's indexed subscriptions can then be searched for at once, with that view of an event.
Sorting goes through every reader of an audience. So its result is kept until something that is
loaded changes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial

from pubsub_matcher.batch import Batch
from pubsub_matcher.epoch_cache import EpochCache
from pubsub_matcher.grants import PolicySet
from pubsub_matcher.index import Index
from pubsub_matcher.tenants import Placement, ReaderState, Subscription
from pubsub_policy.audience import Audience
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import metered

_READER_STEPS = 16


class Cohort:
    def __init__(self, reader: ReaderState) -> None:
        self._reader = self._of_other_identity = reader
        self.placements: dict[Placement, None] = {}  # Theirs in the shared index.
        self.scan_steps = 0  # What it takes to try those on one event without the index.
        self.tenant_indexes: dict[Index[Subscription], str] = {}  # Theirs, each with its org.

    def representative(self, sender: Owner) -> ReaderState:
        """A reader that stands for all. Not the sender, if it can help it: that sees all anyway."""
        return self._of_other_identity if self._reader.owner == sender else self._reader

    def add(self, reader: ReaderState) -> None:
        if reader.owner != self._reader.owner:
            self._of_other_identity = reader
        for placement in reader.tenant.placements:
            if not placement.is_shared and placement.index is not None:
                self.tenant_indexes[placement.index] = reader.owner.org
            elif placement.is_shared and placement not in self.placements:
                self.placements[placement] = None
                self.scan_steps += placement.scan_steps


class Cohorts:
    """For one publishing org, and for its events from `since_ns` on."""

    def __init__(self, org: str, since_ns: int) -> None:
        self.since_ns = since_ns
        self._org = org
        self._by_audience: dict[Audience, list[Cohort]] = {}

    def of(self, audience: Audience, batch: Batch) -> list[Cohort]:
        """The cohorts of those of the audience's readers that have indexed subscriptions."""
        found = self._by_audience.get(audience)
        if found is None:
            cohorts: dict[Hashable, Cohort] = {}
            for reader in _indexed_readers(audience, batch):
                batch.meter.spend(_READER_STEPS + len(reader.audiences))
                if self._may_want(reader, batch):
                    key = self._key(reader, batch)
                    (cohorts.get(key) or cohorts.setdefault(key, Cohort(reader))).add(reader)
            found = self._by_audience[audience] = list(cohorts.values())
        return found

    def _may_want(self, reader: ReaderState, batch: Batch) -> bool:
        """A reader whose filters all name other publishers must not wait for costly projections."""
        if batch.is_suspended(self._org, reader.owner.org):
            return False
        indexed = (each for each in reader.tenant.placements if each.index is not None)
        subscriptions = metered((s for each in indexed for s in each.listed()), batch.meter)
        limits = (each.residual.publishers for each in subscriptions)
        return any(orgs is None or self._org in orgs for orgs in limits)

    def _key(self, reader: ReaderState, batch: Batch) -> Hashable:
        """All that the org's policies may read of the reader."""
        policy_sets, partner = (
            batch.grants.of(self._org),
            batch.partner(self._org, reader.owner.org),
        )
        starts: dict[Audience, float] = dict.fromkeys(reader.audiences, self.since_ns)
        starts.update(partner.audiences if partner else {})
        granting: dict[PolicySet, float] = {
            policy_sets[audience]: max(start_ns, self.since_ns)
            for audience, start_ns in starts.items()
            if audience in policy_sets
        }
        return (
            frozenset(granting.items()),
            reader.owner.org if any(each.by_org for each in granting) else None,
            reader.owner.name if any(each.by_identity for each in granting) else None,
        )


def _indexed_readers(audience: Audience, batch: Batch) -> Iterator[ReaderState]:
    directory = batch.directory
    yield from batch.wanted(directory.shared.get(audience))
    indexes = directory.tenant_indexes.get(audience)
    for index in indexes.listed() if indexes else ():
        yield from batch.wanted(directory.by_tenant_index.get(index, {}).get(audience))


class CohortCache(EpochCache[Cohorts]):
    def cohorts(self, org: str, batch: Batch) -> Cohorts:
        make = partial(Cohorts, org, batch.first_time_ns)
        return self.get(org, batch, make, lambda kept: kept.since_ns <= batch.first_time_ns)
