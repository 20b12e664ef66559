"""Reads the log for a tenant's request, in that org's share of the event loop and of the store."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from pubsub_proxy.base.fair_semaphore import FairSemaphore
from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.pins import Pins, agrees
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.sealing import LogDamaged
from pubsub_proxy.log.seek import position_at
from pubsub_schemas.limits import KIB

# A record is decrypted and decoded in one step with those that are read with it.
READ_BYTES = 256 * KIB

_BYTES_A_SECOND = 200_000_000  # About how fast the event loop does that.


class LogReader:
    def __init__(self, log: Log, scheduler: FairScheduler) -> None:
        self.log = log
        self._scheduler = scheduler
        self._reading = FairSemaphore()  # SQLite has one thread, which commits need too.

    async def read(self, org: str, first: int, bytes_wanted: int = READ_BYTES) -> list[Record]:
        """As `Log.read`."""
        async with self._reading.take(org):
            await self._scheduler.turn(org)
            # These cost nothing. A charge would make the org rest for another's large record.
            if records := self.log.cached(first, bytes_wanted):
                return records
            records = await self.log.read(first, bytes_wanted)
        self._scheduler.charge(org, sum(each.memory_bytes for each in records) / _BYTES_A_SECOND)
        return records

    async def read_each(self, org: str, numbers: Sequence[int], pins: Pins) -> Iterable[Record]:
        """The first one or more of those retained records, which may be in any order.

        All but the first are opened as the caller gets to them, so it must do that in its slices.
        """
        async with self._reading.take(org):
            opened = await self.log.read_each(numbers, pins)
            await self._scheduler.turn(org)
        with self._scheduler.timing(org):
            if (record := next(opened, None)) is not None:
                return chain([record], opened)
        record, *_ = await self.read(org, numbers[0], 0)
        if not agrees(record, pins):
            raise LogDamaged(record.number, "was replaced")
        return [record]

    async def position_at(self, org: str, time_ns: int) -> int:
        """A position that parts the retained events up to that time from the later ones."""
        return await position_at(self.log, time_ns, partial(self.read, org, bytes_wanted=0))
