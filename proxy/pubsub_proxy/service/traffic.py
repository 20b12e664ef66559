"""Counts of requests. Only the event loop writes them, so they need none of a library's locks."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


class Traffic:
    def __init__(self) -> None:
        self.answers: Counter[tuple[str, int, str]] = Counter()  # by route, status and error code
        self.events = self.event_bytes = 0
        self.publishes = [0] * (len(BUCKETS_S) + 1)  # by bucket
        self.publishing_s = 0.0

    def time_publish(self, took_s: float) -> None:
        self.publishes[bisect_left(BUCKETS_S, took_s)] += 1
        self.publishing_s += took_s
