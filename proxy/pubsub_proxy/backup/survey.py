"""Verifies a log as it was at one moment, while a broker may be appending to it and trimming it.

Three things are read, in this order:

1. The last number, then the checkpoint. A checkpoint is on disk before the log says so, and trims
   stay below one, so no record up to that number can rely on a later checkpoint than this.
2. The records after the checkpoint, for the last trim, which says where the log must begin.
3. Every record from there on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

from pubsub_proxy.log import records
from pubsub_proxy.log.chain import READ_BYTES, RecordMissing
from pubsub_proxy.log.checkpoints import Checkpoint, open_checkpoint
from pubsub_proxy.log.horizon import Horizon
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import LogDamaged, Sealer, key_id_of
from pubsub_proxy.log.store import Gone, Source, StoreFailed
from pubsub_proxy.settings import Settings
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.state import State

T = TypeVar("T")

# Is given each run of verified blobs, after the number of its first.
Keep = Callable[[int, list[bytes]], Awaitable[None]]

_ATTEMPTS = 10


@dataclass
class Survey:
    first: int
    last: int
    checkpoint_number: int
    checkpoint_parts: list[bytes] = field(repr=False)
    events: int = 0
    size: int = 0
    first_ns: int = 0
    last_ns: int = 0
    records_by_key: Counter[int] = field(default_factory=Counter)
    last_key_id: int | None = None

    @property
    def checkpoint_key_id(self) -> int | None:
        return key_id_of(self.checkpoint_parts[0]) if self.checkpoint_parts else None

    def count(self, blob: bytes, entries: list[records.Entry]) -> None:
        self.last_key_id = key_id_of(blob)
        self.records_by_key[self.last_key_id] += 1
        self.size += len(blob)
        for entry in entries:
            self.first_ns, self.last_ns = self.first_ns or entry.time_ns, entry.time_ns
            if isinstance(entry, records.Published):
                self.events += entry.count


class _Opened(NamedTuple):
    number: int
    blob: bytes
    digest: bytes
    entries: list[records.Entry]


async def verify(source: Source, keys: LogKeys) -> Survey:
    """Raises LogDamaged at the first fault that it meets."""
    return await despite_trimming(lambda: walk(source, keys))


async def despite_trimming(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats a `walk` that retention overtook. The next does not ask for a trimmed record."""
    missing = None
    for _ in range(_ATTEMPTS):
        try:
            return await attempt()
        except RecordMissing as error:
            if error.detail == missing:
                raise
            missing = error.detail
    fix = "try when less is being published, or raise retention"
    raise StoreFailed("the log is trimmed faster than it can be read", fix)


async def walk(source: Source, keys: LogKeys, keep: Keep | None = None) -> Survey:
    sealer = Sealer(keys)
    last = await source.last()
    parts = await source.load_checkpoint()
    checkpoint = open_checkpoint(keys, parts) if parts else Checkpoint(0, sealer.genesis, ())
    last = max(last, checkpoint.number)
    horizon = await _find_horizon(source, sealer, checkpoint, last)
    before = horizon.digest if horizon.number else sealer.genesis
    _check_place(checkpoint, horizon.number, before)
    survey = Survey(horizon.number + 1, last, checkpoint.number, parts)
    async for run in _runs(source, sealer, survey.first, last, before):
        for number, blob, digest, entries in run:
            _check_place(checkpoint, number, digest)
            survey.count(blob, entries)
        if keep is not None:
            await keep(run[0].number, [each.blob for each in run])
    return survey


def _check_place(checkpoint: Checkpoint, number: int, digest: bytes) -> None:
    if number == checkpoint.number and digest != checkpoint.digest:
        raise LogDamaged(number, "is of another history than the records", kind="checkpoint")


async def _find_horizon(
    source: Source, sealer: Sealer, checkpoint: Checkpoint, last: int
) -> Horizon:
    state = State(Settings())
    snapshot.restore(state, islice(checkpoint.contents, 1))  # The horizon is in the first part.
    horizon = state.history.horizon
    async for run in _runs(source, sealer, checkpoint.number + 1, last, None):
        for entry in (entry for each in run for entry in each.entries):
            if isinstance(entry, records.Checkpointed) and entry.number > checkpoint.number:
                raise LogDamaged(entry.number, "is missing", kind="checkpoint")
            if isinstance(entry, records.Trimmed):
                horizon = Horizon(entry.number, bytes.fromhex(entry.digest), entry.last_event)
    return horizon


async def _runs(
    source: Source, sealer: Sealer, first: int, last: int, before: bytes | None
) -> AsyncIterator[list[_Opened]]:
    while first <= last:
        try:
            blobs = (await source.read(first, READ_BYTES))[: last - first + 1]
        except Gone:
            raise RecordMissing(first) from None
        run = [
            _Opened(first + i, blobs[i], digest, records.decode_entries(content))
            for i, (digest, content) in enumerate(sealer.open_chain(first, blobs, before))
        ]
        yield run
        first, before = first + len(run), run[-1].digest
