"""Finds the hash of an earlier record, with proof that the log's head descends from it."""

from __future__ import annotations

import asyncio
from collections import deque

from pubsub_proxy.log.chain import Log, read_blobs
from pubsub_proxy.log.records import Record
from pubsub_proxy.log.sealing import LogDamaged, Sealer
from pubsub_proxy.witness.messages import Head

_RECENT_MAX = 16_384  # Several seconds of the fastest log. Older hashes are read from the store.


class History:
    """`Log.read` is not enough here, since it links a record only to the next.

    A host that has two histories could serve the witnessed records of one below the checkpoint of
    the other. So the chain is followed all the way to a record that this proxy has applied.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._recent: deque[Head] = deque(maxlen=_RECENT_MAX)

    @property
    def head(self) -> Head:
        return Head(self._log.head_number, self._log.head_digest)

    def follow(self, record: Record) -> None:
        self._recent.append(Head(record.number, record.digest))

    async def digest_at(self, number: int) -> bytes | None:
        """None if the record is trimmed, or past the head. Raises Unavailable."""
        start, known = self._log.start, self._recent or [self.head]
        if known[0].number <= number <= known[-1].number:
            return known[number - known[0].number].digest
        if start.number < number < known[0].number:
            return await self._read_back(number, known[0])
        return start.digest if number == start.number else None

    async def _read_back(self, number: int, known: Head) -> bytes:
        sealer = Sealer(self._log.keys)
        first, found, last = number, b"", None
        while first <= known.number:
            blobs = (await read_blobs(self._log.store, first))[: known.number - first + 1]
            digests = await asyncio.to_thread(_digests, sealer, first, blobs, last)
            first, found, last = first + len(blobs), found or digests[0], digests[-1]
        if last != known.digest:
            raise LogDamaged(known.number, "was replaced")
        return found


def _digests(sealer: Sealer, first: int, blobs: list[bytes], before: bytes | None) -> list[bytes]:
    return [digest for digest, _ in sealer.open_chain(first, blobs, before)]
