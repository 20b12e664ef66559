"""One thread's CPU time, cheap enough to be read between small steps of work."""

from __future__ import annotations

import math
from time import perf_counter, thread_time

_ESTIMATED_S = 0.0002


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
            self._read_s, self._read_at_s, since_s = thread_time(), perf_counter(), 0
        if (now_s := self._read_s + since_s) > self._latest_s:
            self._latest_s = now_s
        return self._latest_s
