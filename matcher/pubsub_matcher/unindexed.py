"""Finds the readers whose unindexed subscriptions must be tried on an event.

A filter such as `[]` or a lone `contains` gives the index nothing to look up. So the search runs
the other way round: from the policies that cover the event, to their audiences, to the readers in
those. The verifier still checks each reader's access, so returning too many is slow but never
wrong.
"""

from __future__ import annotations

from collections.abc import Collection

from pubsub_matcher.access import Access, AudienceAccess
from pubsub_matcher.batch import Batch, named_audiences
from pubsub_matcher.directory import common_audiences
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.tenants import ReaderState
from pubsub_matcher.versions import Bag
from pubsub_policy.access import Envelope
from pubsub_schemas.meter import metered

_Groups = list[Bag[ReaderState]]


class _Audiences:
    """The audiences of one org's policies that have a wanted reader with an unindexed filter."""

    def __init__(self) -> None:
        self.unconditional: _Groups = []  # The readers of those with a policy for every event.
        self.conditional: list[AudienceAccess] = []


class UnindexedSearch:
    def __init__(self, access: Access, batch: Batch) -> None:
        self._access = access
        self._batch = batch
        self._members = batch.directory.unindexed
        self._audiences: dict[str, _Audiences] = {}  # By publishing org.
        self._chunk: Chunk | None = None
        # For each org with events in the chunk: the audiences to ask about every event. Those that
        # need asking only about some are in `_by_item`.
        self._by_org: dict[str, list[AudienceAccess]] = {}
        self._by_item: dict[Item, list[AudienceAccess]] = {}
        self._envelope: Envelope | None = None
        self._always: dict[ReaderState, None] = {}  # To be tried on every event of the envelope.

    def is_needed(self) -> bool:
        return bool(self._batch.reached(self._members))

    def readers(self, item: Item, chunk: Chunk) -> Collection[ReaderState]:
        envelope = item.envelope
        if envelope is not self._envelope:
            self._enter(envelope)
        if envelope.to is not None:
            return self._always
        if chunk is not self._chunk:
            self._chunk, self._by_org, self._by_item = chunk, {}, {}
        org = envelope.sender.org
        if org not in self._by_org:
            self._search(org, chunk)
        if not self._by_org[org] and item not in self._by_item:
            return self._always
        groups: _Groups = []
        for access in self._by_org[org] + self._by_item.get(item, []):
            groups += self._granted_groups(access, item, chunk)
        return self._wanted(groups, self._always) if groups else self._always

    def _enter(self, envelope: Envelope) -> None:
        self._envelope = envelope
        named = metered(named_audiences(envelope), self._batch.meter)
        groups = [readers for audience in named if (readers := self._members.get(audience))]
        if envelope.to is None:
            groups += self._audiences_of(envelope.sender.org).unconditional
        self._always = self._wanted(groups, {})

    def _audiences_of(self, org: str) -> _Audiences:
        if org not in self._audiences:
            batch, found = self._batch, _Audiences()
            for audience in common_audiences(batch.grants.of(org), self._members, batch.meter):
                readers = self._members.get(audience)
                if readers and any(batch.wanted(readers)):
                    access = self._access.of(org, audience)
                    if access and access.has_unconditional:
                        found.unconditional.append(readers)
                    elif access:
                        found.conditional.append(access)
            self._audiences[org] = found
        return self._audiences[org]

    def _search(self, org: str, chunk: Chunk) -> None:
        self._by_org[org] = []
        for access in metered(self._audiences_of(org).conditional, self._batch.meter):
            found = access.search_chunk(chunk)
            if found is None:
                self._by_org[org].append(access)
            for item in found or ():
                self._by_item.setdefault(item, []).append(access)

    def _granted_groups(self, access: AudienceAccess, item: Item, chunk: Chunk) -> _Groups:
        self._batch.meter.spend(2)
        granted = access.granted(item, chunk)
        is_for_all, groups = granted.view is not None, _Groups()
        for grant in granted.with_refs:
            self._batch.meter.spend(1)
            if grant.subscriber_ref is None:
                is_for_all = True
            elif not is_for_all:
                groups += self._access.named_by(grant, item, self._members)
        readers = self._members.get(access.audience)
        return [readers] if is_for_all and readers else groups

    def _wanted(self, groups: _Groups, also: Collection[ReaderState]) -> dict[ReaderState, None]:
        batch, found = self._batch, dict.fromkeys(also)
        for readers in dict.fromkeys(groups) if len(groups) > 1 else groups:
            for reader in readers.listed():
                batch.meter.spend(2)
                if batch.wants(reader):
                    found[reader] = None
        return found
