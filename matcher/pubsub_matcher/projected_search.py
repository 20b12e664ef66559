"""Finds candidates with an event as its readers see it, where the event itself will not do.

The other searches look up the event as it was published. For a reader whose view transforms, that
would test digits that were rounded away, and would never find a pseudonym. So here an event is
first projected for each cohort that it concerns, and the projection is looked up. What that finds
holds only for readers with that very view, so results are kept by the view's key.

Grants in which a ref picks among partners come this way too, for speed: the event names the few
that it concerns, whereas the shared index would return the filters of them all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from pubsub_matcher.access import Access, AudienceAccess
from pubsub_matcher.batch import Batch
from pubsub_matcher.cohorts import Cohort, CohortCache, Cohorts
from pubsub_matcher.granted_audiences import GrantedAudiences
from pubsub_matcher.index import Index, Probe, find_by_scan
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.tenant_index import charged_search, envelope_shown_to
from pubsub_matcher.tenants import ReaderState, Subscription
from pubsub_matcher.work import NO_LIMIT
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience
from pubsub_policy.views import View
from pubsub_schemas.meter import metered

# By the key of a view: the subscriptions whose terms hold for the event in that view.
Projected = dict[Hashable, dict[Subscription, None]]

_COHORT_STEPS = 16
_SCAN_STEPS_MAX = 32  # Up to this, trying a cohort's filters in turn is quicker than any search.


class ProjectedSearch:
    def __init__(
        self,
        index: Index[Subscription],
        access: Access,
        view_of: Callable[[ReaderState, Item, Chunk], View | None],
        cache: CohortCache,
        batch: Batch,
    ) -> None:
        self._index = index
        self._view_of = view_of
        self._batch = batch
        self._policy_sets: dict[str, list[AudienceAccess]] = {}  # By org, if it has any in reach.
        self._cohorts: dict[str, Cohorts] = {}
        listed = batch.directory.indexed
        for org in batch.publishers:
            audiences = batch.in_reach(org, batch.grants.projecting(org), listed)
            if found := [each for audience in audiences if (each := access.of(org, audience))]:
                self._policy_sets[org], self._cohorts[org] = found, cache.cohorts(org, batch)
        self.is_needed = bool(self._policy_sets)
        self._granted = GrantedAudiences(self._conditional, listed, access, batch, True)
        self._envelope: Envelope | None = None
        self._always: list[Audience] = []  # Each event of the envelope concerns these.
        # The indexes that have been searched for the current event, each with the view's key.
        self._searched: set[tuple[Index[Subscription], Hashable]] = set()

    def search(self, item: Item, chunk: Chunk) -> Projected:
        found: Projected = {}
        sender = item.envelope.sender
        cohorts = self._cohorts.get(sender.org)
        if cohorts is None or item.envelope.to is not None:
            return found
        if item.envelope is not self._envelope:
            self._enter(item.envelope)
        self._searched = set()
        for audience in dict.fromkeys([*self._always, *self._granted.of(item, chunk)]):
            for cohort in cohorts.of(audience, self._batch):
                self._batch.meter.spend(_COHORT_STEPS)
                reader = cohort.representative(sender)
                if reader.owner != sender and (view := self._view_of(reader, item, chunk)):
                    self._search_for(cohort, item, view, found.setdefault(view.key, {}))
        return found

    def _conditional(self, org: str) -> list[AudienceAccess]:
        return [each for each in self._policy_sets[org] if each.has_conditional]

    def _enter(self, envelope: Envelope) -> None:
        self._envelope, self._always = envelope, []
        for access in metered(self._policy_sets[envelope.sender.org], self._batch.meter):
            view = access.base_view(envelope.time_ns)
            if view is not None and view.transforms:
                self._always += self._granted.members_of(access.audience)

    def _search_for(
        self, cohort: Cohort, item: Item, view: View, found: dict[Subscription, None]
    ) -> None:
        meter = self._batch.meter
        shown = item.shown(view, meter)
        pairs: list[tuple[Probe, Subscription]] = []
        if cohort.placements and (self._index, view.key) not in self._searched:
            pairs += self._search_shared(cohort, Probe(shown, item.envelope), view)
        for index, org in cohort.tenant_indexes.items():
            meter.spend(2)
            account = self._batch.account(org)
            if not account.is_dropped and (index, view.key) not in self._searched:
                self._searched.add((index, view.key))
                account.credit(item.number)
                probe = Probe(shown, envelope_shown_to(org, item.envelope))
                pairs += charged_search(index, [probe], account, NO_LIMIT, meter) or ()
        for _, subscription in pairs:
            meter.spend(1)
            found[subscription] = None

    def _search_shared(
        self, cohort: Cohort, probe: Probe, view: View
    ) -> list[tuple[Probe, Subscription]]:
        """The index has other readers' filters too, so it may take longer than a scan would."""
        meter = self._batch.meter
        if cohort.scan_steps > _SCAN_STEPS_MAX:
            pairs = meter.within(cohort.scan_steps, lambda: self._index.search([probe], meter))
            if pairs is not None:
                self._searched.add((self._index, view.key))
                return pairs
        pairs = []
        for placement in cohort.placements:
            for subscription in placement.listed():
                pairs += find_by_scan(subscription, subscription.alternatives, [probe], meter)
        return pairs
