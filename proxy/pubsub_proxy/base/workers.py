"""Runs an org's work in a thread, in the slices of time that the `FairScheduler` gives that org.

Work that cannot be written as a generator, such as a Flask route or a recursive parser, needs a
thread to keep its stack. Left alone, a busy thread would take the interpreter's lock from the event
loop at every system call. So a `Worker` computes only during a slice, and a slice ends when it has
lasted long enough, or when the worker waits for the loop:

    async with workers.start(org, len(body)) as worker:
        await asyncio.to_thread(worker.call, parse, body, worker)  # A worker is a `Meter`.

Slices cost changes of thread, so a worker runs freely for as long as no other org is at work.
Code that does not call `spend` is still preempted by the interpreter, and still charged.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any, TypeVar

from pubsub_proxy.base.fair_semaphore import FairSemaphore
from pubsub_proxy.base.scheduler import SLICE_S, FairScheduler
from pubsub_proxy.base.thread_clock import work_time_s
from pubsub_schemas.limits import KIB
from pubsub_schemas.meter import UNMETERED, Meter

T = TypeVar("T")

# Longer than a slice on the event loop, since each costs two changes of thread.
WORKER_SLICE_S = 3 * SLICE_S

_HAND_OFF_S = 0.0002  # About what the event loop spends on a slice.
_THREADS = 8
_STEPS_A_CHECK = 1024
_INLINE_BYTES = 1 * KIB  # No input this small takes as long as a slice.
# Parsed JSON can be fifty times as large as its text, so few larger inputs are worked on at once.
_SMALL_BYTES = 64 * KIB


class Worker:
    """`call`, `spend` and `wait` are for its thread. All else runs on the event loop."""

    def __init__(self, org: str, scheduler: FairScheduler, computing: FairSemaphore) -> None:
        self._org = org
        self._scheduler = scheduler
        self._computing = computing
        self._loop = asyncio.get_running_loop()
        self._slice = AsyncExitStack()
        self._is_over = False
        self._steps_left = _STEPS_A_CHECK
        self._began_s = self._used_s = 0.0  # The thread's CPU time at the slice's start, and in it.

    def call(self, work: Callable[..., T], *arguments: Any) -> T:
        self._began_s = work_time_s()
        try:
            return work(*arguments)
        finally:
            self._used_s = work_time_s() - self._began_s

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            self._steps_left = _STEPS_A_CHECK
            if not self._scheduler.is_contended():
                self._began_s = work_time_s()
            elif work_time_s() - self._began_s >= WORKER_SLICE_S:
                self.wait(asyncio.sleep(0))

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on the event loop, and returns its result in the next slice."""
        self._used_s = work_time_s() - self._began_s
        try:
            return asyncio.run_coroutine_threadsafe(self._between_slices(work), self._loop).result()
        finally:
            self._began_s = work_time_s()

    async def begin_slice(self) -> None:
        # If its request was cancelled, the thread runs on, and nobody would end its last slice.
        if not self._is_over and self._scheduler.is_contended():
            await self._slice.enter_async_context(self._computing.take(self._org))
            await self._scheduler.turn(self._org)
        if self._is_over:
            await self._slice.aclose()

    async def end_slice(self, is_last: bool) -> None:
        self._is_over |= is_last
        self._scheduler.charge(self._org, self._used_s + _HAND_OFF_S)
        self._used_s = 0
        await self._slice.aclose()

    async def _between_slices(self, work: Coroutine[Any, Any, T]) -> T:
        await self.end_slice(is_last=False)
        try:
            return await work
        finally:
            await self.begin_slice()


class Workers:
    def __init__(self, scheduler: FairScheduler) -> None:
        self._scheduler = scheduler
        self._computing = FairSemaphore()
        self._large = FairSemaphore()
        # For `run`, which reserves a thread before it starts a worker.
        self._threads, self._running = ThreadPoolExecutor(_THREADS), FairSemaphore(_THREADS)

    @asynccontextmanager
    async def start(self, org: str, input_bytes: int) -> AsyncIterator[Worker]:
        """Returns in the worker's first slice. A thread must be free to run its `call` at once."""
        worker = Worker(org, self._scheduler, self._computing)
        async with self._large.take(org) if input_bytes > _SMALL_BYTES else nullcontext():
            try:
                await worker.begin_slice()
                yield worker
            finally:
                await worker.end_slice(is_last=True)

    async def run(self, org: str, input_bytes: int, work: Callable[[Meter], T]) -> T:
        if input_bytes <= _INLINE_BYTES:
            await self._scheduler.turn(org)
            with self._scheduler.timing(org):
                return work(UNMETERED)
        async with self._running.take(org), self.start(org, input_bytes) as worker:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, worker.call, work, worker)
