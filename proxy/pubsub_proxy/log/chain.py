"""The log as the rest of the proxy sees it: a hash chain of records, each one verified."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, takewhile

from pubsub_proxy.log import levels, positions
from pubsub_proxy.log.cache import RecordCache
from pubsub_proxy.log.checkpoints import Checkpoint, open_checkpoint, seal_checkpoint
from pubsub_proxy.log.cursors import DIGEST_BYTES, Cursors, Mark
from pubsub_proxy.log.entries import Entry
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.pins import Pins, agrees, needed_for, open_each
from pubsub_proxy.log.records import Record, decode_entries, encode_content
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.log.sealing import LogDamaged, Sealer, digest_of, tag_of
from pubsub_proxy.log.store import Gone, LostRace, Source, Store, StoreFailed
from pubsub_schemas.errors import ForeignCursor
from pubsub_schemas.limits import MIB

READ_BYTES = 1 * MIB

_CACHE_BYTES = 64 * MIB
_DAMAGE_MAX = 1000  # Past it, the oldest damaged place is forgotten.


class RecordMissing(LogDamaged):
    """The store lacks a record: it is lost, or was trimmed by a record that has yet to be read."""

    def __init__(self, number: int) -> None:
        super().__init__(number, "is missing")


class Log:
    """Appends, verifies and caches records. The head is the last record that this proxy has read.

    Only one task at a time may move the head, by `append` or `advance`. Any may read.
    """

    def __init__(self, store: Store, keys: LogKeys, cache_bytes: int = _CACHE_BYTES) -> None:
        self.store = store
        self.cursors = Cursors(keys.cursor_key)
        self.use_keys(keys)
        self._cache = RecordCache(cache_bytes)
        self._known = 0
        self.head_number = 0
        self.head_digest = self._sealer.genesis
        self.level = levels.FIRST  # The log's feature level, as of the head.
        self.start = LogStart()
        self.rewinds: Sequence[Rewind] = ()
        self._damage: dict[int, LogDamaged] = {}  # By the number from which a read failed.

    @property
    def head(self) -> int:
        """The position after the last record read."""
        return positions.position_of(self.head_number)

    @property
    def known(self) -> int:
        """The highest number that the store is known to have."""
        return max(self._known, self.store.heard)

    @property
    def damage(self) -> LogDamaged | None:
        """Damage that a read found in the retained records, unless a later read succeeded."""
        faults = (fault for first, fault in self._damage.items() if first > self.start.number)
        return next(faults, None)

    def use_keys(self, keys: LogKeys) -> None:
        self.keys, self._sealer = keys, Sealer(keys)

    async def load_checkpoint(self) -> Iterable[bytes]:
        """Puts the head at the store's checkpoint, if it has one, and gives its contents."""
        if not (parts := await self.store.load_checkpoint()):
            return ()
        self.head_number, self.head_digest, contents = open_checkpoint(self.keys, parts)
        self.level = levels.level_of(parts[0])
        return contents

    async def save_checkpoint(self, checkpoint: Checkpoint) -> int:
        """Returns its size in bytes. Its contents are iterated in another thread."""
        parts = await asyncio.to_thread(seal_checkpoint, self.keys, checkpoint, self.level)
        await self.store.save_checkpoint(checkpoint.number, parts)
        return sum(map(len, parts))

    async def append(
        self, entries: list[Entry], events: list[bytes], level: int = levels.FIRST
    ) -> Record:
        """Returns once the record is on disk. Raises LostRace if another writer appended first.

        The log's feature level rises to `level`, if it is lower.
        """
        level = max(level, self.level)
        number, content = self.head_number + 1, encode_content(entries, events)
        blob = self._sealer.seal(number, self.head_digest, content, level)
        try:
            await self.store.append(number, blob)
        except (LostRace, StoreFailed):
            # If the store repeated an append whose answer was lost, its first try may have won.
            if not await self._holds(number, blob):
                raise
        record = Record(number, digest_of(blob), entries, content, tag_of(blob))
        self._move_head([record], level)
        return record

    async def look_ahead(self) -> int:
        """Asks the store for its last number."""
        head_number, last = self.head_number, await self.store.last()
        if last < head_number:
            raise LogDamaged(last + 1, "is gone, with all that followed it")
        self._known = max(self._known, last)
        return last

    async def advance(self) -> list[Record]:
        """Moves the head over one or more records, and returns them. `known` must be past it."""
        first = self.head_number + 1
        blobs = await read_blobs(self.store, first)
        records = list(open_records(self._sealer, first, blobs, self.head_digest))
        self._move_head(records, levels.level_of(blobs[-1]))
        return records

    async def read(self, first: int, bytes_wanted: int = READ_BYTES) -> list[Record]:
        """One or more records from `first` on, which is at most `head_number`.

        LogDamaged means that trying again will not help.
        """
        if records := self._cache.run(count(first), bytes_wanted):
            return records
        try:
            records = await self._read_verified(first, bytes_wanted)
        except LogDamaged as fault:
            if isinstance(fault, RecordMissing) and await self._may_be_trimmed(first):
                raise StoreFailed(f"record {first} of the log has just gone", "try again") from None
            self._note_damage(first, fault)
            raise
        for record in records:
            self._damage.pop(record.number, None)
        self._cache.add(records)
        return records

    async def read_each(self, numbers: Sequence[int], pins: Pins) -> Iterator[Record]:
        """The first few of those retained records, each opened when the caller gets to it.

        It gives none if it cannot verify the first, which `read` then returns or finds the fault
        of. They are not cached, so that a reader of scattered records evicts nobody's.
        """
        if cached := self._cache.run(numbers, READ_BYTES):
            return takewhile(lambda record: agrees(record, pins), cached)
        some = list(takewhile(lambda n: n < self.head_number and n not in self._cache, numbers))
        needed = needed_for(some, pins)
        blobs = dict(zip(needed, await self.store.read_each(needed, READ_BYTES), strict=False))
        return open_each(self._sealer, some, pins, blobs)

    def cached(self, first: int, bytes_wanted: int) -> list[Record]:
        """As `read`, but only what is in memory, which may be nothing."""
        return self._cache.run(count(first), bytes_wanted)

    async def digest_at(self, position: int) -> bytes | None:
        """The hash of the position's record, or None if retention has dropped that record."""
        number, _ = positions.split(position)
        if number == self.head_number:
            return self.head_digest
        if number == 0:
            return self._sealer.genesis
        if number <= self.start.number:
            return self.start.digest if number == self.start.number else None
        return (await self.read(number, 0))[0].digest

    async def cursor_at(self, position: int) -> str:
        digest = await self.digest_at(position)
        return self.cursors.encode(Mark(position, digest or bytes(DIGEST_BYTES)))

    async def locate(self, cursor: str, field: str) -> int:
        """The position of a user's cursor. `field` names the cursor in errors."""
        position, claimed = self.cursors.decode(cursor, field)
        if position <= self.head:
            digest = await self.digest_at(position)
            if digest is None:
                # The record was trimmed, so the cursor cannot be verified, and may be from a
                # history that a restore undid. A position before the last trimmed event makes the
                # stream report a gap.
                return max(positions.BEGINNING, min(position, self.start.last_event - 1))
            if digest.startswith(claimed):
                return position
        raise ForeignCursor(
            "this cursor is from another log, or from a history that a restore undid",
            "start again without it, and expect events to be missing or repeated",
            field=field,
        )

    async def _may_be_trimmed(self, number: int) -> bool:
        """A trim by another proxy looks like damage until this one has read the trim's record."""
        is_behind = self.store.shared and await self.store.last() > self.head_number
        return is_behind or number <= self.start.number

    def _note_damage(self, first: int, fault: LogDamaged) -> None:
        self._damage[first] = fault
        if len(self._damage) > _DAMAGE_MAX:
            del self._damage[min(self._damage.keys() - {first})]

    async def _read_verified(self, first: int, bytes_wanted: int) -> list[Record]:
        head_number, head_digest = self.head_number, self.head_digest
        blobs = await read_blobs(self.store, first, bytes_wanted)
        records: list[Record] = []
        try:
            for record in open_records(self._sealer, first, blobs[: head_number - first + 1], None):
                records.append(record)
        except LogDamaged:
            if len(records) < 2:  # Otherwise the records before the damage are returned first.
                raise
        # A record that lost its race decrypts under the same number as the winner, so the store
        # could swap the two. Only the next record's hash, or the head's, proves which is in the
        # chain. So the last record read is left out, unless it is the head.
        if records[-1].number < head_number:
            records.pop()
        elif records[-1].digest != head_digest:
            raise LogDamaged(head_number, "was replaced")
        if not records:
            raise RecordMissing(first + len(blobs))
        return records

    async def _holds(self, number: int, blob: bytes) -> bool:
        """Whether the store has this very blob under that number."""
        is_written = self.store.heard >= number or await self.look_ahead() >= number
        return is_written and await blob_at(self.store, number) == blob

    def _move_head(self, records: list[Record], level: int) -> None:
        self.head_number, self.head_digest = records[-1].number, records[-1].digest
        self.level = level
        self._cache.add(records)


async def read_blobs(source: Source, first: int, bytes_wanted: int = READ_BYTES) -> list[bytes]:
    """One or more sealed records from `first` on."""
    try:
        return await source.read(first, bytes_wanted)
    except Gone:
        raise RecordMissing(first) from None


async def blob_at(source: Source, number: int) -> bytes | None:
    with suppress(Gone):
        return (await source.read(number, 0))[0]
    return None


def open_records(
    sealer: Sealer, first: int, blobs: list[bytes], predecessor: bytes | None
) -> Iterator[Record]:
    """`predecessor` is the hash that the first record must follow, if that is known."""
    for n, (digest, text) in enumerate(sealer.open_chain(first, blobs, predecessor), first):
        yield Record(n, digest, decode_entries(n, text), text, tag_of(blobs[n - first]))
