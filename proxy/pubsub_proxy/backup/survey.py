"""Verifies a log as it was at one moment, while a broker may be appending to it and trimming it.

Three things are read, in this order:

1. The last number, then the checkpoint. A checkpoint is on disk before the log says so, and trims
   stay below one, so no record up to that number can rely on a later checkpoint than this.
2. The records after the checkpoint, for the last trim, which says where the log must begin.
3. Every record from there on.

The first two make a plan. A log at its limit is trimmed just where the third begins, perhaps more
often than a plan can be made. So the reader skips what is gone and reads on. Only then is there a
new plan, whose trim must cover all that was skipped, and whose further records are read too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

from pubsub_proxy.base.retry import retry
from pubsub_proxy.log import levels, records
from pubsub_proxy.log.chain import RecordMissing, blob_at, open_records, read_blobs
from pubsub_proxy.log.checkpoints import Checkpoint, open_checkpoint
from pubsub_proxy.log.entries import Checkpointed, Entry, Published, Trimmed
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.sealing import LogDamaged, Sealer, key_id_of
from pubsub_proxy.log.store import Source, StoreFailed
from pubsub_proxy.state import snapshot
from pubsub_proxy.state.settings import StateSettings
from pubsub_proxy.state.state import State

T = TypeVar("T")

# Called with a record's number and the verified blobs from there on. Calls may skip records.
Keep = Callable[[int, list[bytes]], Awaitable[None]]

_ATTEMPTS = 5
_SKIPS_MAX = 100


@dataclass
class Survey:
    """What a verified log holds, from its first retained record to its last."""

    first: int
    last: int
    log_start: int = 0  # The record before `first`, or a later one if a trim came meanwhile.
    checkpoint_number: int = 0
    checkpoint_parts: list[bytes] = field(default_factory=list, repr=False)
    events: int = 0
    size: int = 0
    first_ns: int = 0
    last_ns: int = 0
    records_by_key: Counter[int] = field(default_factory=Counter)
    last_key_id: int | None = None
    level: int = levels.FIRST  # The log's feature level, as of its last record.

    @property
    def checkpoint_key_id(self) -> int | None:
        return key_id_of(self.checkpoint_parts[0]) if self.checkpoint_parts else None

    def count(self, blob: bytes, entries: list[Entry]) -> None:
        self.last_key_id, self.level = key_id_of(blob), levels.level_of(blob)
        self.records_by_key[self.last_key_id] += 1
        self.size += len(blob)
        for entry in entries:
            self.first_ns, self.last_ns = self.first_ns or entry.time_ns, entry.time_ns
            if isinstance(entry, Published):
                self.events += entry.count


class _Plan(NamedTuple):
    log_start: LogStart
    checkpoint: Checkpoint
    parts: list[bytes]
    last: int


async def verify(source: Source, keys: LogKeys) -> Survey:
    """Raises LogDamaged at the first fault that it meets."""
    return await despite_trimming(lambda: walk(source, keys))


async def despite_trimming(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats a `walk` that a trim overtook. A record that is missing twice is really lost."""
    missing: set[str] = set()

    def is_lost(error: RecordMissing) -> bool:
        if error.detail in missing:
            return True
        missing.add(error.detail)
        if len(missing) == _ATTEMPTS:
            raise _trimmed_too_fast()
        return False

    return await retry(attempt, RecordMissing, is_final=is_lost)


async def walk(source: Source, keys: LogKeys, keep: Keep | None = None) -> Survey:
    """One attempt at `verify`, which hands the verified records to `keep`."""
    plan, reader = await _plan(source, keys), _Verifier(source, keys, keep)
    before = plan.log_start.digest if plan.log_start.number else Sealer(keys).genesis
    _check_same_history(plan.checkpoint, plan.log_start.number, before)
    reader.begin_at(plan.log_start.number + 1, before)
    while (lost := await reader.read_through(plan)) is not None:
        plan = await _plan(source, keys, anchored=True)
        if plan.log_start.number + 1 < reader.survey.first:
            raise RecordMissing(max(lost, plan.log_start.number + 1))
    survey = reader.survey
    survey.log_start = plan.log_start.number
    survey.checkpoint_number, survey.checkpoint_parts = plan.checkpoint.number, plan.parts
    return survey


