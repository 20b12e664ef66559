"""Keeps the log in bounds: writes checkpoints, and trims what is past retention.

Any proxy of a log may do either. The order makes that safe: a checkpoint is on disk before the log
says so, the log is trimmed only below one, and records are deleted only after a trim record.
"""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from pubsub_proxy.log import entries
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.checkpoints import Checkpoint
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.store import Room
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.clock import SteadyClock, system_clocks
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.limits import KIB
from pubsub_schemas.times import SECOND_NS, format_time

_PERIOD_S = 0.5
_LONG_STOP_NS = 3600 * SECOND_NS
_WORTH_TRIMMING_BYTES = 256 * KIB

logger = logging.getLogger(__name__)


class Retention:
    """`trim_limit` gives the last record that may be dropped, which witnesses can hold back."""

    def __init__(
        self,
        log: Log,
        state: State,
        log_writer: LogWriter,
        trim_limit: Callable[[], Awaitable[int]],
    ) -> None:
        self._trim_limit = trim_limit
        self._log = log
        self._state = state
        self._log_writer = log_writer
        self._dropped_through = 0
        # A jump that has outlasted retention can be believed: what came before it has expired.
        settle_s = max(state.limits.retention_s, state.limits.clock_settle_s)
        self._clock = SteadyClock(system_clocks, settle_s)
        self.fault: Unavailable | None = None  # Why a step of the last round failed, if one did.

    async def run(self) -> NoReturn:
        """Each step is tried even if another fails, since it may be what frees the space."""
        trim_by_age_at_s = time.monotonic() + self._delay_after_start_s()
        while True:
            # At time 0 nothing is old, so during the delay the log is trimmed only by size.
            now_ns = self._clock.now_ns() if time.monotonic() >= trim_by_age_at_s else 0
            fault = None
            for step in self._maintain_store, self._probe_writes, partial(self._expire, now_ns):
                try:
                    await step()
                except Unavailable as error:
                    fault = error
            self.fault = fault
            # At random, so that proxies seldom do the same work at once.
            await asyncio.sleep(_PERIOD_S * random.uniform(0.5, 1.5))

    def _delay_after_start_s(self) -> int:
        """How long to give the operator to correct the clock, if it may be ahead.

        A clock that is ahead at a start cannot be told from a long stop. Either leaves events
        that are long past retention.
        """
        state, now_ns = self._state, self._clock.now_ns()
        if state.time_ns and now_ns - state.time_ns > _LONG_STOP_NS:
            logger.warning(
                "the clock says %s, and the log was last written at %s. That is right after a stop "
                "or a quiet time of that length. Otherwise correct the clock within %d s, before "
                "retention drops events by it, and then run `pubsub-sgx cluster rewind-time`",
                *(format_time(now_ns), format_time(state.time_ns), state.limits.clock_settle_s),
            )
        is_overdue = state.retention.expired(now_ns - _LONG_STOP_NS) != state.retention.expired(0)
        return state.limits.clock_settle_s if is_overdue else 0

    async def _maintain_store(self) -> None:
        await self._log.store.maintain(snapshot.estimated_size(self._state))
        # Records are deleted a round after their trim record, so that readers have moved on.
        if self._dropped_through < (through := self._log.start.number):
            await self._log.store.trim(through)
            self._dropped_through = through

    async def _probe_writes(self) -> None:
        """A load balancer sends no writes to a proxy whose writes fail, so it tries one itself."""
        if self._log_writer.write_fault is not None:
            await self._log_writer.submit(lambda *_: None, None)

    async def _expire(self, now_ns: int) -> None:
        log, index = self._log, self._state.retention
        await self._log_writer.read_barrier()
        if index.needs_checkpoint(now_ns):
            await self._checkpoint()
        if index.expired(now_ns):
            await self._log_writer.submit(partial(_trim, now_ns, await self._trim_limit()), None)
        # Records without events are trimmed along with the next event, but a full log takes none.
        has_no_event = not index.segments and index.loose_bytes >= _WORTH_TRIMMING_BYTES
        if has_no_event and log.store.room is not Room.AMPLE:
            head = LogStart(log.head_number, log.head_digest, index.log_start.last_event)
            if await self._trim_limit() >= head.number:
                await self._checkpoint()
                await self._log_writer.submit(partial(_trim_to, head), None)

    async def _checkpoint(self) -> None:
        log = self._log
        checkpoint = Checkpoint(log.head_number, log.head_digest, snapshot.capture(self._state))
        size = await log.save_checkpoint(checkpoint)
        await self._log_writer.submit(partial(_note_checkpoint, checkpoint.number, size), None)


def _note_checkpoint(number: int, size: int, _: State, pending: PendingRecord) -> None:
    pending.add(entries.Checkpointed(pending.time_ns, "", "", number, size))


def _trim(now_ns: int, limit: int, state: State, pending: PendingRecord) -> None:
    retention = state.retention
    limit = min(limit, retention.checkpoint_number)
    if ends := [end for end in retention.expired(now_ns) if end.number <= limit]:
        _trim_to(ends[-1], state, pending)


def _trim_to(log_start: LogStart, state: State, pending: PendingRecord) -> None:
    number, digest, last_event = log_start
    if number > state.retention.log_start.number:  # Another proxy may have been first.
        pending.add(entries.Trimmed(pending.time_ns, "", "", number, digest.hex(), last_event))
