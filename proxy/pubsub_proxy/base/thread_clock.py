"""One thread's CPU time, cheap enough to be read between small steps of work."""

from __future__ import annotations

import gc
import math
import threading
from time import perf_counter, thread_time

_ESTIMATED_S = 0.0002


class _Collections(threading.local):
    """A garbage collection walks all orgs' objects, in whatever step happens to set it off."""

    total_s = _began_s = 0.0

    def follow(self, phase: str, _: object) -> None:
        if phase == "start":
            self._began_s = thread_time()
        else:
            self.total_s += thread_time() - self._began_s


_collections = _Collections()
gc.callbacks.append(_collections.follow)


def work_time_s() -> float:
    """The calling thread's CPU time, without that of garbage collections."""
    return thread_time() - _collections.total_s


class ThreadClock:
    """Reading CPU time takes a system call, and reading wall time does not.

    So for a moment after each real reading, the thread is taken to have run all the while. The
    result is never more than that moment ahead, and never goes back.
    """

    def __init__(self) -> None:
        self._read_at_s = -math.inf
        self._read_s = self._latest_s = 0.0

    def now_s(self) -> float:
        if (since_s := perf_counter() - self._read_at_s) > _ESTIMATED_S:
            self._read_s, self._read_at_s, since_s = work_time_s(), perf_counter(), 0
        if (now_s := self._read_s + since_s) > self._latest_s:
            self._latest_s = now_s
        return self._latest_s
