"""This proxy's indexes: one for each that the state defines, and the request and pin indexes."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from pathlib import Path

from pubsub_proxy.indexes.index import PINS, REQUESTS, Index, IndexName
from pubsub_proxy.indexes.postings import Hasher
from pubsub_proxy.log.chain import Log
from pubsub_proxy.state.state import State

logger = logging.getLogger(__name__)


class Indexes:
    def __init__(self, log: Log, state: State) -> None:
        self._log = log
        self._state = state
        self.by_org: dict[str, dict[str, Index]] = {}  # And by path.
        self.may_be_behind = asyncio.Event()  # It wakes the indexer.

    def __iter__(self) -> Iterator[Index]:
        return iter([index for of_org in self.by_org.values() for index in of_org.values()])

    def get(self, name: IndexName) -> Index | None:
        return self.by_org.get(name.org, {}).get(name.path)

    def is_ready(self, name: IndexName) -> bool:
        both = self.get(name), self.get(REQUESTS)
        return all(each is not None and each.is_ready for each in both)

    def ready_paths(self, org: str) -> list[str]:
        return [path for path in self.by_org.get(org, ()) if self.is_ready(IndexName(org, path))]

    def follow_definitions(self, org: str) -> None:
        """Two definitions with one path share an index."""
        self._keep(org, {each.path for each in self._state.indexes(org).values()})
        built_in = {REQUESTS.path, PINS.path} if self._state.index_tables.count else set()
        self._keep(REQUESTS.org, built_in)

    def reset(self, index: Index) -> None:
        """Deletes its files, so that it is built again."""
        _delete_files(index)
        self.by_org[index.name.org][index.name.path] = self._new(*index.name)
        self.may_be_behind.set()

    def discard(self, file: Path) -> None:
        """For a segment that could not be read. That is no fault if it has just been merged."""
        for index in self:
            if any(each.file == file for each in index.snapshot.segments):
                logger.warning("%s is damaged or gone, so its index is built again", file)
                self.reset(index)

    def _keep(self, org: str, paths: set[str]) -> None:
        old = self.by_org.pop(org, {})
        if paths:
            self.by_org[org] = {each: old.get(each) or self._new(org, each) for each in paths}
        for path in old.keys() - paths:
            _delete_files(old[path])

    def _new(self, org: str, path: str) -> Index:
        log, name = self._log, IndexName(org, path)
        return Index(name, Hasher(log.keys.index_key(*name)), log.start.position, log.head)


def _delete_files(index: Index) -> None:
    for segment in index.snapshot.segments:
        segment.delete()
