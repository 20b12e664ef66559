"""A thread that runs calls for an event loop, one at a time and in order.

It stands in for `run_in_executor` with one worker, whose second future and locks take as much CPU
time as SQLite does for a small commit.
"""

from __future__ import annotations

import asyncio
import atexit
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class SerialThread:
    """Its queue has one place for each task that awaits a call, so the callers bound it."""

    def __init__(self, name: str) -> None:
        self._calls = SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]()
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()
        atexit.register(self.close)  # So that an exit waits for the call that is under way.

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """If the future is cancelled, a call that has begun still runs to its end."""
        if self._is_closed:
            raise RuntimeError("the thread is closed")
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._calls.put((work, outcome))
        return outcome

    def close(self) -> None:
        """Blocks until the calls so far have ended."""
        self._is_closed = True
        self._calls.put(None)
        self._thread.join()
        atexit.unregister(self.close)

    def _serve(self) -> None:
        while call := self._calls.get():
            _run(*call)
            del call  # Or its arguments and result would stay in memory until the next call.


def _run(work: Callable[[], T], outcome: asyncio.Future[T]) -> None:
    if outcome.cancelled():
        return
    try:
        settle = partial(outcome.set_result, work())
    except Exception as error:
        settle = partial(outcome.set_exception, error)
    with suppress(RuntimeError):  # The loop is closed, so nothing waits for the outcome.
        outcome.get_loop().call_soon_threadsafe(_unless_cancelled, outcome, settle)


def _unless_cancelled(outcome: asyncio.Future[T], settle: Callable[[], None]) -> None:
    if not outcome.cancelled():
        settle()
