"""Matches a batch: says which reader gets which event, and in which view.

Events go through in chunks. Candidates come from the shared index, from any tenant indexes, and
from the unindexed subscriptions. The verifier then checks each candidate against the policies and
the rest of its filter.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator

from pubsub_matcher.answers import ANSWER_BYTES_MAX, AnswerBuilder
from pubsub_matcher.grants import Grants
from pubsub_matcher.index import Catalog
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stopwatch import Budget, Overrun, Stopwatch
from pubsub_matcher.subscriptions import ReaderState, Subscriptions
from pubsub_matcher.tenant_index import TenantIndexSearch
from pubsub_matcher.unindexed import unindexed_readers
from pubsub_matcher.verifier import Verifier
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import Answer, Run
from pubsub_schemas.paths import Event

_CHUNK_EVENTS_MAX = 256
# Chunks are smaller when the index is large, to bound memory if every event matches all of it.
_CHUNK_CANDIDATES_MAX = 16_000_000
_NO_BUDGET = Budget()


class Engine:
    def __init__(
        self, clock_s: Callable[[], float], answer_bytes_max: int = ANSWER_BYTES_MAX
    ) -> None:
        self._stopwatch = Stopwatch(clock_s)
        self._answer_bytes_max = answer_bytes_max
        catalog = Catalog(self._stopwatch)
        self.grants = Grants(catalog)
        self.subscriptions = Subscriptions(catalog)

    def match(
        self,
        runs: list[Run],
        events: Iterable[Event],
        only: Collection[int] | None = None,
        without: Collection[int] = (),
        budget: Budget = _NO_BUDGET,
    ) -> Answer:
        """Matches for the readers in `only` or, if that is None, for all but those in `without`."""

        def wanted(reader: ReaderState) -> bool:
            return reader.number not in without if only is None else reader.number in only

        stopwatch = self._stopwatch
        stopwatch.start(budget)
        positions = [run.position + i for run in runs for i in range(run.length)]
        answer = AnswerBuilder(self._answer_bytes_max, stopwatch)
        tenant_searches = [
            TenantIndexSearch(tenant, wanted, self.grants, answer, stopwatch)
            for tenant in self.subscriptions.isolated_tenants
        ]
        verifier = Verifier(
            self.grants, wanted, positions, answer, stopwatch, bool(tenant_searches)
        )
        candidates_max = max(1, self.subscriptions.index.size)
        size = max(1, min(_CHUNK_EVENTS_MAX, _CHUNK_CANDIDATES_MAX // candidates_max))
        try:
            for items in _chunks(runs, events, size):
                if (
                    last := self._match_chunk(Chunk(items, stopwatch), tenant_searches, verifier)
                ) is not None:
                    return answer.finish(last.number + 1)
        except Overrun as overrun:
            return answer.finish(stopwatch.event, (overrun.org,))
        return answer.finish(len(positions))

    def _match_chunk(
        self, chunk: Chunk, tenant_searches: list[TenantIndexSearch], verifier: Verifier
    ) -> Item | None:
        """Returns the last item matched if the answer must end early, and otherwise None."""
        stopwatch = self._stopwatch
        for item, subscription in self.subscriptions.index.search(chunk.items):
            item.add(subscription)
        unindexed = unindexed_readers(
            chunk, self.grants, self.subscriptions.unindexed_readers, stopwatch
        )
        start, last = chunk.start, None
        while start < chunk.stop and last is None:
            stopwatch.event = start
            stop = min(
                [search.advance(chunk, start) for search in tenant_searches], default=chunk.stop
            )
            last = verifier.verify(
                chunk.items[start - chunk.start : stop - chunk.start], chunk, unindexed
            )
            start = stop
        return last


def _chunks(runs: list[Run], events: Iterable[Event], size: int) -> Iterator[list[Item]]:
    items: list[Item] = []
    stop, remaining = 0, iter(events)
    for run in runs:
        to = None if run.to is None else frozenset(map(Audience, run.to))
        envelope = Envelope(Owner(run.org, run.name), run.time_ns, to)
        start, stop = stop, stop + run.length
        for number in range(start, stop):
            items.append(Item(next(remaining), envelope, number))
            if len(items) == size:
                yield items
                items = []
    if items:
        yield items
