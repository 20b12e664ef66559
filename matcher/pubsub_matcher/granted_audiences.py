"""Goes from an event to the audiences that its publisher's policies may grant it to.

Searches that start from readers, and not from an index of filters, use this to try only the readers
that an event concerns. The verifier still checks each reader's access, so naming too many is slow
but never wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from pubsub_matcher.access import Access, AudienceAccess
from pubsub_matcher.batch import Batch
from pubsub_matcher.items import Chunk, Item
from pubsub_policy.audience import Audience
from pubsub_schemas.meter import metered


class GrantedAudiences:
    """Follows the policies that have a filter or a ref, in the policy sets that it is given.

    It names only audiences that are among `listed`. With `only_projected`, it follows only grants
    that are `is_projected`.
    """

    def __init__(
        self,
        policy_sets: Callable[[str], list[AudienceAccess]],
        listed: Collection[Audience],
        access: Access,
        batch: Batch,
        only_projected: bool = False,
    ) -> None:
        self._policy_sets = policy_sets  # Of a publishing org.
        self._listed = listed
        self._access = access
        self._batch = batch
        self._only_projected = only_projected
        self._chunk: Chunk | None = None
        # For each org with events in the chunk: the policy sets to ask about every event. Those
        # that need asking only about some are in `_by_item`.
        self._by_org: dict[str, list[AudienceAccess]] = {}
        self._by_item: dict[Item, list[AudienceAccess]] = {}
        self._members: dict[Audience, list[Audience]] = {}  # A cache.

    def of(self, item: Item, chunk: Chunk) -> Collection[Audience]:
        if item.envelope.to is not None:
            return ()
        if chunk is not self._chunk:
            self._chunk, self._by_org, self._by_item = chunk, {}, {}
        org = item.envelope.sender.org
        if org not in self._by_org:
            self._search(org, chunk)
        if not self._by_org[org] and item not in self._by_item:
            return ()
        found: list[Audience] = []
        for access in self._by_org[org] + self._by_item.get(item, []):
            found += self._granted(access, item, chunk)
        return dict.fromkeys(found) if len(found) > 1 else found

    def members_of(self, audience: Audience) -> list[Audience]:
        """The listed audiences that together have all readers of a policy's audience."""
        if audience not in self._members:
            self._members[audience] = self._batch.listed_as([audience], self._listed)
        self._batch.meter.spend(1 + len(self._members[audience]))
        return self._members[audience]

    def _search(self, org: str, chunk: Chunk) -> None:
        self._by_org[org] = []
        for access in metered(self._policy_sets(org), self._batch.meter):
            found = access.search_chunk(chunk)
            if found is None:
                self._by_org[org].append(access)
            for item in found or ():
                self._by_item.setdefault(item, []).append(access)

    def _granted(self, access: AudienceAccess, item: Item, chunk: Chunk) -> list[Audience]:
        self._batch.meter.spend(2)
        granted = access.granted(item, chunk)
        named: list[Audience] = []
        if granted.view is not None and (granted.view.transforms or not self._only_projected):
            return self.members_of(access.audience)
        for grant in granted.with_refs:
            self._batch.meter.spend(1)
            if grant.is_projected or not self._only_projected:
                if grant.naming_ref is None:
                    return self.members_of(access.audience)
                named += self._access.named_by(grant, item, self._listed)
        return named
