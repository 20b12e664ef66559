"""A backup's log with further records after its last, which exist only in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import orjson

from pubsub_proxy.backup.newer_state import OpenLog
from pubsub_proxy.log import levels, records
from pubsub_proxy.log.chain import read_blobs
from pubsub_proxy.log.entries import Entry
from pubsub_proxy.log.sealing import Sealer, digest_of
from pubsub_proxy.log.store import Gone, Source
from pubsub_proxy.state.applying import apply_record
from pubsub_proxy.state.state import State
from pubsub_schemas.limits import MIB

_RECORD_BYTES = 1 * MIB  # A record takes no further entry once it has this much.


class _Extended:
    """A `Source`. So a restore copies the new records as it does the others: all, or none."""

    def __init__(self, source: Source, last: int, blobs: list[bytes]) -> None:
        self._source = source
        self._last = last
        self._blobs = blobs

    async def last(self) -> int:
        return self._last + len(self._blobs)

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        if first <= self._last:
            return await self._source.read(first, bytes_wanted)
        if not (blobs := self._blobs[first - self._last - 1 :][:2]):
            raise Gone
        return blobs

    async def load_checkpoint(self) -> list[bytes]:
        return await self._source.load_checkpoint()


async def extend(log: OpenLog, state: State, entries: Iterable[Entry], level: int) -> Source:
    """Also applies the entries to the log's `state`. `level` is the lowest that they may have."""
    sealer, last = Sealer(log.keys), await log.source.last()
    before, blobs = sealer.genesis, list[bytes]()
    if last:
        blob, *_ = await read_blobs(log.source, last, 0)
        before, level = digest_of(blob), max(level, levels.level_of(blob))
    for number, some in enumerate(_in_records(entries), last + 1):
        level = max(level, *(each.level for each in some))
        content = records.encode_content(some, [])
        blobs.append(sealer.seal(number, before, content, level))
        before = digest_of(blobs[-1])
        apply_record(state, records.Record(number, before, some, content))
    return _Extended(log.source, last, blobs)


def _in_records(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    some, size = list[Entry](), 0
    for entry in entries:
        some.append(entry)
        if (size := size + len(orjson.dumps(entry))) >= _RECORD_BYTES:
            yield some
            some, size = [], 0
    if some:
        yield some
