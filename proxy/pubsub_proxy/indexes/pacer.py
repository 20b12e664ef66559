"""Runs the indexer's work in the time that the rest of the proxy leaves.

An index that lags costs some speed, and nothing else. So on a busy proxy the indexer gets a small
share of the time, and it catches up once the load has passed.
"""

from __future__ import annotations

import asyncio
import time
from typing import TypeVar

from pubsub_proxy.base.scheduler import SLICE_S, Steps

T = TypeVar("T")

_SHARE_MIN = 0.08
_HEADROOM = 1.5  # Other work is left this many times what it uses, since it comes in bursts.
_MEASURED_S = 0.1
_SLICE_S = 2 * SLICE_S
_PAUSE_MIN_S = 0.002  # The event loop's timers count milliseconds.


def share_beside(load: float) -> float:
    """The indexer's share of the time, if other work uses that much of a core."""
    return max(_SHARE_MIN, 1 - _HEADROOM * load)


class Pacer:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._share = _SHARE_MIN
        self._owed_s = 0.0  # A pause that is not yet worth taking.
        self._measured_from = time.monotonic(), time.process_time()
        self._own_s = 0.0  # The indexer's CPU time since then.

    async def run(self, steps: Steps[T]) -> T:
        """Runs the generator to its end, in short slices. It uses files, so it runs in a thread."""
        while True:
            async with self._turn:
                end, spent_s = await asyncio.to_thread(_run_slice, steps)
                await self._rest(spent_s)
            if end is not None:
                result: T = end.value
                return result

    async def charge(self, spent_s: float) -> None:
        """For work that was done on the event loop."""
        async with self._turn:
            await self._rest(spent_s)

    async def _rest(self, spent_s: float) -> None:
        self._own_s += spent_s
        now_s, cpu_s = now = time.monotonic(), time.process_time()
        if (elapsed_s := now_s - self._measured_from[0]) >= _MEASURED_S:
            others_s = max(0, cpu_s - self._measured_from[1] - self._own_s)
            self._share = share_beside(others_s / elapsed_s)
            self._measured_from, self._own_s = now, 0
        self._owed_s += spent_s * (1 / self._share - 1)
        if self._owed_s >= _PAUSE_MIN_S:
            pause_s, self._owed_s = self._owed_s, 0
            await asyncio.sleep(pause_s)


def _run_slice(steps: Steps[T]) -> tuple[StopIteration | None, float]:
    """Returns what ended the generator, if it did end, and the CPU time that it took."""
    cpu_s, ends_s, end = time.thread_time(), time.perf_counter() + _SLICE_S, None
    try:
        next(steps)
        while time.perf_counter() < ends_s:
            next(steps)
    except StopIteration as stop:
        end = stop
    return end, time.thread_time() - cpu_s
