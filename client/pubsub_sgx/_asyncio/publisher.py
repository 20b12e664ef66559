"""`AsyncPublisher`: batches single events, and sends the batches from a background task."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

from pubsub_sgx._core.batch import EventBatch, Outbox
from pubsub_sgx._models import Document, Receipt


class AsyncPublisher:
    """`Publisher` for asyncio, sending from a task of its own."""

    def __init__(
        self,
        outbox: Outbox,
        send: Callable[[EventBatch], Awaitable[Receipt]],
        encode: Callable[[object], bytes],
    ) -> None:
        self._outbox = outbox
        self._send = send
        self._encode = encode
        self._changed = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._sender is not None:
            raise RuntimeError("a publisher can be entered only once")
        self._outbox.open = True
        self._sender = asyncio.create_task(self._drain())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._sender is not None
        self._outbox.close()
        self._notify()
        await self._sender
        if error is not self._outbox.error:
            self._outbox.check()

    @property
    def stored(self) -> int:
        """How many events, from the first, the broker has confirmed."""
        return self._outbox.stored

    @property
    def skipped(self) -> int:
        """How many of those it had already, by their `id`."""
        return self._outbox.skipped

    async def publish(self, event: Document) -> None:
        """Queue the event as it is now. Waits while the queue is full."""
        encoded = self._encode(event)
        while not self._outbox.offer(encoded, time.monotonic()):
            self._notify()
            await self._changed.wait()
        if self._outbox.just_started:
            self._notify()

    async def flush(self) -> None:
        """Return once every event queued so far is on disk."""
        count = self._outbox.taken
        self._outbox.send_now()
        self._notify()
        while not self._outbox.settled(count):
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _drain(self) -> None:
        try:
            while (batch := await self._next_batch()) is not None:
                self._outbox.confirm(await self._send(batch))
                self._notify()
        except Exception as error:
            self._outbox.fail(error)
            self._notify()

    async def _next_batch(self) -> EventBatch | None:
        while (wait_s := self._outbox.wait_s(time.monotonic())) != 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._changed.wait()
        self._notify()
        return self._outbox.take()
