"""Reads the batches that the lanes ask for, sends them to the matchers, and lands the answers."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn, TypeVar

from pubsub_proxy.delivery.budget import MatchingBudget
from pubsub_proxy.delivery.gather import gather
from pubsub_proxy.delivery.lanes import Flight, Lanes
from pubsub_proxy.delivery.stream import Close, Stream
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.positions import next_record
from pubsub_proxy.matching import messages
from pubsub_proxy.matching.batch import MatchBatch
from pubsub_proxy.matching.pool import Outcome, Pool
from pubsub_proxy.matching.quarantine import Quarantine
from pubsub_proxy.matching.readers import Readers
from pubsub_schemas.errors import Unavailable

T = TypeVar("T")

_READ_RETRY_S = 0.2

logger = logging.getLogger(__name__)


class _Return(NamedTuple):
    outcome: asyncio.Future[Outcome] | None  # None if there was nothing to ask.
    landed: asyncio.Future[None]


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
        self._returns: deque[_Return] = deque()  # One for each of the lanes' flights.
        self._absent: tuple[int, list[int]] = -1, []
        self._live_work = asyncio.Event()
        self._lagging_work = asyncio.Event()
        self._landing_work = asyncio.Event()
        self.revision = 0  # of the policies and subscriptions that the matchers have been sent
        self.listeners: list[Callable[[], None]] = []  # Told when the live lane may have moved.
        pool.listeners.append(self.wake)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send_live())
            tasks.create_task(self._send_lagging())
            tasks.create_task(self._land())

    def wake(self) -> None:
        self._live_work.set()
        self._lagging_work.set()

    def wake_live(self) -> None:
        self._live_work.set()

    def landings(self) -> list[asyncio.Future[None]]:
        """A future for each flight that is out, done once it has landed."""
        return [each.landed for each in self._returns]

    async def _send_live(self) -> NoReturn:
        while True:
            after = await self._next(self._live_work, self._next_live)
            if batch := await self._read(after, self._lanes.live_events_max):
                bypassed = self._quarantine.is_suspect(batch)
                self._multicast(self._lanes.depart_live(batch, self.revision, bypassed))

    def _next_live(self, head: int) -> int | None:
        after = self._lanes.next_live(head)
        for listener in self.listeners:
            listener()
        return after

    async def _send_lagging(self) -> NoReturn:
        while True:
            leader = await self._next(self._lagging_work, self._lanes.next_lagging)
            if batch := await self._read(leader.queued, self._lanes.lagging_events_max):
                on_trial = self._quarantine.is_suspect(batch)
                if on_trial and self._quarantine.is_fatal(batch, leader.org):
                    logger.error("an event keeps killing matchers; streams get a gap in its place")
                    self._lanes.pass_over(batch, leader.org)
                else:
                    flight = self._lanes.depart_lagging(batch, self.revision, leader, on_trial)
                    self._multicast(flight)

    async def _next(self, work: asyncio.Event, pick: Callable[[int], T | None]) -> T:
        while not self._pool.ready or (picked := pick(self._log.head)) is None:
            work.clear()
            await work.wait()
        return picked

    async def _read(self, after: int, events_max: int) -> MatchBatch | None:
        try:
            if after >= self._log.start.position:
                records = await self._log.read(next_record(after))
                cut = partial(MatchBatch, records, after, rewinds=self._log.rewinds)
                batch = cut(events_max)
                safe = self._quarantine.safe_count(batch)
                return batch if safe == len(batch.events) else cut(safe)
        except Unavailable as error:
            if after >= self._log.start.position:
                logger.error("cannot serve streams: %s", error)
                for stream in self._lanes.waiting_for(after):
                    self._lanes.halt(stream, Close.after(error))
                await asyncio.sleep(_READ_RETRY_S)
                return None
        self._lanes.follow_trim(self._log.start)
        self.wake()
        return None

    def _multicast(self, flight: Flight | None) -> None:
        if flight is None:
            return
        outcome = None
        if flight.batch.events and not flight.bypassed:
            only, without = None, []
            if flight.lagging is None:
                without = self._absent_readers()
            else:
                only = list({self._readers.by_stream[each].number for each in flight.lagging})
            terms = messages.Terms(only, without, flight.follows, *self._budget.terms())
            outcome = self._pool.ask(messages.match(flight.batch.runs, flight.batch.events, terms))
        self._returns.append(_Return(outcome, asyncio.get_running_loop().create_future()))
        self._landing_work.set()

    def _absent_readers(self) -> list[int]:
        if self._absent[0] != self._lanes.moves:
            counts = Counter(self._readers.by_stream[each] for each in self._lanes.absent())
            numbers = [reader.number for reader, n in counts.items() if n == reader.stream_count]
            self._absent = self._lanes.moves, numbers
        return self._absent[1]

    async def _land(self) -> NoReturn:
        while True:
            while not self._returns:
                self._landing_work.clear()
                await self._landing_work.wait()
            outcome, landed = self._returns[0]
            if outcome is None:
                self._lanes.land(0, ())
            else:
                self._deliver(self._lanes.flights[0], await outcome)
            self._returns.popleft()
            landed.set_result(None)
            self.wake()
            await asyncio.sleep(0)  # Sockets take this batch before the next can fill an outbox.

    def _deliver(self, flight: Flight, outcome: Outcome) -> None:
        done = min((answer.events_done for answer in outcome.answers), default=0)
        if outcome.killed:
            self._quarantine.killed(flight.batch, flight.org)
        elif done:
            self._quarantine.survived(flight.batch, flight.org)
        if not outcome.answers:
            self._lanes.void(flight)
        readers, cursors = self._readers.by_number, self._log.cursors
        self._lanes.land(done, gather(flight.batch, outcome, done, readers, cursors))
        for answer in outcome.answers:
            self._budget.charge(answer)
        if (rest_s := self._budget.rest_s(outcome.answers)) and not self._lanes.resting:
            self._lanes.resting = True
            asyncio.get_running_loop().call_later(rest_s, self._end_rest)

    def _end_rest(self) -> None:
        self._lanes.resting = False
        self._lagging_work.set()
