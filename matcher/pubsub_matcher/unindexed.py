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
from pubsub_matcher.equivalent_readers import ClassCache, ReachedAudiences
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.tenants import ReaderState
from pubsub_matcher.versions import Bag
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience
from pubsub_schemas.meter import metered

_Groups = list[Bag[ReaderState]]


class _Audiences:
    """The audiences of one org's policies that have a wanted reader with an unindexed filter."""

    def __init__(self) -> None:
        self.unconditional: list[Audience] = []  # Those with a policy for every event.
        self.conditional: list[AudienceAccess] = []


class UnindexedSearch:
    def __init__(self, access: Access, cache: ClassCache, batch: Batch) -> None:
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
        reach = self._reach()
        self.is_needed = bool(reach.every)
        self.classes = cache.classes(reach, batch)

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

    def _reach(self) -> ReachedAudiences:
        batch = self._batch
        listed = set(common_audiences(batch.named, self._members, batch.meter))
        conditional, with_refs = set(), set()
        for org in batch.publishers:
            found = self._audiences[org] = _Audiences()
            for audience in common_audiences(batch.grants.of(org), self._members, batch.meter):
                is_wanted = any(batch.wanted(self._members.get(audience)))
                access = self._access.of(org, audience) if is_wanted else None
                if access is None:
                    continue
                if access.has_refs:
                    with_refs.add(audience)
                if access.has_unconditional:
                    found.unconditional.append(audience)
                    listed.add(audience)
                else:
                    found.conditional.append(access)
                    conditional.add(audience)
        return ReachedAudiences(
            frozenset(listed), frozenset(listed | conditional), frozenset(with_refs)
        )

    def _enter(self, envelope: Envelope) -> None:
        self._envelope, self._always, meter = envelope, {}, self._batch.meter
        audiences = named_audiences(envelope)
        if envelope.to is None:
            audiences += self._audiences[envelope.sender.org].unconditional
        for audience in audiences:
            meter.spend(1)
            for reader in self.classes.to_verify.get(audience, ()):
                meter.spend(1)
                self._always[reader] = None

    def _search(self, org: str, chunk: Chunk) -> None:
        self._by_org[org] = []
        for access in metered(self._audiences[org].conditional, self._batch.meter):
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
                if batch.wants(reader) and reader not in self.classes.copied:
                    found[reader] = None
        return found
