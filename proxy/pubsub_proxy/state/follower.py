"""Keeps the state at the head of the log: it applies each record, whichever proxy wrote it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from pubsub_proxy.log.chain import Log, RecordMissing
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.sealing import UpgradeNeeded
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.clock import SteadyClock
from pubsub_proxy.state.model import Change, EventsRedated
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Unavailable

logger = logging.getLogger(__name__)


class LogFollower:
    """It runs beside the log writer, so no frame waits while a write queues for the writer token.

    A busy org on another proxy would otherwise add that wait to every org's deliveries here.
    """

    def __init__(self, log: Log, state: State, clock: SteadyClock) -> None:
        self._log = log
        self._state = state
        self._clock = clock
        # Whoever moves the head holds this: `advance_to`, `apply` and `Log.append` all need it.
        self.head_lock = asyncio.Lock()
        self._next_barrier: asyncio.Future[Unavailable | None] | None = None
        self._has_barrier = asyncio.Event()
        self.fault: Unavailable | None = None  # Why its last read failed, if it did.
        # Each is called with every record as it is applied, before any other task runs.
        self.listeners: list[Callable[[Record, list[Change]], None]] = []
        # The next record has been trimmed, or needs a later release. The proxy must stop serving
        # and restore its state anew, which in the second case fails and ends the process.
        self.fell_behind = asyncio.Event()

    async def restore(self) -> None:
        """Rebuilds the state from the checkpoint and the records after it. Call it before `run`."""
        snapshot.restore(self._state, await self._log.load_checkpoint())
        self._state.retention.checkpointed(self._log.head_number, 0)
        self._share_with_log()
        await self.advance_to(await self._log.look_ahead())

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            if self._log.store.shared:
                tasks.create_task(self._listen())
            while True:
                await self._has_barrier.wait()
                self._has_barrier.clear()
                barrier, self._next_barrier = self._next_barrier, None
                assert barrier is not None
                barrier.set_result(await self._try_to_reach(None))

    async def read_barrier(self) -> None:
        """Applies all that the store held when this was called. All who wait share one request."""
        if self._next_barrier is None:
            self._next_barrier = asyncio.get_running_loop().create_future()
            self._has_barrier.set()
        if error := await asyncio.shield(self._next_barrier):
            raise error

    async def advance_to(self, number: int) -> None:
        while self._log.head_number < number:
            for record in await self._log.advance():
                self.apply(record)

    def apply(self, record: Record) -> None:
        changes = apply_record(self._state, record)
        if EventsRedated() in changes:
            self._clock.settle_step_back()
        self._share_with_log()
        for listener in self.listeners:
            listener(record, changes)

    def check_if_behind(self, error: Unavailable) -> None:
        if isinstance(error, RecordMissing | UpgradeNeeded):
            self.fell_behind.set()

    async def _listen(self) -> NoReturn:
        store, heard = self._log.store, self._log.head_number
        while True:
            await store.wait_for(heard + 1)
            await self._try_to_reach(heard := store.heard)

    async def _try_to_reach(self, number: int | None) -> Unavailable | None:
        """With None, it asks the store for its last record. Returns why it failed, if it did."""
        try:
            last = await self._log.look_ahead() if number is None else number
            if last > self._log.head_number:
                async with self.head_lock:
                    await self.advance_to(last)
        except Unavailable as error:
            if self.fault is None or self.fault.detail != error.detail:
                logger.error("cannot read the log: %s", error)
            self.fault = error
            self.check_if_behind(error)
            return error
        self.fault = None
        return None

    def _share_with_log(self) -> None:
        """Copies to the log the parts of the state that its readers need."""
        self._log.start = self._state.retention.log_start
        self._log.rewinds = self._state.retention.rewinds
