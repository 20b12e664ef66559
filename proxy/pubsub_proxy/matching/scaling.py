"""Decides how many matchers `serve` runs, from how busy they are. No I/O."""

from __future__ import annotations

_BUSY = 0.7  # Add a matcher above this mean load.
# Remove a matcher only if the rest would stay under this load. It is far below _BUSY, so that the
# count does not oscillate.
_IDLE = 0.35
_IDLE_PERIODS = 3


class Scaler:
    def __init__(self, fewest: int, most: int) -> None:
        self._fewest = fewest
        self._most = most
        self._idle_periods = 0

    def step(self, loads: list[float]) -> int:
        """Returns 1 to add a matcher, -1 to remove one, or 0.

        Each load is the fraction of the last period that one matcher spent busy.
        """
        count, total = len(loads), sum(loads)
        self._idle_periods = self._idle_periods + 1 if total < _IDLE * (count - 1) else 0
        if count < self._fewest or (count < self._most and total > _BUSY * count):
            return 1
        if count > self._most or (count > self._fewest and self._idle_periods >= _IDLE_PERIODS):
            self._idle_periods = 0
            return -1
        return 0
