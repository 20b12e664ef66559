"""Counts the steps of the job that is running, and pauses it at regular intervals.

A step is a unit of counted work, such as one look-up in a table.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TypeVar

PAUSE_STEPS = 1024
NO_LIMIT = sys.maxsize // 2

T = TypeVar("T")


class OverLimit(Exception):
    """Raised from `WorkMeter.spend` soon after the job's steps have passed `WorkMeter.limit`."""


class WorkMeter:
    """The `pubsub_schemas.meter.Meter` of all jobs for one proxy. Each job begins with `start`."""

    def __init__(self, pause: Callable[[], float]) -> None:
        """`pause` may run other jobs. It returns the time that this one has taken so far."""
        self._pause = pause
        self.start()

    def start(self) -> None:
        self._steps_left = self._next_pause = PAUSE_STEPS
        self.limit = NO_LIMIT
        self.busy_s = 0.0  # As of the last pause.

    def steps(self) -> int:
        return self._next_pause - self._steps_left

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            self._interrupt()

    def count(self, steps: int) -> None:
        """Adds steps that took no time, because their result was remembered."""
        self._next_pause += steps

    def within(self, steps_max: int, work: Callable[[], T]) -> T | None:
        """Returns the work's result, or abandons it and returns None if it takes too many steps."""
        self.limit = self.steps() + steps_max
        try:
            return work()
        except OverLimit:
            return None
        finally:
            self.limit = NO_LIMIT

    def _interrupt(self) -> None:
        steps, limit = self.steps(), self.limit  # Other jobs overwrite these during the pause.
        self.busy_s = self._pause()
        self._steps_left, self._next_pause, self.limit = PAUSE_STEPS, steps + PAUSE_STEPS, limit
        if steps > limit:
            raise OverLimit
