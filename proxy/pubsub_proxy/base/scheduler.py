"""Shares the event loop between orgs, by the CPU time that each has used.

Work that a tenant can make large is written as a generator that yields between small steps:

    result = await scheduler.run(org, steps())

It is run in slices. An iteration of the event loop runs up to three, or ten for an org that is
alone, so sockets are served in between. The next slice goes to the waiting org that has used the
least time (start-time fair queuing). Small work on an idle loop runs at once, and does not yield.

Some steps cannot be made small, such as one call of a JSON parser. While other orgs are at work, an
org rests after such a step for about as long as it took. Another org's event needs several
iterations of the loop to be delivered, and could otherwise wait behind a long step in each.
"""

from __future__ import annotations

import asyncio
import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import TypeVar

from pubsub_proxy.base.thread_clock import ThreadClock
from pubsub_proxy.base.write_batch import WriteBatch

T = TypeVar("T")

Steps = Generator[None, None, T]

SLICE_S = 0.001
# In place of an org: for work that several share, and for clients whose org is not yet known.
SHARED, HANDSHAKES = "*shared", "*handshakes"

# A small request takes a dozen iterations of the loop. To spare it a wait for a slice in each,
# this many pass after a full slice before the next is started. An empty one takes microseconds.
_FREE_ITERATIONS = 3
_SLICES_AN_ITERATION = 2.5
_SLICES_WHEN_ALONE = 10  # Queuing each small request would cost a lone org speed.
# What an org that uses less than its share may save up. One event takes several small steps on its
# way, and without this each would queue behind a busy org's slice.
_SAVED_S = 4 * SLICE_S
_LONG_STEP_S = 5 * SLICE_S
_CONTENTION_S = 1  # For this long after two orgs have both been at work, they are taken to be so.
_ORGS_KEPT = 10_000  # Overflow: orgs near `_floor_s` are forgotten, as they restart from it.


