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
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.draft import Draft
from pubsub_proxy.state.ledger import Ledger
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Unavailable

_PERIOD_S = 0.5
_RETRY_S = 1

logger = logging.getLogger(__name__)


async def keep_up(log: Log, state: State, ledger: Ledger) -> NoReturn:
    dropped, failing = 0, False
    started_ns, started_monotonic_ns = time.time_ns(), time.monotonic_ns()
    while True:
        # At random, so that proxies seldom do the same work at once.
        await asyncio.sleep(_PERIOD_S * random.uniform(0.5, 1.5))
        try:
            # A round after the trim record, so that other proxies have stopped reading there.
            if dropped < (through := log.horizon.number):
                await log.store.trim(through)
                dropped = through
            await ledger.catch_up()  # It also makes the store look at its room again.
            # A clock that jumps ahead is followed slowly: trimming cannot be undone.
            elapsed_ns = time.monotonic_ns() - started_monotonic_ns
            now_ns = min(time.time_ns(), started_ns + 2 * elapsed_ns)
            if state.history.needs_checkpoint(now_ns):
                await _checkpoint(log, state, ledger)
            if state.history.expired(now_ns):
                await ledger.submit(partial(_trim, now_ns), None)
            failing = False
        except Unavailable as error:
            if not failing:
                logger.warning("cannot checkpoint or trim the log yet: %s", error)
            failing = True
            await asyncio.sleep(_RETRY_S)


async def _checkpoint(log: Log, state: State, ledger: Ledger) -> None:
    checkpoint = Checkpoint(log.head_number, log.head_digest, snapshot.capture(state))
    size = await log.save_checkpoint(checkpoint)
    await ledger.submit(partial(_note_checkpoint, checkpoint.number, size), None)


def _note_checkpoint(number: int, size: int, _: State, draft: Draft) -> None:
    draft.add(records.Checkpointed(draft.time_ns, "", "", number, size))


def _trim(now_ns: int, state: State, draft: Draft) -> None:
    history = state.history
    ends = [e for e in history.expired(now_ns) if e.number <= history.checkpoint_number]
    if ends:
        number, digest, last_event = ends[-1]
        draft.add(records.Trimmed(draft.time_ns, "", "", number, digest.hex(), last_event))
