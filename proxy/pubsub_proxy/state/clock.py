"""A wall clock that does not follow a short jump, for dating entries and for retention."""

from __future__ import annotations

import time
from collections.abc import Callable

from pubsub_schemas.times import SECOND_NS

_STEP_NS = 2 * SECOND_NS  # A smaller change of the offset is followed at once.
# For this long, a jump ahead is taken to be false. If it is a correction instead, the time was just
# as wrong before it, so these few seconds add little.
_GRACE_NS = 10 * SECOND_NS
# Linux's monotonic clock stands still while the machine sleeps, which would look like a jump.
_MONOTONIC = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def system_clocks() -> tuple[int, int]:
    """The monotonic clock and the wall clock, in nanoseconds."""
    return time.clock_gettime_ns(_MONOTONIC), time.time_ns()


class SteadyClock:
    """Gives the wall clock's time, unless that has just jumped ahead.

    The log's time cannot fall and a trim cannot be undone, so both must be slow to go ahead. A step
    of the wall clock shows as a change in its offset from the monotonic clock. Until a new offset
    has lasted for `settle_s`, either it or the old one may be right, and the earlier time is used.
    """

    def __init__(self, read_clocks: Callable[[], tuple[int, int]], settle_s: int) -> None:
        self._read_clocks = read_clocks
        self._settle_ns = settle_s * SECOND_NS
        monotonic_ns, wall_ns = read_clocks()
        self._trusted_offset_ns = self._offset_ns = wall_ns - monotonic_ns
        self._stepped_at_ns = self._read_at_ns = monotonic_ns

    @property
    def jump_ns(self) -> int:
        """The size of a step that had not settled at the last reading; negative for one back."""
        return self._offset_ns - self._trusted_offset_ns

    @property
    def doubt_ns(self) -> int:
        """How much later than the last reading the true time may be."""
        is_in_grace = self.jump_ns > 0 and self._read_at_ns - self._stepped_at_ns < _GRACE_NS
        return 0 if is_in_grace else abs(self.jump_ns)

    def now_ns(self) -> int:
        self._read_at_ns, wall_ns = self._read_clocks()
        offset_ns = wall_ns - self._read_at_ns
        if abs(offset_ns - self._offset_ns) > _STEP_NS:
            self._stepped_at_ns = self._read_at_ns
        self._offset_ns = offset_ns
        has_lasted = self._read_at_ns - self._stepped_at_ns >= self._settle_ns
        if has_lasted or abs(self.jump_ns) <= _STEP_NS:
            self._trusted_offset_ns = offset_ns
        return wall_ns - max(0, self.jump_ns)

    def settle_step_back(self) -> None:
        """Believes a step back at once, as when an operator has rewound the log's time."""
        self._trusted_offset_ns = min(self._trusted_offset_ns, self._offset_ns)
