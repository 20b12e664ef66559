"""Keeps the log in bounds: writes checkpoints, and trims what is past retention.

Any proxy of a log may do either. The order makes that safe: a checkpoint is on disk before the log
says so, the log is trimmed only below one, and records go only after a trim record.
"""

from __future__ import annotations

import asyncio
import logging
import random
import time
from functools import partial
from typing import NoReturn

from pubsub_proxy.log import records
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.checkpoints import Checkpoint
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.store import Room
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.clock import RetentionClock, SteadyClock
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.limits import KIB
from pubsub_schemas.times import format_time

_PERIOD_S = 0.5
_RETRY_S = 1
_WORTH_TRIMMING_BYTES = 256 * KIB

logger = logging.getLogger(__name__)


async def keep_up(log: Log, state: State, log_writer: LogWriter, clock: SteadyClock) -> NoReturn:
    dropped, failing = 0, False
    retention_clock = _start_retention_clock(state, clock.now_ns())
    started_ns = time.monotonic_ns()
    while True:
        try:
            await log.store.maintain(snapshot.estimated_size(state))
            # At random, so that proxies seldom do the same work at once.
            await asyncio.sleep(_PERIOD_S * random.uniform(0.5, 1.5))
            # A round after the trim record, so that other proxies have stopped reading there.
            if dropped < (through := log.start.number):
                await log.store.trim(through)
                dropped = through
            await log_writer.read_barrier()
            # A load balancer sends no writes to a proxy whose writes fail, so it tries one itself.
            if log_writer.write_fault is not None:
                await log_writer.submit(lambda *_: None, None)
            now_ns = retention_clock.now_ns(clock.now_ns(), time.monotonic_ns() - started_ns)
            await _checkpoint_and_trim(log, state, log_writer, now_ns)
            failing = False
        except Unavailable as error:
            if not failing:
                logger.warning("cannot checkpoint or trim the log yet: %s", error)
            failing = True
            await asyncio.sleep(_RETRY_S)


def _start_retention_clock(state: State, now_ns: int) -> RetentionClock:
    clock = RetentionClock(now_ns, state.time_ns, state.limits.clock_settle_s)
    if clock.wait_ns:
        logger.warning(
            "the clock says %s, and the log was last written at %s. That is right after a stop or "
            "a quiet time of that length. Otherwise correct the clock within %d s, before "
            "retention drops events by it, and then run `pubsub-sgx cluster rewind-time`",
            *(format_time(now_ns), format_time(state.time_ns), state.limits.clock_settle_s),
        )
    return clock


async def _checkpoint_and_trim(log: Log, state: State, log_writer: LogWriter, now_ns: int) -> None:
    retention = state.retention
    if retention.needs_checkpoint(now_ns):
        await _checkpoint(log, state, log_writer)
    if retention.expired(now_ns):
        await log_writer.submit(partial(_trim, now_ns), None)
    # Records without events normally go with the next event, and a full log takes none.
    holds_no_event = not retention.segments and retention.loose_bytes >= _WORTH_TRIMMING_BYTES
    if holds_no_event and log.store.room is not Room.AMPLE:
        head = LogStart(log.head_number, log.head_digest, retention.log_start.last_event)
        await _checkpoint(log, state, log_writer)
        await log_writer.submit(partial(_trim_to, head), None)


async def _checkpoint(log: Log, state: State, log_writer: LogWriter) -> None:
    checkpoint = Checkpoint(log.head_number, log.head_digest, snapshot.capture(state))
    size = await log.save_checkpoint(checkpoint, snapshot.format_of(state))
    await log_writer.submit(partial(_note_checkpoint, checkpoint.number, size), None)


def _note_checkpoint(number: int, size: int, _: State, pending: PendingRecord) -> None:
    pending.add(records.Checkpointed(pending.time_ns, "", "", number, size))


def _trim(now_ns: int, state: State, pending: PendingRecord) -> None:
    retention = state.retention
    ends = [e for e in retention.expired(now_ns) if e.number <= retention.checkpoint_number]
    if ends:
        _trim_to(ends[-1], state, pending)


def _trim_to(log_start: LogStart, state: State, pending: PendingRecord) -> None:
    number, digest, last_event = log_start
    if number > state.retention.log_start.number:  # Another proxy may have been first.
        pending.add(records.Trimmed(pending.time_ns, "", "", number, digest.hex(), last_event))
