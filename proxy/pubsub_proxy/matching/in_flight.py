"""The batches that matchers are working on, for streams and queries alike.

`Quarantine` can blame a crash on a batch only if no other was in flight.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pubsub_proxy.matching.pool import Request


class InFlight:
    def __init__(self) -> None:
        self._requests: set[Request] = set()
        self._alone = asyncio.Lock()

    def add(self, request: Request) -> None:
        """Call it within `alone`, or with no await since `wait_while_alone`."""
        self._requests.add(request)
        request.outcome.add_done_callback(lambda _: self._requests.remove(request))

    async def wait_while_alone(self) -> bool:
        """Whether it had to wait. If so, another batch may be alone by now, so call it again."""
        if not self._alone.locked():
            return False
        async with self._alone:
            return True

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Begins once all batches are answered, and holds back any others until it ends."""
        async with self._alone:
            while self._requests:
                await asyncio.wait([each.outcome for each in self._requests])
            yield
