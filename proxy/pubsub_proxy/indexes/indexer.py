"""Keeps this proxy's indexes up with the log. Nothing waits for it.

Each proxy builds its own, as a cache of the log: no record, checkpoint or backup has any of it.
New postings collect in memory and are then written as a segment. Segments are merged, so that their
number grows only with the logarithm of the log's length.
"""

from __future__ import annotations

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from pubsub_proxy.indexes import segment
from pubsub_proxy.indexes.folder import IndexFolder
from pubsub_proxy.indexes.index import REQUESTS, Index, IndexName
from pubsub_proxy.indexes.indexes import Indexes
from pubsub_proxy.indexes.indexing import index_records
from pubsub_proxy.indexes.pacer import Pacer
from pubsub_proxy.indexes.postings import later_than
from pubsub_proxy.indexes.segment import Coverage, Page, Segment, Unreadable
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.positions import next_record
from pubsub_proxy.log.reader import READ_BYTES
from pubsub_proxy.log.store import Room
from pubsub_proxy.state.model import Change, IndexesChanged
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.limits import MIB

# Overflow of either: the index with the most recent postings writes them as a segment.
RECENT_MAX = 16_000
_ALL_RECENT_MAX = 256_000

UNSAVED_BYTES_MAX = 64 * MIB  # Bounds how much of the log a restart reads again.
_ORG_BYTES_MIN = 1 * MIB
_READ_BYTES_A_SECOND = 500_000_000  # About how fast the event loop opens records.
_INDEX_S = 0.000005  # And about what it spends on each index, to choose a step.
_GATHER_S = 0.02  # Lets several records come, so that they are indexed in one step.
_PAUSE_AFTER_FAULT_S = 2

logger = logging.getLogger(__name__)


