"""Start-time fair queuing: says whose turn it is, so that busy queues get equal time.

Each queue has a tag: the virtual time at which its next slice starts. The lowest tag goes next, and
a slice adds its duration to the tag. A queue that was idle starts at the virtual time of the slice
in progress. So it goes before those that have been busy, and has saved nothing up.

One org's events can put hundreds of other orgs behind, and each of those then has a queue for its
replay. So the queues of live events have a weight, which grows with the number of the others.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Generic, TypeVar

J = TypeVar("J")

# A longer slice has mostly lost its time to the collector, the JIT or another process. A queue that
# was charged for that would then wait for each busy one to use as much. So its first such slice
# counts as this long. Later ones count in full while it stays busy, as they may be its own doing.
_LONG_SLICE_S = 0.0015
_BACKGROUND_SHARES = 4  # All queues that are not live get together at most as much as this many.


class _Queue(Generic[J]):
    def __init__(self, name: str, tag_s: float, is_live: bool) -> None:
        self.name = name
        self.is_live = is_live
        self.tag_s = tag_s
        self.jobs: deque[J] = deque()
        self._was_spared = False

    def charge(self, used_s: float, background_count: int) -> None:
        if used_s > _LONG_SLICE_S and not self._was_spared:
            used_s, self._was_spared = _LONG_SLICE_S, True
        weight = max(1, background_count / _BACKGROUND_SHARES) if self.is_live else 1
        self.tag_s += used_s / weight


class FairQueue(Generic[J]):
    """Each `take` starts a slice, which `suspend` or `finish` must end before the next."""

    def __init__(self) -> None:
        self._virtual_s = 0.0
        self._queues: dict[str, _Queue[J]] = {}
        self._background_count = 0  # Of those queues.
        self._arrivals = count()  # Breaks ties between tags.
        # A heap of the queues whose first job has not begun. It also has those that have run out of
        # jobs, until their turn comes: otherwise a queue could shed its tag by pausing briefly.
        self._waiting: list[tuple[float, int, _Queue[J]]] = []
        self._suspended: list[_Queue[J]] = []
        self._running: _Queue[J]

    def add(self, name: str, job: J, is_live: bool = False) -> None:
        queue = self._queues.get(name)
        if queue is None:
            queue = self._queues[name] = _Queue(name, self._virtual_s, is_live)
            self._background_count += not is_live
            self._wait(queue)
        queue.jobs.append(job)

    def take(self, may_begin: Callable[[], bool]) -> J | None:
        """Returns the job whose turn it is, or None if there is none.

        `may_begin` is asked if that job has not begun while others have. If it says no, the turn
        goes to one of those.
        """
        begun = min(self._suspended, key=lambda each: each.tag_s) if self._suspended else None
        while self._waiting and (begun is None or self._waiting[0][0] <= begun.tag_s):
            queue = self._waiting[0][2]
            if queue.jobs and begun is not None and not may_begin():
                break
            heapq.heappop(self._waiting)
            if queue.jobs:
                return self._run(queue)
            del self._queues[queue.name]
            self._background_count -= not queue.is_live
        if begun is None:
            return None
        self._suspended.remove(begun)
        return self._run(begun)

    def suspend(self, used_s: float) -> None:
        self._running.charge(used_s, self._background_count)
        self._suspended.append(self._running)

    def finish(self, used_s: float) -> None:
        self._running.charge(used_s, self._background_count)
        self._running.jobs.popleft()
        self._wait(self._running)

    def _run(self, queue: _Queue[J]) -> J:
        self._running = queue
        self._virtual_s = max(self._virtual_s, queue.tag_s)
        return queue.jobs[0]

    def _wait(self, queue: _Queue[J]) -> None:
        heapq.heappush(self._waiting, (queue.tag_s, next(self._arrivals), queue))
