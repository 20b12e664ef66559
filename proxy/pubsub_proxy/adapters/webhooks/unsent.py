"""Bounds the memory of an org's requests that its receivers have yet to read."""

from __future__ import annotations

import asyncio

from pubsub_schemas.limits import MIB

UNSENT_BYTES = 16 * MIB


class UnsentRequests:
    """Overflow: the org's webhooks take no further frame, so their events stay in the outboxes."""

    def __init__(self) -> None:
        self._bytes = 0
        self.has_room = asyncio.Event()
        self.has_room.set()

    def add(self, size: int) -> None:
        """A negative size takes back what was added."""
        self._bytes += size
        if self._bytes < UNSENT_BYTES:
            self.has_room.set()
        else:
            self.has_room.clear()
