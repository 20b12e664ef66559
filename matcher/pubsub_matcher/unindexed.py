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
from pubsub_matcher.equivalent_readers import ClassCache, ReachedAudiences
from pubsub_matcher.granted_audiences import GrantedAudiences
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.tenants import ReaderState
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, enclosing_audience, is_of_partners


class UnindexedSearch:
    def __init__(self, access: Access, cache: ClassCache, batch: Batch) -> None:
        self._access = access
        self._batch = batch
        self._members = batch.directory.unindexed
        # By publishing org, for the audiences that may have a wanted reader with such a filter:
        # those that have a policy for every event, and the policies of the others.
        self._unconditional: dict[str, list[Audience]] = {}
        self._conditional: dict[str, list[AudienceAccess]] = {}
        self._granted = GrantedAudiences(
            self._conditional.__getitem__, self._members, access, batch
        )
        self._envelope: Envelope | None = None
        self._always: dict[ReaderState, None] = {}  # To be tried on every event of the envelope.
        reach = self._reach()
        self.is_needed = bool(reach.every)
        self.classes = cache.classes(reach, batch)

    def readers(self, item: Item, chunk: Chunk) -> Collection[ReaderState]:
        if item.envelope is not self._envelope:
            self._enter(item.envelope)
        audiences = self._granted.of(item, chunk)
        return self._wanted(audiences, self._always) if audiences else self._always

    def _reach(self) -> ReachedAudiences:
        batch, members = self._batch, self._members
        listed = set(batch.listed_as(batch.named, members))
        conditional, with_refs = set(), set()
        for org in batch.publishers:
            unconditional, self._conditional[org] = [], []
            for audience in batch.in_reach(org, batch.grants.of(org), members):
                is_wanted = is_of_partners(audience) or any(batch.wanted(members.get(audience)))
                access = self._access.of(org, audience) if is_wanted else None
                if access is None:
                    continue
                if access.tells_identities_apart:
                    with_refs.add(enclosing_audience(audience))
                if access.has_unconditional:
                    unconditional.append(audience)
                else:
                    self._conditional[org].append(access)
                    conditional.add(audience)
            self._unconditional[org] = batch.listed_as(unconditional, members)
            listed.update(self._unconditional[org])
        return ReachedAudiences(
            frozenset(listed), frozenset(listed | conditional), frozenset(with_refs)
        )

    def _enter(self, envelope: Envelope) -> None:
        self._envelope, self._always, meter = envelope, {}, self._batch.meter
        audiences = self._batch.listed_as(named_audiences(envelope), self._members)
        if envelope.to is None:
            audiences += self._unconditional[envelope.sender.org]
        for audience in audiences:
            meter.spend(1)
            for reader in self.classes.to_verify.get(audience, ()):
                meter.spend(1)
                self._always[reader] = None

    def _wanted(
        self, audiences: Collection[Audience], also: Collection[ReaderState]
    ) -> dict[ReaderState, None]:
        batch, found = self._batch, dict.fromkeys(also)
        for audience in audiences:
            readers = self._members.get(audience)
            for reader in readers.listed() if readers else ():
                batch.meter.spend(2)
                if batch.wants(reader) and reader not in self.classes.copied:
                    found[reader] = None
        return found
