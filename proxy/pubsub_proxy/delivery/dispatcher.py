"""The I/O around `Lanes`: reads each batch from the log, asks the matchers, and awaits answers."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NoReturn, TypeVar

from pubsub_proxy.delivery.budget import MatchingBudget
from pubsub_proxy.delivery.gather import gather
from pubsub_proxy.delivery.lanes import InFlightBatch, Lanes
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import Stream
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.positions import next_record
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.batch import MatchBatch
from pubsub_proxy.matching.pool import Outcome, Pool
from pubsub_proxy.matching.quarantine import Quarantine
from pubsub_proxy.matching.readers import Readers
from pubsub_schemas.errors import Unavailable

T = TypeVar("T")

_PAUSE_AFTER_FAULT_S = 0.2

logger = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, log: Log, pool: Pool, readers: Readers[Stream], lanes: Lanes, budget: MatchingBudget
    ) -> None:
        self._log = log
        self._pool = pool
        self._readers = readers
        self._lanes = lanes
        self._budget = budget
        self._quarantine = Quarantine()
        self._absent: tuple[int, list[int]] = -1, []  # A cache, with the lanes' version.
        self._live_work = asyncio.Event()
        self._catch_up_work = asyncio.Event()
        self._has_in_flight = asyncio.Event()
        self.revision = 0  # of the policies and subscriptions that the matchers have been sent
        self.listeners: list[Callable[[], None]] = []  # Called when the live lane may have moved.
        pool.listeners.append(self.wake)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._dispatch_live())
            tasks.create_task(self._dispatch_catch_up())
            tasks.create_task(self._complete())

    def wake(self) -> None:
        self._live_work.set()
        self._catch_up_work.set()

    def wake_live(self) -> None:
        self._live_work.set()

    async def _dispatch_live(self) -> NoReturn:
        while True:
            after = await self._next(self._live_work, self._next_live)
            if batch := await self._read(after, self._lanes.live_events_max):
                # An event that may kill matchers is left to the catch-up lane, one org at a time.
                bypassed = self._quarantine.is_suspect(batch)
                self._ask(self._lanes.dispatch_live(batch, self.revision, bypassed))

    def _next_live(self, head: int) -> int | None:
        after = self._lanes.next_live(head)
        for listener in self.listeners:
            listener()
        return after

    async def _dispatch_catch_up(self) -> NoReturn:
        lanes = self._lanes
        while True:
            leader = await self._next(self._catch_up_work, lanes.next_catch_up)
            if batch := await self._read(leader.queued, lanes.catch_up_events_max):
                is_suspect = self._quarantine.is_suspect(batch)
                if is_suspect and self._quarantine.is_fatal(batch, leader.org):
                    logger.error("an event keeps killing matchers; streams get a gap in its place")
                    lanes.skip_event(batch, leader.org)
                else:
                    self._ask(lanes.dispatch_catch_up(batch, self.revision, leader, is_suspect))

    async def _next(self, work: asyncio.Event, pick: Callable[[int], T | None]) -> T:
        """Waits until every partition has a matcher, and `pick` finds work up to the log's head."""
        while not self._pool.ready or (picked := pick(self._log.head)) is None:
            work.clear()
            await work.wait()
        return picked

    async def _read(self, after: int, events_max: int) -> MatchBatch | None:
        """None if the log cannot give it. The streams that need it get a gap, or are closed."""
        try:
            if after >= self._log.start.position:
                records = await self._log.read(next_record(after))
                cut = partial(MatchBatch, records, after, rewinds=self._log.rewinds)
                batch = cut(events_max)
                safe = self._quarantine.safe_count(batch)
                return batch if safe == len(batch.events) else cut(safe)
        except Unavailable as error:
            if after >= self._log.start.position:  # Otherwise it was trimmed during the read.
                logger.error("cannot serve streams: %s", error)
                for stream in self._lanes.waiting_for(after):
                    self._lanes.interrupt(stream, Close.after(error))
                await asyncio.sleep(_PAUSE_AFTER_FAULT_S)
                return None
        self._lanes.follow_trim(self._log.start)
        self.wake()
        return None

    def _ask(self, sent: InFlightBatch | None) -> None:
        if sent is None:
            return
        if sent.batch.events and not sent.bypassed:
            only, without = None, []
            if sent.catching_up is None:
                without = self._absent_readers()
            else:
                only = list({self._readers.by_stream[each].number for each in sent.catching_up})
            terms = messages.Terms(only, without, sent.follows, *self._budget.terms())
            sent.outcome = self._pool.ask(messages.match(sent.batch.runs, sent.batch.events, terms))
        self._has_in_flight.set()

    def _absent_readers(self) -> list[int]:
        """The readers that have no stream which could use a live batch's matches."""
        if self._absent[0] != self._lanes.version:
            counts = Counter(self._readers.by_stream[each] for each in self._lanes.absent())
            numbers = [reader.number for reader, n in counts.items() if n == reader.stream_count]
            self._absent = self._lanes.version, numbers
        return self._absent[1]

    async def _complete(self) -> NoReturn:
        while True:
            while not self._lanes.in_flight:
                self._has_in_flight.clear()
                await self._has_in_flight.wait()
            oldest = self._lanes.in_flight[0]
            if oldest.outcome is None:
                self._lanes.complete(0, ())
            else:
                self._deliver(oldest, await oldest.outcome)
            self.wake()
            await asyncio.sleep(0)  # Sessions send this batch before the next can fill an outbox.

    def _deliver(self, sent: InFlightBatch, outcome: Outcome) -> None:
        # Each matcher may have stopped at another event. The rest of the batch is sent again.
        done = min((answer.events_done for answer in outcome.answers), default=0)
        if outcome.killed:
            self._quarantine.killed(sent.batch, sent.org)
        elif done:
            self._quarantine.survived(sent.batch, sent.org)
        if not outcome.answers:
            self._lanes.void(sent)
        readers, cursors = self._readers.by_number, self._log.cursors
        self._lanes.complete(done, gather(sent.batch, outcome, done, readers, cursors))
        for answer in outcome.answers:
            self._budget.charge(answer)
        if (pause_s := self._budget.throttle_s(outcome.answers)) and not self._lanes.throttled:
            self._lanes.throttled = True
            asyncio.get_running_loop().call_later(pause_s, self._end_throttle)

    def _end_throttle(self) -> None:
        self._lanes.throttled = False
        self._catch_up_work.set()
