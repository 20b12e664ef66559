"""The log as the rest of the proxy sees it: records in order, each one verified."""

from __future__ import annotations

from collections import OrderedDict

from pubsub_proxy.log import positions
from pubsub_proxy.log.cursors import Cursors, Mark
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.records import Entry, Record, decode_entries, encode_content
from pubsub_proxy.log.sealing import LogDamaged, Sealer, digest_of
from pubsub_proxy.log.store import Store, StoreFailed
from pubsub_schemas.errors import ForeignCursor
from pubsub_schemas.limits import MIB

_READ_BYTES = 1 * MIB
_CACHE_BYTES = 64 * MIB


class Log:
    """Only one task at a time may move the head, by `append` or `advance`. Any may read."""

    def __init__(self, store: Store, keys: LogKeys, cache_bytes: int = _CACHE_BYTES) -> None:
        self.cursors = Cursors(keys.cursor_key)
        self._store = store
        self._sealer = Sealer(keys)
        self._cache = _Cache(cache_bytes)
        self.head_number = 0
        self._head_digest = self._sealer.genesis

    @property
    def head(self) -> int:
        """The position after the last record known."""
        return positions.position_of(self.head_number)

    async def append(self, entries: list[Entry], events: list[bytes]) -> Record:
        """Returns once the record is on disk. Raises LostRace if the head was not the store's."""
        number, content = self.head_number + 1, encode_content(entries, events)
        blob = self._sealer.seal(number, self._head_digest, content)
        try:
            await self._store.append(number, blob)
        except StoreFailed:
            if (await self._store.read(number, 0))[:1] != [blob]:
                raise
        record = Record(number, digest_of(blob), entries, content)
        self._move_head([record])
        return record

    async def advance(self) -> list[Record]:
        """Some of the records that the store has past the head. None means that it has no more."""
        first = self.head_number + 1
        records = self._open(first, await self._store.read(first, _READ_BYTES), self._head_digest)
        self._move_head(records)
        return records

    async def read(self, first: int) -> list[Record]:
        """One or more records from `first` on, which is at most `head_number`."""
        if records := self._cache.run(first, _READ_BYTES):
            return records
        head_number, head_digest = self.head_number, self._head_digest
        blobs = await self._store.read(first, _READ_BYTES)
        records = self._open(first, blobs[: head_number - first + 1], None)
        # A sealed attempt that lost its race opens in the same place as the winner. Only its
        # successor, or our memory of the head, shows that a record is the one in the chain.
        if records and records[-1].number < head_number:
            records.pop()
        elif records and records[-1].digest != head_digest:
            raise LogDamaged(head_number, "was replaced")
        if not records:
            raise LogDamaged(first + len(blobs), "is missing")
        self._cache.add(records)
        return records

    async def cursor_at(self, position: int) -> str:
        return self.cursors.encode(Mark(position, await self._digest_at(position)))

    async def locate(self, cursor: str, field: str) -> int:
        position, digest = self.cursors.decode(cursor, field)
        if position > self.head or not (await self._digest_at(position)).startswith(digest):
            raise ForeignCursor(
                "this cursor is from another log, or from a history that a restore undid",
                "start again without it, and expect events to be missing or repeated",
                field=field,
            )
        return position

    async def _digest_at(self, position: int) -> bytes:
        number, _ = positions.split(position)
        if number == self.head_number:
            return self._head_digest
        if number == 0:
            return self._sealer.genesis
        return (self._cache.run(number, 0) or await self.read(number))[0].digest

    def _open(self, first: int, blobs: list[bytes], expected: bytes | None) -> list[Record]:
        records = []
        for number, blob in enumerate(blobs, first):
            predecessor, content = self._sealer.open(number, blob)
            if expected is not None and predecessor != expected:
                raise LogDamaged(number, "does not follow the record before it")
            expected = digest_of(blob)
            records.append(Record(number, expected, decode_entries(content), content))
        return records

    def _move_head(self, records: list[Record]) -> None:
        if records:
            self.head_number, self._head_digest = records[-1].number, records[-1].digest
            self._cache.add(records)


class _Cache:
    """Records that were lately written or read. Overflow: the one unused for longest goes."""

    def __init__(self, bytes_max: int) -> None:
        self._records: OrderedDict[int, Record] = OrderedDict()
        self._bytes_max = self._bytes_free = bytes_max

    def add(self, records: list[Record]) -> None:
        for record in records:
            if record.number not in self._records:
                self._records[record.number] = record
                self._bytes_free -= self._weight(record)
        while self._bytes_free < 0:
            self._bytes_free += self._weight(self._records.popitem(last=False)[1])

    def run(self, first: int, bytes_wanted: int) -> list[Record]:
        records: list[Record] = []
        while bytes_wanted >= 0 and (record := self._records.get(first + len(records))):
            self._records.move_to_end(record.number)
            records.append(record)
            bytes_wanted -= record.memory_bytes
        return records

    def _weight(self, record: Record) -> int:
        # A record of a million tiny events is read in many batches, and must stay between them.
        return min(record.memory_bytes, self._bytes_max // 4 + 1)
