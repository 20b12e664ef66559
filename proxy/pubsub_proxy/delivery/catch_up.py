"""Serves streams that are behind: reads a stretch of the log, and has it matched again for them.

That is one round. `Rounds` chooses which streams get the next.
"""

from __future__ import annotations

import asyncio
import logging
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from itertools import accumulate
from typing import NoReturn

from pubsub_proxy.base.scheduler import SHARED, FairScheduler
from pubsub_proxy.delivery.dispatcher import Dispatcher
from pubsub_proxy.delivery.indexed_rounds import IndexedRounds
from pubsub_proxy.delivery.lane import Round
from pubsub_proxy.delivery.lanes import Lanes
from pubsub_proxy.delivery.round_planning import start_round, start_round_of
from pubsub_proxy.delivery.sink import Close
from pubsub_proxy.delivery.stream import Stream, StreamState
from pubsub_proxy.log.chain import READ_BYTES
from pubsub_proxy.log.positions import next_record
from pubsub_proxy.log.reader import LogReader
from pubsub_proxy.log.records import Record
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.limits import KIB, MIB

TICK_S = 0.01

_PAUSE_AFTER_FAULT_S = 0.2
# A delayed stream reads every second, and all but the first few records are usually not due yet.
_DELAYED_READ_BYTES = 32 * KIB
_REST_BYTES = 12 * MIB  # In memory, where a request takes twice its size.
_STEP_ENTRIES = 1000

logger = logging.getLogger(__name__)


class CatchUp:
    def __init__(
        self,
        reader: LogReader,
        lanes: Lanes,
        indexed: IndexedRounds,
        dispatcher: Dispatcher,
        scheduler: FairScheduler,
        read_barrier: Callable[[], Awaitable[None]] | None,
        read_clock: Callable[[], int],
    ) -> None:
        self._read_clock = read_clock
        self._reader = reader
        self._log = reader.log
        self._lanes = lanes
        self._rounds = lanes.rounds
        self._indexed = indexed
        self._dispatcher = dispatcher
        self._scheduler = scheduler
        self._read_barrier = read_barrier
        self._tasks = asyncio.TaskGroup()
        self._solo_orgs: set[str] = set()  # Those that have a task for solo rounds.
        self._may_sweep, self._has_waiting = asyncio.Event(), asyncio.Event()
        self._is_running = False
        self._rounds.on_change = self._notice

    async def run(self) -> NoReturn:
        async with self._tasks:
            try:
                self._is_running = True
                self._tasks.create_task(self._tick())
                await self._start_sweeps()
            finally:
                self._is_running = False

    def follow_head(self) -> None:
        """Call it when the log has grown, since isolated streams stay out of the live lanes."""
        for org in self._rounds.isolated_orgs():
            self._start_solos(org)

    def _notice(self, stream: Stream) -> None:
        self._may_sweep.set()
        self._has_waiting.set()
        if stream.is_isolated or self._rounds.is_favoured(stream.org):
            self._start_solos(stream.org)

    async def _tick(self) -> NoReturn:
        while True:
            await self._has_waiting.wait()
            await asyncio.sleep(TICK_S)
            for stream in self._rounds.tick(self._lanes.head, self._lanes.reached):
                self._lanes.evict(stream)
            if self._rounds.favoured is not None:
                self._start_solos(self._rounds.favoured)
            self._may_sweep.set()
            if not self._rounds.has_waiting:
                self._has_waiting.clear()

    async def _start_sweeps(self) -> NoReturn:
        while True:
            await self._may_sweep.wait()
            await self._scheduler.turn(SHARED)
            self._may_sweep.clear()
            if leader := self._rounds.sweep_leader():
                if started := await self._start(leader, is_sweep=True):
                    self._tasks.create_task(self._run(started))
                else:
                    self._may_sweep.set()

    def _start_solos(self, org: str) -> None:
        if self._is_running and org not in self._solo_orgs:
            self._solo_orgs.add(org)
            self._tasks.create_task(self._run_solos(org))

    async def _run_solos(self, org: str) -> None:
        await self._scheduler.turn(org)
        while leader := self._rounds.solo_leader(org, self._lanes.head):
            if started := await self._start(leader, is_sweep=False):
                await self._run(started)
            await self._scheduler.turn(org)
        self._solo_orgs.remove(org)
        self._may_sweep.set()

    async def _start(self, leader: Stream, is_sweep: bool) -> Round | None:
        if (after := leader.queued) >= self._lanes.head:
            self._lanes.place(leader)
            return None
        if self._indexed.suits(leader):
            if is_sweep:  # Other orgs would wait for its lookups.
                self._lanes.evict(leader, isolate=True)
                return None
            selected = await self._indexed.select(leader)
            leader.is_isolated = False  # If its filters are costly too, a matcher will say so.
            if selected is not None:
                is_unmoved = leader.queued == after
                return start_round_of(self._lanes, leader, *selected) if is_unmoved else None
        records = await self._read(after, leader)
        with self._scheduler.timing(SHARED if is_sweep else leader.org):
            if not records or leader.queued != after:
                return None
            if more := self._rounds.stretches(leader, is_sweep) - 1:
                records += self._cached_after(records[-1].number, more * READ_BYTES)
            if not is_sweep and not leader.is_isolated:
                records += self._rest_if_short(records[-1].number)
            rewinds, now_ns = self._log.rewinds, self._read_clock()
            return start_round(self._lanes, leader, is_sweep, records, rewinds, now_ns)

    def _rest_if_short(self, last: int) -> list[Record]:
        """All records after that one, or none if they are too many to be planned in one step."""
        count = self._log.head_number - last
        rest = self._cached_after(last, _REST_BYTES) if count <= _STEP_ENTRIES else []
        return rest if len(rest) == count else []

    def _cached_after(self, last: int, bytes_wanted: int) -> list[Record]:
        """The next records that are in memory, as far as one step can plan their entries."""
        records = self._log.cached(last + 1, bytes_wanted)
        totals = list(accumulate(len(each.entries) for each in records))
        return records[: bisect_right(totals, _STEP_ENTRIES)]

    async def _run(self, started: Round) -> None:
        await self._dispatcher.run(started)
        # Only a stream that joins the live lanes is sent anything at the end: what it has held.
        may_write = any(stream.state is StreamState.JOINING for stream in started.streams)
        read_barrier = self._read_barrier if may_write else None
        await self._scheduler.run(started.org, self._lanes.end_round(started), read_barrier)
        self._may_sweep.set()

    async def _read(self, after: int, leader: Stream) -> list[Record]:
        """Empty if the log cannot give them. Streams that need them get a gap, or are closed."""
        try:
            if after >= self._log.start.position:
                records = await self._read_for(leader, next_record(after))
                # If they were trimmed meanwhile, the erasures that hid some of them are gone.
                if after >= self._log.start.position:
                    return records
        except Unavailable as error:
            if after >= self._log.start.position:  # Otherwise they were trimmed during the read.
                logger.error("cannot serve streams: %s", error)
                for stream in [each for each in self._rounds.idle() if each.queued == after]:
                    self._lanes.interrupt(stream, Close.after(error))
                await asyncio.sleep(_PAUSE_AFTER_FAULT_S)
                return []
        self._lanes.follow_trim(self._log.start)
        return []

    async def _read_for(self, leader: Stream, first: int) -> list[Record]:
        if leader.delay_s:
            return await self._reader.read(leader.org, first, _DELAYED_READ_BYTES)
        return await self._log.read(first)
