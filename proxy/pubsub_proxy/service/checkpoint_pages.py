"""Serves the log's sealed checkpoint a page at a time, for backups."""

from __future__ import annotations

import asyncio

from pubsub_proxy.log.chain import READ_BYTES
from pubsub_proxy.log.sealing import digest_of
from pubsub_proxy.log.store import Source
from pubsub_schemas.errors import Conflict

_CACHE_S = 30

PageStart = tuple[str, int]  # A checkpoint's id, and the index of one of its parts.


class CheckpointPages:
    """A store can only load a checkpoint whole, so it is cached from one page to the next."""

    def __init__(self, store: Source) -> None:
        self._store = store
        self._id = ""
        self._parts: list[bytes] = []
        self._lock = asyncio.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    async def page(self, start: PageStart | None) -> tuple[list[bytes], PageStart | None]:
        """Some parts, and where the next page starts. With no `start`, it is the first page."""
        wanted, first = start or (None, 0)
        async with self._lock:
            if wanted != self._id:
                self._cache(await self._store.load_checkpoint())
        if wanted not in (None, self._id):
            problem = "a newer checkpoint has replaced this one"
            raise Conflict(problem, "start again without `after`", code="checkpoint_replaced")
        parts, size, end = self._parts, 0, first
        while end < len(parts) and size < READ_BYTES:
            size, end = size + len(parts[end]), end + 1
        if end < len(parts):
            return parts[first:end], (self._id, end)
        self._cache([])
        return parts[first:], None

    def _cache(self, parts: list[bytes]) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        self._id, self._parts = digest_of(parts[0]).hex() if parts else "", parts
        if parts:
            self._expiry = asyncio.get_running_loop().call_later(_CACHE_S, self._cache, [])
