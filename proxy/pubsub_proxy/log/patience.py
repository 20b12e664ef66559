"""A proxy that is starting outwaits an election, or a short loss of its link to a shared log."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pubsub_proxy.log.store import StoreFailed

T = TypeVar("T")

_PATIENCE_S = 60
_RETRY_S = 0.2

logger = logging.getLogger(__name__)


async def patiently(
    attempt: Callable[[], Awaitable[T]], gives_up: Callable[[], bool] = lambda: False
) -> T:
    deadline_s, told = time.monotonic() + _PATIENCE_S, None
    while True:
        try:
            return await attempt()
        except StoreFailed as error:
            if gives_up() or time.monotonic() > deadline_s:
                raise
            if error.detail != told:
                logger.warning("waiting for the log: %s", told := error.detail)
        await asyncio.sleep(_RETRY_S)


async def unless(stop: asyncio.Event, waiting: Awaitable[T]) -> T | None:
    """None if `stop` is set first, which cancels the wait."""
    work, stopping = asyncio.ensure_future(waiting), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        work.cancel()
        stopping.cancel()
    await asyncio.wait([work])
    return None if work.cancelled() else work.result()
