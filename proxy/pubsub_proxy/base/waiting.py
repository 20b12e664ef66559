"""Waits that an `asyncio.Event` can cut short."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def wait_at_most(timeout_s: float, event: asyncio.Event) -> bool:
    """Waits for the event, or for the timeout, and returns whether the event is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


async def unless(stop: asyncio.Event, waiting: Awaitable[T]) -> T | None:
    """The result of `waiting`, or None if `stop` is set first, which cancels it."""
    work, stopping = asyncio.ensure_future(waiting), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        work.cancel()
        stopping.cancel()
    await asyncio.wait([work])
    return None if work.cancelled() else work.result()
