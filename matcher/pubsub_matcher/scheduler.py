"""Runs jobs in short slices, in the order that a `FairQueue` gives.

A job is an ordinary function, which calls `pause` often. A suspended job keeps its stack in a
thread. Only one thread of a scheduler runs at any moment: it holds the baton, and hands it on by
releasing the lock that another waits on. So jobs need no locks: they interleave only at `pause`.

Whichever thread holds the baton starts the next job itself. Threads therefore change only when a
job is suspended in favour of another, and never at light load.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from pubsub_matcher.fair_queue import FairQueue

# A slice ends after this many calls of `pause`, or sooner if this much time has passed, as it does
# on CPython, and on PyPy before the code is compiled.
SLICE_PAUSES = 16
SLICE_S = 0.001
# For the whole process, beside one thread for each connection. While all are in use, a job that has
# not begun waits until one that has is finished. Gramine's `max_threads` allows for this number.
THREADS_MAX = 64
_SPARE_THREADS_MAX = 2

_thread_slots = threading.Semaphore(THREADS_MAX)


class _Cancelled(Exception):
    """Raised from `pause`, to unwind the stack of a job that is no longer wanted."""


class _Thread:
    """Where one thread waits for the baton."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()
        self.dismissed = False

    def wait(self) -> None:
        self._lock.acquire()

    def wake(self) -> None:
        self._lock.release()


class Job:
    def __init__(self, work: Callable[[], None]) -> None:
        self.work: Callable[[], None] | None = work  # None once it is cancelled.
        self.busy_s = 0.0  # The time of its finished slices.
        self.thread: _Thread | None = None  # Set once it has begun.

    def cancel(self) -> None:
        """The job will not begin, or will be unwound at the start of its next slice."""
        self.work = None


class Scheduler:
    def __init__(self, clock_s: Callable[[], float]) -> None:
        self._clock_s = clock_s
        self._queue: FairQueue[Job] = FairQueue()
        self._caller = _Thread()  # The thread that called `run`.
        self._spare: list[_Thread] = []  # Threads that have no job, and wait for the baton.
        self._between_slices: Callable[[], None]
        self._job: Job | None = None  # Whose turn it is.
        self._slice_began_s = 0.0
        self._pauses = 0
        self._failure: BaseException | None = None

    def add(self, queue: str, job: Job, is_live: bool = False) -> None:
        self._queue.add(queue, job, is_live)

    def run(self, between_slices: Callable[[], None]) -> None:
        """Runs until no job is left. `between_slices` may add and cancel jobs.

        If it or a job raises, all other jobs are abandoned, and the exception is raised here.
        """
        self._between_slices = between_slices
        self._job = self._queue.take(lambda: True)
        self._serve(self._caller)
        while self._spare:
            spare = self._spare.pop()
            spare.dismissed = True
            spare.wake()
        if self._failure is not None:
            raise self._failure

    def busy_s(self) -> float:
        """The time that the current job has taken, without its waits."""
        assert self._job is not None
        return self._job.busy_s + self._clock_s() - self._slice_began_s

    def pause(self) -> float:
        """Lets other jobs run if the current one's slice is over. Returns its `busy_s`."""
        job, used_s = self._job, self._clock_s() - self._slice_began_s
        assert job is not None
        assert job.thread is not None
        self._pauses += 1
        if self._pauses < SLICE_PAUSES and used_s < SLICE_S:
            return job.busy_s + used_s
        job.busy_s += used_s
        self._between_slices()
        self._queue.suspend(used_s)
        following = self._job = self._queue.take(self._has_spare_thread)
        assert following is not None
        if following is not job:
            (following.thread or self._spare.pop()).wake()
            job.thread.wait()
        self._begin_slice()
        if job.work is None or self._failure is not None:
            raise _Cancelled
        return job.busy_s

    def _serve(self, thread: _Thread) -> None:
        """The loop of a thread that has the baton, and no job on its stack."""
        while not thread.dismissed:
            job = self._job
            if job is None:
                if thread is not self._caller:
                    self._spare.remove(self._caller)
                    self._caller.wake()
                return
            if job.thread is None:
                job.thread = thread
                self._execute(job)
                self._job = self._queue.take(lambda: True)
            elif thread is self._caller or len(self._spare) < _SPARE_THREADS_MAX:
                self._spare.append(thread)
                job.thread.wake()
                thread.wait()
            else:
                job.thread.wake()
                return

    def _execute(self, job: Job) -> None:
        self._begin_slice()
        self._guarded(job.work)
        self._queue.finish(self._clock_s() - self._slice_began_s)
        self._guarded(self._between_slices)

    def _guarded(self, work: Callable[[], None] | None) -> None:
        try:
            if work is not None and self._failure is None:
                work()
        except _Cancelled:
            pass
        except BaseException as error:
            self._failure = error

    def _begin_slice(self) -> None:
        self._slice_began_s, self._pauses = self._clock_s(), 0

    def _has_spare_thread(self) -> bool:
        """Starts one if need be, and if the process may have another."""
        if not self._spare and _thread_slots.acquire(blocking=False):
            thread = _Thread()
            try:
                threading.Thread(target=self._assist, args=[thread], daemon=True).start()
            except RuntimeError:  # The system's own limit is lower than ours.
                _thread_slots.release()
            else:
                self._spare.append(thread)
        return bool(self._spare)

    def _assist(self, thread: _Thread) -> None:
        try:
            thread.wait()
            self._serve(thread)
        finally:
            _thread_slots.release()
