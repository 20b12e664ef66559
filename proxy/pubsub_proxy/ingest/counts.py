"""What this process has published, for its metrics.

Only the event loop writes these, so they are plain numbers: prometheus_client's own counters take
a lock on every update.
"""

from __future__ import annotations

from bisect import bisect_left

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


class IngestCounts:
    def __init__(self) -> None:
        self.events = self.event_bytes = 0
        self.durations = [0] * (len(BUCKETS_S) + 1)  # Requests in each bucket, and above the last.
        self.durations_sum_s = 0.0

    def add_duration(self, took_s: float) -> None:
        self.durations[bisect_left(BUCKETS_S, took_s)] += 1
        self.durations_sum_s += took_s
