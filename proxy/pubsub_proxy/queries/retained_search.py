"""Finds, for some topics of one org, the last retained message on each that a reader sees.

It starts from each topic's last record, and follows the links to earlier ones only for as long as
the reader may not see what it finds. So it reads no record but those with such a message.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import aclosing
from heapq import heappop, heappush
from typing import NamedTuple

from pubsub_proxy.base.scheduler import FairScheduler, Steps
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.entries import PublishedRetained
from pubsub_proxy.log.messages import void_from_ns
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.rewinds import corrected_time
from pubsub_proxy.matching.batch import EVENTS_MAX
from pubsub_proxy.matching.ranges import Ranges, Stretch
from pubsub_proxy.queries.latest import passes_having
from pubsub_proxy.queries.matching import Matching
from pubsub_schemas.limits import MIB

_OnLink = Callable[[str, int], None]  # Is given a topic, and the earlier record that has it.

_ROUND_BYTES = 4 * MIB  # Of records. They are read twice, so they should still be in the cache.


class Wanted(NamedTuple):
    record: int  # The last that has a retained message on the topic.
    earliest_ns: float  # The reader can see no earlier one.


class Winner(NamedTuple):
    topic: str
    position: int
    size: int
    void_from_ns: float  # When it expires.


class SearchContext(NamedTuple):
    log: Log
    scheduler: FairScheduler
    matching: Matching  # By topic, and with erased events.
    payer: str  # The reader's org.
    through: int  # Later messages do not count.


class RetainedSearch:
    def __init__(
        self, context: SearchContext, ranges: Ranges, org: str, wanted: dict[str, Wanted]
    ) -> None:
        self._log, self._scheduler, self._matching, self._payer, self._through = context
        self._ranges = ranges
        self._org = org
        self._open = wanted  # The topics that have no answer yet.
        self._to_read: dict[int, set[str]] = {}  # By record: the topics to look for in it.
        self._newest_first: list[int] = []  # A heap of those records' numbers, negated.
        for topic, each in wanted.items():
            self._follow(topic, each.record)

    async def winners(self) -> list[Winner]:
        """By topic. One that is erased, is skipped or fails `having` is left out."""
        # Most often the last message is the answer, so the first pass only notes the links.
        previous: dict[str, int] = {}
        found = await self._pass(previous.__setitem__)
        for topic in previous.keys() & self._open.keys():
            self._follow(topic, previous[topic])
        return sorted(found + await self._pass(self._follow))

    async def _pass(self, on_link: _OnLink) -> list[Winner]:
        found, count = list[Winner](), len(self._open)
        while self._open and self._newest_first:
            if candidates := await self._candidates(count, on_link):
                found += await self._decide(candidates)
            count = min(2 * count, EVENTS_MAX)
        return found

    async def _candidates(self, count: int, on_link: _OnLink) -> dict[int, str]:
        """About so many of the newest messages that have not been tried: each topic by position."""
        candidates, size = dict[int, str](), 0
        while self._newest_first and len(candidates) < count and size < _ROUND_BYTES:
            number = -heappop(self._newest_first)
            topics = self._to_read.pop(number) & self._open.keys()
            if topics and number > self._log.start.number:
                record = await self._ranges.record(number)
                steps = self._among(record, topics, on_link)
                candidates |= await self._scheduler.run(self._payer, steps)
                size += record.memory_bytes
        return candidates

    def _among(self, record: Record, topics: set[str], on_link: _OnLink) -> Steps[dict[int, str]]:
        found = {}
        for entry, first, _ in record.publications():
            if entry.org != self._org or not isinstance(entry, PublishedRetained):
                continue
            time_ns = corrected_time(self._log.rewinds, record.number, entry.time_ns)
            for index, topic, previous in entry.retained:
                if topic in topics and time_ns >= self._open[topic].earliest_ns:
                    on_link(topic, previous)
                    if first + index <= self._through:
                        found[first + index] = topic
                    yield
            yield
        return found

    def _follow(self, topic: str, number: int) -> None:
        if number not in self._to_read:
            heappush(self._newest_first, -number)
        self._to_read.setdefault(number, set()).add(topic)

    async def _decide(self, candidates: dict[int, str]) -> list[Winner]:
        last: dict[str, Winner | None] = {}
        chosen = self._ranges.batches(Stretch.of(sorted(candidates)))
        async with aclosing(self._matching.hits(chosen, True)) as batches:
            async for hits in batches:
                with self._scheduler.timing(self._payer):
                    for hit in hits:
                        topic, line = candidates[hit.position], hit.line
                        void_ns = void_from_ns(line, hit.span.run.time_ns)
                        winner = Winner(topic, hit.position, len(line), void_ns)
                        last[topic] = winner if passes_having(hit) else None
        for topic in last:
            del self._open[topic]
        return [each for each in last.values() if each is not None]
