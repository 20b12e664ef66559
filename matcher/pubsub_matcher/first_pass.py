"""Rules out events that none of one org's filters can match, before any policy is applied to them.

A projected search starts from the publisher's policies, which can be as costly as it likes. Every
stream that they grant anything would wait for that, even for events that it does not want. So in a
batch for one org alone, the events are first looked up as they were published.

A filter matches only if all that it tests is in view. Unless a policy transforms one of those
fields, the view then has their published values, and the lookup finds the filter.
"""

from __future__ import annotations

from pubsub_matcher.batch import Batch
from pubsub_matcher.items import Item
from pubsub_matcher.tenants import Placement
from pubsub_policy.audience import EVERYONE
from pubsub_schemas.meter import metered, overlap
from pubsub_schemas.paths import Key, Meta


class FirstPass:
    """The caller must search the shared index for `placements`, and then ask `admits`."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.placements: dict[Placement, None] = {
            placement: None
            for reader in batch.wanted(batch.directory.shared.get(EVERYONE))
            for placement in reader.tenant.placements
            if placement.is_shared
        }
        self._transformed: dict[str, set[str]] = {}  # By org: those names that a filter tests.

    @staticmethod
    def suits(batch: Batch) -> bool:
        """A tenant index must never be searched with fields that its org may not see."""
        return batch.is_for_one_org and not batch.directory.by_tenant_index

    def admits(self, item: Item) -> bool:
        meter, org = self._batch.meter, item.envelope.sender.org
        if org not in self._transformed:
            self._transformed[org] = self._tested_among_transformed(org)
        if overlap(self._transformed[org], item.event, meter):
            return True
        candidates = metered(item.candidates or (), meter)
        return any(each.placement in self.placements for each in candidates)

    def _tested_among_transformed(self, org: str) -> set[str]:
        meter, transformed = self._batch.meter, self._batch.grants.transformed_names(org)
        tested: set[frozenset[Key]] = set()  # Most filters share theirs with many others.
        for placement in self.placements if transformed else ():
            tested.update(each.residual.keys for each in metered(placement.listed(), meter))
        keys = metered((key for each in tested for key in each), meter)
        return {key[0] for key in keys if not isinstance(key, Meta) and key[0] in transformed}
