"""The answers to requests that had an idempotency key. Ages are by the log's time."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pubsub_proxy.log.cursors import Mark
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import SECOND_NS

KEEP_ALL_NS = 10 * 60 * SECOND_NS
KEEP_LATEST_NS = 24 * 3600 * SECOND_NS
LATEST = 100


class DedupEntry(NamedTuple):
    fingerprint: str
    time_ns: int
    accepted: int
    mark: Mark


class DedupTable:
    def __init__(self) -> None:
        self._by_owner: dict[Owner, OrderedDict[str, DedupEntry]] = {}
        self._swept_ns = 0
        self.count = 0

    def find(self, owner: Owner, key: str) -> DedupEntry | None:
        dedup = self._by_owner.get(owner)
        return dedup.get(key) if dedup else None

    def items(self) -> Iterable[tuple[Owner, Mapping[str, DedupEntry]]]:
        return self._by_owner.items()

    def is_full(self, owner: Owner, count_max: int, now_ns: int) -> bool:
        """Whether one more would be too many, with none old enough to make room."""
        dedup = self._by_owner.get(owner)
        if not dedup or len(dedup) < max(count_max, LATEST):
            return False
        return now_ns - next(iter(dedup.values())).time_ns <= KEEP_ALL_NS

    def add(self, owner: Owner, key: str, receipt: DedupEntry) -> None:
        dedup = self._by_owner.setdefault(owner, OrderedDict())
        self.count += key not in dedup
        dedup[key] = receipt
        self._expire(owner, receipt.time_ns)
        if receipt.time_ns - self._swept_ns > KEEP_ALL_NS:
            self._swept_ns = receipt.time_ns
            for each in list(self._by_owner):
                self._expire(each, receipt.time_ns)

    def redate(self, new_time: Callable[[int], int]) -> None:
        self._swept_ns = new_time(self._swept_ns)
        for dedup in self._by_owner.values():
            for key, receipt in dedup.items():
                dedup[key] = receipt._replace(time_ns=new_time(receipt.time_ns))

    def _expire(self, owner: Owner, now_ns: int) -> None:
        dedup = self._by_owner[owner]
        while dedup:
            age_ns = now_ns - next(iter(dedup.values())).time_ns
            if age_ns <= (KEEP_ALL_NS if len(dedup) > LATEST else KEEP_LATEST_NS):
                return
            dedup.popitem(last=False)
            self.count -= 1
        del self._by_owner[owner]