class Indexer:
    def __init__(self, log: Log, state: State, indexes: Indexes, folder: Path) -> None:
        self._log = log
        self._state = state
        self._indexes = indexes
        self._folder = IndexFolder(folder)
        self._pacer = Pacer()
        self._turns = OrderedDict[str, None]()  # Orgs that are behind, the longest waiting first.
        self._may_index, self._may_merge = indexes.may_be_behind, asyncio.Event()
        self._start = log.start
        self._is_loaded = False
        self._last_fault = ""

    def follow(self, changes: list[Change]) -> None:
        """Call it for each new record."""
        for change in changes:
            if isinstance(change, IndexesChanged):
                self._indexes.follow_definitions(change.org)
        if self._indexes.by_org:
            self._may_index.set()
        if self._start != self._log.start or self._log.store.room is not Room.AMPLE:
            self._start = self._log.start
            self._may_merge.set()

    async def run(self) -> None:
        for org, _ in self._state.index_tables.items():
            self._indexes.follow_definitions(org)
        self._may_index.set()
        with closing(self._folder):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._repeat(self._index_some, self._may_index))
                tasks.create_task(self._repeat(self._merge_some, self._may_merge))

    async def _repeat(self, step: Callable[[], Awaitable[bool]], wake: asyncio.Event) -> NoReturn:
        """`step` returns whether there may be more to do."""
        while True:
            await wake.wait()
            await asyncio.sleep(_GATHER_S)
            wake.clear()
            try:
                while await step():
                    pass
            except (OSError, Unavailable, Unreadable) as fault:
                if isinstance(fault, Unreadable):
                    self._indexes.discard(fault.file)
                elif self._last_fault != str(fault):
                    self._last_fault = str(fault)
                    logger.warning("indexes are falling behind: %s", fault)
                await asyncio.sleep(_PAUSE_AFTER_FAULT_S)
                wake.set()

    async def _load(self) -> None:
        """Takes up the segments of an earlier run, as far as they are of this log's history."""
        found = await self._pacer.run(self._folder.segments(self._log.keys))
        # A crash may have left a merged segment beside its sources. It comes first, as the longest.
        for each in sorted(found, key=lambda s: (s.coverage.after, -s.coverage.through)):
            org, path, after, through, digest, *_ = each.coverage
            is_ours = await self._digest_at(through) == digest
            index = self._indexes.get(IndexName(org, path))
            if is_ours and index is not None and after <= index.through < through:
                index.append(each)
            elif index is None or all(s.file != each.file for s in index.snapshot.segments):
                each.delete()
        self._is_loaded = True
        self._may_merge.set()

    async def _digest_at(self, position: int) -> str | None:
        digest = await self._log.digest_at(position) if position <= self._log.head else None
        return digest.hex() if digest else None

    async def _index_some(self) -> bool:
        if not self._is_loaded:
            await self._load()
        await self._save_if_due()
        if (leader := self._next_behind()) is None:
            return False
        log = self._log
        after = max(leader.through, log.start.position)
        records = await log.read(next_record(after), READ_BYTES) if after < log.head else []
        read_s = sum(each.size for each in records) / _READ_BYTES_A_SECOND
        await self._pacer.charge(read_s + self._state.index_tables.count * _INDEX_S)
        # All that are within these records go along, so indexes that catch up join the others.
        start = log.start
        peers = [each for each in self._with_room() if after <= max(each.through, start.position)]
        if not records:  # Retention has dropped all that the leader lacks.
            for index in (each for each in peers if each.through < start.position):
                index.advance(start.position, start.digest, index.snapshot.recent, 0)
            return True
        step = await self._pacer.run(index_records(records, after, peers))
        for index, recent in step.recent.items():
            index.advance(step.through, step.digest, recent, step.read_bytes)
        return True

    def _with_room(self) -> list[Index]:
        """An org's indexes may take as much space as its events, so none can fill the disk."""
        found: list[Index] = []
        for org, by_path in self._indexes.by_org.items():
            size_max = self._state.retention.by_org[org] + _ORG_BYTES_MIN
            if org == REQUESTS.org or sum(each.size for each in by_path.values()) <= size_max:
                found += by_path.values()
            else:
                self._set_unready(by_path.values())
        return found

    def _set_unready(self, indexes: Iterable[Index]) -> None:
        for index in indexes:
            index.due = self._log.head

    def _next_behind(self) -> Index | None:
        """Orgs take turns. Within one, the index that is furthest on comes first."""
        behind: dict[str, Index] = {}
        for index in sorted(self._with_room(), key=lambda each: each.through):
            if index.through < self._log.head:
                behind[index.name.org] = index
        turns = [*filter(behind.__contains__, self._turns), *behind]
        self._turns = OrderedDict.fromkeys(turns)
        if not turns:
            return None
        self._turns.move_to_end(turns[0])
        return behind[turns[0]]

    async def _save_if_due(self) -> None:
        by_size = sorted(self._indexes, key=lambda each: -len(each.snapshot.recent))
        excess = sum(len(each.snapshot.recent) for each in by_size) - _ALL_RECENT_MAX
        for index in by_size:
            recent = index.snapshot.recent
            if excess > 0 or len(recent) >= RECENT_MAX or index.unsaved_bytes >= UNSAVED_BYTES_MAX:
                excess -= len(recent)
                coverage = index.unsaved(self._log.start.position)
                size = len(recent) * coverage.posting_bytes
                if saved := await self._write(index, coverage, [recent], size):
                    index.append(saved)
                    self._may_merge.set()

    async def _merge_some(self) -> bool:
        if not self._is_loaded:
            return False
        store, start = self._log.store, self._log.start.position
        for index in self._indexes:
            if index.size and not store.shared and store.room is not Room.AMPLE:
                self._indexes.reset(index)  # The log needs the space.
            else:
                trimmed = [s for s in index.snapshot.segments if s.coverage.through <= start]
                _replace(index, trimmed, [])
        due = [(index, sources) for index in self._indexes if (sources := index.to_merge(start))]
        if not due:
            return False
        index, sources = min(due, key=lambda each: sum(source.size for source in each[1]))
        first, last = sources[0].coverage, sources[-1].coverage
        merges = first.merges + (len(sources) > 1)
        coverage = last._replace(after=max(first.after, start), merges=merges)
        runs: Iterable[Page] = segment.merged(each.pages() for each in sources)
        if first.after < start:
            runs = (later_than(start, run) for run in runs)
        if merged := await self._write(index, coverage, runs, sum(s.size for s in sources)):
            _replace(index, sources, [merged])
        return True

    async def _write(
        self, index: Index, coverage: Coverage, runs: Iterable[Page], size: int
    ) -> Segment | None:
        """None if the index was deleted or reset meanwhile."""
        written = await self._pacer.run(self._folder.write(self._log.keys, coverage, runs, size))
        if self._indexes.get(index.name) is index:
            return written
        written.delete()
        return None


def _replace(index: Index, old: Sequence[Segment], new: Sequence[Segment]) -> None:
    if old:
        index.replace(old, new)
    for each in old:
        each.delete()
