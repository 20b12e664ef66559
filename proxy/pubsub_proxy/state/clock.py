"""The clocks that date new entries and drop old ones. Neither follows a short jump ahead."""

from __future__ import annotations

import time
from collections.abc import Callable

from pubsub_schemas.times import SECOND_NS

_STEP_NS = 2 * SECOND_NS  # A smaller change of the offset is followed at once.
_LONG_STOP_NS = 3600 * SECOND_NS
# Linux's monotonic clock stands still while the machine sleeps, which would look like a jump.
_MONOTONIC = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def system_clocks() -> tuple[int, int]:
    """The monotonic clock and the wall clock, in nanoseconds."""
    return time.clock_gettime_ns(_MONOTONIC), time.time_ns()


class SteadyClock:
    """The time that new entries get.

    The log's time cannot fall, so one write under a clock that is ahead would leave it ahead. A
    step of the wall clock shows as a change in its offset from the monotonic clock. Until a new
    offset has lasted for `settle_s`, time goes on by the old one.
    """

    def __init__(self, read_clocks: Callable[[], tuple[int, int]], settle_s: int) -> None:
        self._read_clocks = read_clocks
        self._settle_ns = settle_s * SECOND_NS
        monotonic_ns, wall_ns = read_clocks()
        self._trusted_offset_ns = self._offset_ns = wall_ns - monotonic_ns
        self._stepped_at_ns = monotonic_ns

    @property
    def jump_ns(self) -> int:
        """How far the wall clock was ahead of the last time given."""
        return max(0, self._offset_ns - self._trusted_offset_ns)

    def now_ns(self) -> int:
        """A step back is followed at once: it does the log no harm, and may be a correction."""
        monotonic_ns, wall_ns = self._read_clocks()
        offset_ns = wall_ns - monotonic_ns
        if abs(offset_ns - self._offset_ns) > _STEP_NS:
            self._stepped_at_ns = monotonic_ns
        self._offset_ns = offset_ns
        has_settled = monotonic_ns - self._stepped_at_ns >= self._settle_ns
        if has_settled or abs(offset_ns - self._trusted_offset_ns) <= _STEP_NS:
            self._trusted_offset_ns = offset_ns
        return wall_ns - self.jump_ns


class RetentionClock:
    """The time by which events are dropped. That cannot be undone, so it is slow to go ahead.

    A clock that is far past the log's last entry at a start may be wrong, or the broker may have
    been stopped for that long. So retention waits until the clock has had time to be corrected.
    From then on it follows a jump ahead at no more than twice the real pace.
    """

    def __init__(self, started_at_ns: int, log_time_ns: int, settle_s: int) -> None:
        self._started_at_ns = started_at_ns
        self._log_time_ns = log_time_ns
        is_suspect = log_time_ns and started_at_ns - log_time_ns > _LONG_STOP_NS
        self.wait_ns = settle_s * SECOND_NS if is_suspect else 0

    def now_ns(self, clock_ns: int, running_ns: int) -> int:
        start_ns = self._log_time_ns if running_ns < self.wait_ns else self._started_at_ns
        return min(clock_ns, start_ns + 2 * running_ns)
