"""Limits concurrent work whose use of memory is not known beforehand, such as parsing a body."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

_AT_ONCE = 2  # More than one, so that no one org can keep the others waiting.


class FairSemaphore:
    """Each org holds or waits for at most one slot, so orgs take turns.

    It does not bound its waiters. The budget for request bodies does that.
    """

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(_AT_ONCE)
        self._org_locks = WeakValueDictionary[str, asyncio.Lock]()

    @asynccontextmanager
    async def take(self, org: str) -> AsyncIterator[None]:
        async with self._org_locks.setdefault(org, asyncio.Lock()), self._free:
            yield
