"""A histogram with logarithmic buckets, for latency percentiles in bounded memory."""

from __future__ import annotations

import math
from collections import Counter

_STEP = 1.01  # The ratio between the upper bounds of neighbouring buckets.
_LEAST_S = 1e-6


class Histogram:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, duration_s: float, count: int = 1) -> None:
        self._counts[math.ceil(math.log(max(duration_s, _LEAST_S), _STEP))] += count

    def __len__(self) -> int:
        return self._counts.total()

    def percentile_ms(self, percent: float) -> float:
        """The nearest-rank percentile, rounded up to its bucket's bound, so at most 1% too high."""
        rank = max(1, math.ceil(round(len(self) * percent / 100, 6)))
        for bucket in sorted(self._counts):
            rank -= self._counts[bucket]
            if rank <= 0:
                return 1000 * _STEP**bucket
        raise ValueError("an empty histogram has no percentiles")
