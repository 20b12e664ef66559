"""The end of the log, as learnt from the records that NATS republishes to every proxy."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from contextlib import suppress

from pubsub_schemas.limits import MIB

_BYTES_MAX = 8 * MIB
_COUNT_MAX = 1024


class Tail:
    """The highest number heard of, and the latest messages.

    Overflow: the oldest message is dropped, and a reader fetches it from the stream instead.
    """

    def __init__(self) -> None:
        self.heard = 0
        self._bodies: OrderedDict[int, bytes] = OrderedDict()
        self._bytes = 0
        self._moved = asyncio.Event()

    def hear(self, number: int, body: bytes | None = None) -> None:
        if number <= self.heard:
            return
        self.heard = number
        self._moved.set()
        self._moved = asyncio.Event()
        if body is not None:
            self._bodies[number] = body
            self._bytes += len(body)
            while self._bytes > _BYTES_MAX or len(self._bodies) > _COUNT_MAX:
                self._bytes -= len(self._bodies.popitem(last=False)[1])

    def take(self, number: int) -> bytes | None:
        """Removes and returns a message. It saves a request for a proxy that is up to date."""
        body = self._bodies.pop(number, None)
        self._bytes -= len(body or b"")
        return body

    def forget_below(self, number: int) -> None:
        while self._bodies and (oldest := next(iter(self._bodies))) < number:
            self.take(oldest)

    async def reaches(self, number: int, within_s: float | None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                while self.heard < number:
                    await self._moved.wait()
        return self.heard >= number
