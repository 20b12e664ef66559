"""How fast each org has lately published. It is counted from the log, so for all proxies."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

from pubsub_proxy.log.records import Volume

WINDOW_S = 60


class Rate(NamedTuple):
    events_per_s: float
    bytes_per_s: float


class _Volumes:
    """Events and bytes, by org."""

    def __init__(self) -> None:
        self.events = Counter[str]()
        self.bytes = Counter[str]()


class PublishRates:
    """Averages over the last WINDOW_S. It keeps one sum for each second, and org active in it."""

    def __init__(self) -> None:
        self._seconds = deque[tuple[int, _Volumes]]()

    def add(self, published: Mapping[str, Volume], now_s: float) -> None:
        if not self._seconds or self._seconds[-1][0] != int(now_s):
            self._forget_old(now_s)
            self._seconds.append((int(now_s), _Volumes()))
        _, latest = self._seconds[-1]
        for org, (count, size) in published.items():
            latest.events[org] += count
            latest.bytes[org] += size

    def of(self, org: str, now_s: float) -> Rate:
        self._forget_old(now_s)
        active = [each for _, each in self._seconds if org in each.events]
        events, size = sum(e.events[org] for e in active), sum(e.bytes[org] for e in active)
        return Rate(round(events / WINDOW_S, 3), round(size / WINDOW_S, 3))

    def _forget_old(self, now_s: float) -> None:
        while self._seconds and self._seconds[0][0] <= now_s - WINDOW_S:
            self._seconds.popleft()