class _Verifier:
    def __init__(self, source: Source, keys: LogKeys, keep: Keep | None) -> None:
        self._source = source
        self._sealer = Sealer(keys)
        self._keep = keep
        self._skips = 0

    def begin_at(self, first: int, before: bytes | None) -> None:
        """Restarts the survey. `before` is the hash that record `first` must follow, if known."""
        self.survey, self._before = Survey(first, first - 1), before

    async def read_through(self, plan: _Plan) -> int | None:
        """Reads to the plan's end, skipping missing records. Returns the first that it skipped."""
        lost = None
        while True:
            try:
                await self._read(plan)
                return lost
            except RecordMissing:
                gone = self.survey.last + 1
            lost, self._skips = lost or gone, self._skips + 1
            if self._skips > _SKIPS_MAX:
                raise _trimmed_too_fast()
            self.begin_at(await next_retained(self._source, gone), None)

    async def _read(self, plan: _Plan) -> None:
        survey = self.survey
        runs = _runs(self._source, self._sealer, survey.last + 1, plan.last, self._before)
        async for blobs, run in runs:
            for blob, record in zip(blobs, run, strict=True):
                _check_same_history(plan.checkpoint, record.number, record.digest)
                survey.count(blob, record.entries)
            survey.last, self._before = run[-1].number, run[-1].digest
            if self._keep is not None:
                await self._keep(run[0].number, blobs)


def _trimmed_too_fast() -> StoreFailed:
    fix = "try when less is being published, or raise retention"
    return StoreFailed("the log is trimmed faster than it can be read", fix)


def _check_same_history(checkpoint: Checkpoint, number: int, digest: bytes) -> None:
    if number == checkpoint.number and digest != checkpoint.digest:
        raise LogDamaged(number, "is of another history than the records", kind="checkpoint")


async def _plan(source: Source, keys: LogKeys, *, anchored: bool = False) -> _Plan:
    """Steps 1 and 2. `anchored` also checks that the next record follows the checkpoint's hash.

    A verifier that has already read past the checkpoint's record would not check that.
    """
    sealer = Sealer(keys)
    last = await source.last()
    parts = await source.load_checkpoint()
    checkpoint = open_checkpoint(keys, parts) if parts else Checkpoint(0, sealer.genesis, ())
    state = State(StateSettings())
    snapshot.restore(state, islice(checkpoint.contents, 1))  # That part has the log's start.
    log_start, before = state.retention.log_start, checkpoint.digest if anchored else None
    async for _, run in _runs(source, sealer, checkpoint.number + 1, last, before):
        for entry in (entry for each in run for entry in each.entries):
            if isinstance(entry, Checkpointed) and entry.number > checkpoint.number:
                raise LogDamaged(entry.number, "is missing", kind="checkpoint")
            if isinstance(entry, Trimmed):
                log_start = LogStart(entry.number, bytes.fromhex(entry.digest), entry.last_event)
    return _Plan(log_start, checkpoint._replace(contents=()), parts, max(last, checkpoint.number))


async def next_retained(source: Source, gone: int) -> int:
    """The first record after `gone` that exists, by exponential search, as it is likely near."""
    low, high, step = gone, await source.last(), 1
    if high <= gone:
        raise RecordMissing(gone)
    while high - low > 1:
        probe = min(low + step, (low + high) // 2)
        if await blob_at(source, probe) is None:
            low, step = probe, 2 * step
        else:
            high = probe
    return high


async def _runs(
    source: Source, sealer: Sealer, first: int, last: int, before: bytes | None
) -> AsyncIterator[tuple[list[bytes], list[records.Record]]]:
    """Yields the records from `first` to `last`, a few at a time, both sealed and opened."""
    while first <= last:
        blobs = (await read_blobs(source, first))[: last - first + 1]
        run = list(open_records(sealer, first, blobs, before))
        yield blobs, run
        first, before = first + len(run), run[-1].digest