class FairScheduler:
    def __init__(self, clock_s: Callable[[], float] | None = None) -> None:
        """`clock_s` leaves out time in which the thread is not run, which is no org's doing."""
        self._clock_s = clock_s or ThreadClock().now_s
        self.writes = WriteBatch()  # Those of a slice are sent within it, at its org's expense.
        # Each org's time so far. One that was idle starts from _SAVED_S before `_floor_s`.
        self._used_s: dict[str, float] = {}
        self._floor_s = 0.0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._order: list[tuple[float, int, str]] = []  # A heap of the orgs in `_waiting`.
        self._arrivals = itertools.count()
        self._iteration_s: dict[str, float] = {}  # Each org's time in this iteration of the loop.
        self._free_iterations = 0  # How many more are to pass before the next slice.
        self._is_armed = False
        self._last_org: str | None = None
        self._contended_until_s = -math.inf
        self._resting: dict[str, bool] = {}  # Whether each is to be queued when its rest ends.
        # By org: the steps that `call` has queued, and the task that runs them.
        self._calls: dict[str, tuple[deque[Callable[[], None]], asyncio.Task[None]]] = {}

    async def run(
        self,
        org: str,
        steps: Steps[T],
        before_slice: Callable[[], Awaitable[None]] | None = None,
        is_urgent: bool = False,
    ) -> T:
        """Runs the generator to its end. Nothing else runs between `before_slice` and its slice."""
        while True:
            await self.turn(org, is_urgent)
            if before_slice is not None:
                await before_slice()
            started_s = self._clock_s()
            try:
                with self.writes:
                    next(steps)
                    while self._clock_s() - started_s < SLICE_S:
                        next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                self.charge(org, self._clock_s() - started_s)

    def call(self, org: str, step: Callable[[], None]) -> bool:
        """For a callback of the event loop, which cannot wait. Returns whether the step has run.

        If not, it runs in a later slice of that org, after those that were queued before it.
        """
        if org not in self._calls:
            if self._may_go_at_once(org):
                with self.timing(org):
                    step()
                return True
            # One task stands for all of them, so it may not wait behind each of the org's others.
            running = self.run(org, self._queued_calls(org), is_urgent=True)
            self._calls[org] = deque(), asyncio.create_task(running, context=Context())
        self._calls[org][0].append(step)
        return False

    async def turn(self, org: str, is_urgent: bool = False) -> None:
        """Returns when the org may do one step of work, which it must then `charge` or time.

        An urgent step waits behind only one other of that org.
        """
        if self._may_go_at_once(org):
            return
        if org not in self._waiting:
            self._waiting[org] = deque()
            self._enqueue(org)
        waiting, granted = self._waiting[org], asyncio.get_running_loop().create_future()
        waiting.insert(1 if is_urgent else len(waiting), granted)
        self._arm()
        await granted

    @contextmanager
    def timing(self, org: str) -> Iterator[None]:
        """Charges the org for a block that does not await."""
        started_s = self._clock_s()
        try:
            yield
        finally:
            self.charge(org, self._clock_s() - started_s)

    def charge(self, org: str, spent_s: float) -> None:
        start_s = self._start_s(org)
        # Time used while nobody waited is not held against an org.
        if not self._order and start_s > self._floor_s:
            self._floor_s = start_s
        self._used_s[org] = start_s + spent_s
        self._iteration_s[org] = self._iteration_s.get(org, 0) + spent_s
        self._arm()
        if org != self._last_org and org not in (SHARED, HANDSHAKES):
            if self._last_org is not None:
                self._contended_until_s = time.monotonic() + _CONTENTION_S
            self._last_org = org
        if spent_s > _LONG_STEP_S and self.is_contended():
            self._rest(org, spent_s)
        if len(self._used_s) > _ORGS_KEPT:
            self._used_s = {
                org: s for org, s in self._used_s.items() if s > self._floor_s + SLICE_S
            }

    def is_contended(self) -> bool:
        """Whether more than one org has lately been at work."""
        return time.monotonic() < self._contended_until_s

    def _queued_calls(self, org: str) -> Steps[None]:
        steps, task = self._calls[org]
        while True:
            try:
                steps.popleft()()
            except Exception as bug:  # As with any callback, a bug must not stop those after it.
                task.get_loop().call_exception_handler({"message": "in a step", "exception": bug})
            if not steps:
                del self._calls[org]
                return
            yield

    def _may_go_at_once(self, org: str) -> bool:
        """It may if no waiting org has used less time, and this iteration still has room."""
        if org in self._waiting or org in self._resting:
            return False
        # The time in the heap may be out of date, as an org is charged only after its turn.
        if self._order and self._start_s(org) >= self._start_s(self._order[0][2]):
            return False
        own_s = self._iteration_s.get(org, 0)
        if org == self._last_org and not self.is_contended():
            return own_s < _SLICES_WHEN_ALONE * SLICE_S
        # Each org counts for a slice at most, so that one long step does not use up the iteration.
        all_s = sum(min(each_s, SLICE_S) for each_s in self._iteration_s.values())
        return own_s < SLICE_S and all_s < _SLICES_AN_ITERATION * SLICE_S

    def _rest(self, org: str, duration_s: float) -> None:
        if org not in self._resting:
            self._resting[org] = False
            asyncio.get_running_loop().call_later(duration_s, self._end_rest, org)

    def _end_rest(self, org: str) -> None:
        if self._resting.pop(org):
            self._enqueue(org)
            self._arm()

    def _start_s(self, org: str) -> float:
        used_s, least_s = self._used_s.get(org, 0), self._floor_s - _SAVED_S
        return used_s if used_s > least_s else least_s

    def _enqueue(self, org: str) -> None:
        heapq.heappush(self._order, (self._start_s(org), next(self._arrivals), org))

    def _arm(self) -> None:
        if not self._is_armed:
            self._is_armed = True
            asyncio.get_running_loop().call_soon(self._next_iteration)

    def _next_iteration(self) -> None:
        self._free_iterations -= 1
        if sum(self._iteration_s.values()) >= SLICE_S:
            self._free_iterations = _FREE_ITERATIONS
        self._is_armed, self._iteration_s = False, {}
        if self._free_iterations > 0:
            self._arm()
            return
        while self._order:
            start_s, _, org = heapq.heappop(self._order)
            if org in self._resting:
                self._resting[org] = True
                continue
            if self._used_s.get(org, 0) > start_s:  # It has been charged since it was queued.
                self._enqueue(org)
                continue
            self._floor_s = max(self._floor_s, start_s)
            granted = self._waiting[org].popleft()
            if self._waiting[org]:
                self._enqueue(org)
            else:
                del self._waiting[org]
            if not granted.done():  # It is done if its task was cancelled.
                granted.set_result(None)
                self._arm()
                return
