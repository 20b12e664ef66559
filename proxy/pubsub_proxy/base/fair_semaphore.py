"""Limits how much work of one kind is done at once, so that no org can take all the room."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary


class FairSemaphore:
    """Each org holds or waits for at most one slot, so orgs take turns.

    It does not bound its waiters. The budget for request bodies does that.
    """

    def __init__(self, slots: int = 2) -> None:
        """With more than one slot, no one org can keep the others waiting."""
        self._free = asyncio.Semaphore(slots)
        self._org_locks = WeakValueDictionary[str, asyncio.Lock]()

    @asynccontextmanager
    async def take(self, org: str) -> AsyncIterator[None]:
        async with self._org_locks.setdefault(org, asyncio.Lock()), self._free:
            yield
