"""Looks up receivers' names, in threads of its own.

A lookup cannot be cancelled, and a tenant's name server can make it last as long as it likes. In
the event loop's few threads, such lookups would hold up those of matchers and NATS. An org whose
lookup was slow uses a second set of threads for a while, so it holds up only others of its kind.
"""

from __future__ import annotations

import asyncio
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from ipaddress import ip_address
from weakref import WeakValueDictionary

from pubsub_proxy.service.webhooks.hosts import IpAddress

THREADS = 16
_THREADS_FOR_SLOW = 8
SLOW_S = 2
_REMEMBERED_S = 600


def look_up(name: str) -> list[IpAddress]:
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return [ip_address(address[0]) for *_, address in found]


class Resolver:
    def __init__(
        self,
        look_up: Callable[[str], list[IpAddress]] = look_up,
        clock_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._look_up = look_up
        self._clock_s = clock_s
        self._turns = WeakValueDictionary[tuple[str, bool], asyncio.Lock]()
        self._threads = asyncio.Semaphore(THREADS)
        self._threads_for_slow = asyncio.Semaphore(_THREADS_FOR_SLOW)
        self._slow_until_s: dict[str, float] = {}  # By org.
        self._abandoned: set[asyncio.Task[None]] = set()

    async def resolve(self, name: str, org: str, is_retry: bool) -> list[IpAddress]:
        """Raises OSError if the name is unknown.

        An org has one thread at most for first tries, and one for retries. So names that never
        resolve do not keep even that org's other webhooks waiting.
        """
        async with AsyncExitStack() as slot:
            await slot.enter_async_context(self._turns.setdefault((org, is_retry), asyncio.Lock()))
            await slot.enter_async_context(self._threads_for(org))
            slot.callback(self._note_if_slow, org, self._clock_s())
            result = Future[list[IpAddress]]()
            # As a daemon, it does not delay the proxy's exit, which an executor's thread would.
            threading.Thread(target=self._run, args=(name, result), daemon=True).start()
            lookup = asyncio.wrap_future(result)
            try:
                return await asyncio.shield(lookup)
            except asyncio.CancelledError:
                task = asyncio.create_task(_hold_until_done(slot.pop_all(), lookup))
                self._abandoned.add(task)
                task.add_done_callback(self._abandoned.remove)
                raise

    def _threads_for(self, org: str) -> asyncio.Semaphore:
        if self._clock_s() < self._slow_until_s.get(org, 0):
            return self._threads_for_slow
        self._slow_until_s.pop(org, None)
        return self._threads

    def _note_if_slow(self, org: str, began_s: float) -> None:
        if self._clock_s() - began_s >= SLOW_S:
            self._slow_until_s[org] = self._clock_s() + _REMEMBERED_S

    def _run(self, name: str, result: Future[list[IpAddress]]) -> None:
        try:
            result.set_result(self._look_up(name))
        except Exception as error:
            result.set_exception(error)


async def _hold_until_done(slot: AsyncExitStack, lookup: asyncio.Future[list[IpAddress]]) -> None:
    """The caller has given up, but the thread runs on, and so must go on counting."""
    async with slot:
        await asyncio.gather(asyncio.shield(lookup), return_exceptions=True)
