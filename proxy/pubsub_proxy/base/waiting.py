"""A wait that an event can cut short."""

from __future__ import annotations

import asyncio
from contextlib import suppress


async def wait_at_most(timeout_s: float, event: asyncio.Event) -> bool:
    """Returns whether the event is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()
