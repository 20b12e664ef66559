"""The proxy's one retry loop."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)

logger = logging.getLogger(__name__)


async def retry(
    attempt: Callable[[], Awaitable[T]],
    on: type[E] | tuple[type[E], ...],
    *,
    pause_s: float = 0,
    pause_max_s: float = 0,
    deadline_s: float = math.inf,
    attempts_max: float = math.inf,
    is_final: Callable[[E], bool] = lambda _: False,
    warning: str | None = None,
) -> T:
    """Calls `attempt` until it returns, with a pause after each failure of a kind in `on`.

    The pause doubles up to `pause_max_s`, if that is given. The latest failure is raised once
    `deadline_s` have passed, `attempts_max` are used up, or `is_final` says so; an attempt under
    way is never cut short. `warning` is logged with the first failure's text, and again whenever
    that text changes.
    """
    task = asyncio.current_task()
    assert task is not None
    started_s, cancellations = time.monotonic(), task.cancelling()
    failures, logged = 0, None
    while True:
        try:
            return await attempt()
        except on as error:
            # A library may turn a cancellation into an error of its own. To retry that error
            # would keep alive a task that has been told to end.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError from error
            failures += 1
            is_late = time.monotonic() - started_s >= deadline_s
            if is_late or failures >= attempts_max or is_final(error):
                raise
            if warning is not None and str(error) != logged:
                logger.warning("%s: %s", warning, logged := str(error))
        await asyncio.sleep(pause_s)
        pause_s = max(pause_s, min(2 * pause_s, pause_max_s))
