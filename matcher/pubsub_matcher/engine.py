"""Matches a batch: says which reader gets which event, and in which view.

Events go through in chunks. Candidates come from the shared index, from tenant indexes, and from
the unindexed subscriptions, each of which is asked only if the batch can reach one of its readers.
For views that transform, the indexes are searched with the projected event instead. The verifier
then checks each candidate against the policies and the rest of its filter.
"""

from __future__ import annotations

from functools import lru_cache, partial

from pubsub_matcher.access import Access
from pubsub_matcher.answers import ANSWER_S, AnswerBuilder, NoRoom
from pubsub_matcher.batch import Batch, Loaded
from pubsub_matcher.cohorts import CohortCache
from pubsub_matcher.equivalent_readers import ClassCache
from pubsub_matcher.erasures import Erasures
from pubsub_matcher.first_pass import FirstPass
from pubsub_matcher.grants import Grants
from pubsub_matcher.index import Catalog, Index
from pubsub_matcher.items import Chunk
from pubsub_matcher.projected_search import ProjectedSearch
from pubsub_matcher.queries import QueryMatching, parse_query
from pubsub_matcher.registers import Registers
from pubsub_matcher.shared_index import SharedIndexSearch
from pubsub_matcher.subscriptions import Subscriptions
from pubsub_matcher.tenant_index import TenantIndexSearch, tenant_index_searches
from pubsub_matcher.tenants import Subscription
from pubsub_matcher.unindexed import UnindexedSearch
from pubsub_matcher.verifier import Verifier
from pubsub_matcher.versions import Snapshot, Versions
from pubsub_matcher.work import WorkMeter
from pubsub_schemas.link import Answer, Run, Scope

# A query comes again with each of its batches, so the last few small ones are kept parsed.
_QUERIES_KEPT, _KEPT_QUERY_BYTES = 16, 256 * 1024


class Engine:
    """All that one proxy has loaded."""

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter
        catalog = Catalog(meter)
        self.versions = Versions()
        self.grants = Grants(catalog, self.versions, meter)
        self.subscriptions = Subscriptions(catalog, self.versions, meter)
        self.registers = Registers(self.versions, meter)
        self.erasures = Erasures(catalog, self.versions, meter)
        self._loaded = Loaded(self.subscriptions, self.grants, self.registers, self.erasures)
        self._caches = ClassCache(), CohortCache()
        self._kept_query = lru_cache(_QUERIES_KEPT)(partial(parse_query, meter=meter))

    def match(self, snapshot: Snapshot, runs: list[Run], body: bytes, scope: Scope) -> Answer:
        batch = Batch(runs, scope, snapshot, self._loaded, self._meter)
        builder = AnswerBuilder(self._meter)
        matching = _Matching(self.subscriptions.index, *self._caches, builder, batch)
        answer = builder.finish(matching.run(body))
        costly, left_out = batch.costly(), set(builder.left_out)
        for account in costly:
            if account.is_dropped:
                left_out.update(reader.number for reader in batch.readers_of(account.org))
        orgs = sorted(account.org for account in costly)
        return answer._replace(costly=orgs, left_out=list(left_out)) if orgs or left_out else answer

    def query(
        self, snapshot: Snapshot, runs: list[Run], body: bytes, scope: Scope, with_views: bool
    ) -> Answer:
        line, _, events = body.partition(b"\n")
        is_small = len(line) <= _KEPT_QUERY_BYTES
        query = self._kept_query(line) if is_small else parse_query(line, self._meter)
        batch = Batch(runs, scope, snapshot, self._loaded, self._meter)
        return QueryMatching(query, with_views, batch).answer(events)


class _Matching:
    def __init__(
        self,
        index: Index[Subscription],
        class_cache: ClassCache,
        cohort_cache: CohortCache,
        builder: AnswerBuilder,
        batch: Batch,
    ) -> None:
        self._builder = builder
        self._batch = batch
        access = Access(batch)
        self._searches: list[SharedIndexSearch | TenantIndexSearch] = []
        self._searches += tenant_index_searches(access, batch)
        self._unindexed = None
        if batch.directory.unindexed:
            unindexed = UnindexedSearch(access, class_cache, batch)
            self._unindexed = unindexed if unindexed.is_needed else None
        copies = self._unindexed.classes.copies if self._unindexed else {}
        self._verifier = Verifier(access, builder, copies, batch)
        self._projected = None
        if any(map(batch.grants.projecting, batch.publishers)):
            projected = ProjectedSearch(index, access, self._verifier.view_of, cohort_cache, batch)
            self._projected = projected if projected.is_needed else None
        self._first_pass = FirstPass(batch) if self._projected and FirstPass.suits(batch) else None
        if batch.directory.shared:
            placements = self._first_pass.placements if self._first_pass else None
            if (shared := SharedIndexSearch(index, batch, placements)).is_needed():
                self._searches.append(shared)
        self._done = 0

    def run(self, body: bytes) -> int:
        """Returns the number of events that are done."""
        batch = self._batch
        if not self._searches and self._unindexed is None and self._projected is None:
            return len(batch.envelopes)
        try:
            for chunk in batch.chunks(body):
                while self._done < chunk.stop:
                    if not self._advance(chunk):
                        return self._done
        except NoRoom:
            pass
        return self._done

    def _advance(self, chunk: Chunk) -> bool:
        """Searches for some events and verifies them. Returns False if the answer must end."""
        meter, start = self._batch.meter, self._done
        before = meter.steps()
        stop = min([search.advance(chunk, start) for search in self._searches], default=chunk.stop)
        # Ending the answer wastes the search for the events that are left. So before time can end
        # it, verifying gets as many steps as the search took.
        steps_due = 2 * meter.steps() - before
        for item in chunk.between(start, stop):
            if self._unindexed is not None:
                self._verifier.verify_unindexed(self._unindexed.readers(item, chunk), item, chunk)
            if item.candidates is not None:
                self._verifier.verify_candidates(item, chunk)
            if self._projected and (self._first_pass is None or self._first_pass.admits(item)):
                self._verifier.verify_projected(self._projected.search(item, chunk), item, chunk)
            self._batch.memo.clear()
            self._done += 1
            if self._builder.end_event() or (meter.busy_s > ANSWER_S and meter.steps() > steps_due):
                return False
        return meter.busy_s <= ANSWER_S
