"""Says which reader gets which event of a batch, and in which view."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator

from pubsub_matcher.annex import AnnexSearch
from pubsub_matcher.answers import ANSWER_BYTES_MAX, AnswerBuilder
from pubsub_matcher.broad import broad_readers
from pubsub_matcher.grants import Grants
from pubsub_matcher.index import Catalog
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.judge import Judge
from pubsub_matcher.stopwatch import Budget, Overrun, Stopwatch
from pubsub_matcher.subscriptions import Reader, Subscriptions
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience
from pubsub_schemas.identity import Owner
from pubsub_schemas.link import Answer, Run
from pubsub_schemas.paths import Event

_CHUNK_EVENTS_MAX = 256
# Chunks are smaller where the index is large, in case every event finds all of it.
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
        """The answer is for `only` those readers or, failing that, for all `without` these."""

        def wanted(reader: Reader) -> bool:
            return reader.number not in without if only is None else reader.number in only

        stopwatch = self._stopwatch
        stopwatch.start(budget)
        positions = [run.position + i for run in runs for i in range(run.length)]
        answer = AnswerBuilder(self._answer_bytes_max, stopwatch)
        annexes = [
            AnnexSearch(party, wanted, self.grants, answer, stopwatch)
            for party in self.subscriptions.annexed
        ]
        judge = Judge(self.grants, wanted, positions, answer, stopwatch, bool(annexes))
        candidates_max = max(1, self.subscriptions.index.size)
        size = max(1, min(_CHUNK_EVENTS_MAX, _CHUNK_CANDIDATES_MAX // candidates_max))
        try:
            for items in _chunks(runs, events, size):
                if (last := self._match_chunk(Chunk(items, stopwatch), annexes, judge)) is not None:
                    return answer.finish(last.number + 1)
        except Overrun as overrun:
            return answer.finish(stopwatch.event, (overrun.org,))
        return answer.finish(len(positions))

    def _match_chunk(self, chunk: Chunk, annexes: list[AnnexSearch], judge: Judge) -> Item | None:
        """Gives the item that ends the answer, if one does."""
        stopwatch = self._stopwatch
        for item, subscription in self.subscriptions.index.search(chunk.items):
            item.add(subscription)
        broad = broad_readers(chunk, self.grants, self.subscriptions.broad_readers, stopwatch)
        start, last = chunk.start, None
        while start < chunk.stop and last is None:
            stopwatch.event = start
            stop = min([annex.advance(chunk, start) for annex in annexes], default=chunk.stop)
            last = judge.judge(chunk.items[start - chunk.start : stop - chunk.start], chunk, broad)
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
