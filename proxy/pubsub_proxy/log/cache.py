"""Keeps recently written or read records in memory, already decrypted and verified."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable

from pubsub_proxy.log.records import Record


class RecordCache:
    """Overflow: the least recently used record is evicted."""

    def __init__(self, bytes_max: int) -> None:
        self._records: OrderedDict[int, Record] = OrderedDict()
        self._bytes_max = self._bytes_free = bytes_max

    def __contains__(self, number: int) -> bool:
        return number in self._records

    def add(self, records: list[Record]) -> None:
        for record in records:
            if record.number not in self._records:
                self._records[record.number] = record
                self._bytes_free -= self._weight(record)
        while self._bytes_free < 0:
            self._bytes_free += self._weight(self._records.popitem(last=False)[1])

    def run(self, numbers: Iterable[int], bytes_wanted: int) -> list[Record]:
        """Those records, until one is not cached or they exceed `bytes_wanted`."""
        records: list[Record] = []
        for number in numbers:
            if bytes_wanted < 0 or (record := self._records.get(number)) is None:
                break
            self._records.move_to_end(number)
            records.append(record)
            bytes_wanted -= record.memory_bytes
        return records

    def _weight(self, record: Record) -> int:
        # The weight is capped so that any record fits. One with a million tiny events is matched in
        # many batches, and would otherwise be read and decrypted again for each.
        return min(record.memory_bytes, self._bytes_max // 4 + 1)
