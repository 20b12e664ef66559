"""A queue for work whose need of memory is known only afterwards, such as parsing a large body."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

_AT_ONCE = 2  # More than one, so that no one org can keep the others waiting.


class FairSemaphore:
    """Each org has one place in the queue. The budget for bodies bounds what waits behind it."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(_AT_ONCE)
        self._places = WeakValueDictionary[str, asyncio.Lock]()

    @asynccontextmanager
    async def take(self, org: str) -> AsyncIterator[None]:
        async with self._places.setdefault(org, asyncio.Lock()), self._free:
            yield
