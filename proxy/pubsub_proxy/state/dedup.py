"""The dedup table: the results of publishes that had an idempotency key, by identity and key.

Every key is kept for 10 minutes, and each identity's latest 100 for a day, by the log's time.
"""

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
    fingerprint: str  # A hash of the request, to refuse another one with the same key.
    time_ns: int
    accepted: int
    mark: Mark  # The cursor that the first request was answered with.
    skipped: int | None = None  # None unless the request had `?id=`.


class DedupTable:
    def __init__(self) -> None:
        self._by_owner: dict[Owner, OrderedDict[str, DedupEntry]] = {}
        self._swept_ns = 0
        self.count = 0

    def find(self, owner: Owner, key: str) -> DedupEntry | None:
        entries = self._by_owner.get(owner)
        return entries.get(key) if entries else None

    def items(self) -> Iterable[tuple[Owner, Mapping[str, DedupEntry]]]:
        return self._by_owner.items()

    def is_full(self, owner: Owner, count_max: int, now_ns: int) -> bool:
        """Whether one more would be too many, with none old enough to make room."""
        entries = self._by_owner.get(owner)
        if not entries or len(entries) < max(count_max, LATEST):
            return False
        return now_ns - next(iter(entries.values())).time_ns <= KEEP_ALL_NS

    def add(self, owner: Owner, key: str, entry: DedupEntry) -> None:
        entries = self._by_owner.setdefault(owner, OrderedDict())
        self.count += key not in entries
        entries[key] = entry
        self._expire(owner, entry.time_ns)
        if entry.time_ns - self._swept_ns > KEEP_ALL_NS:
            self._swept_ns = entry.time_ns
            for each in list(self._by_owner):
                self._expire(each, entry.time_ns)

    def redate(self, new_time: Callable[[int], int]) -> None:
        self._swept_ns = new_time(self._swept_ns)
        for entries in self._by_owner.values():
            for key, entry in entries.items():
                entries[key] = entry._replace(time_ns=new_time(entry.time_ns))

    def _expire(self, owner: Owner, now_ns: int) -> None:
        entries = self._by_owner[owner]
        while entries:
            age_ns = now_ns - next(iter(entries.values())).time_ns
            if age_ns <= (KEEP_ALL_NS if len(entries) > LATEST else KEEP_LATEST_NS):
                return
            entries.popitem(last=False)
            self.count -= 1
        del self._by_owner[owner]
