"""The folder of one proxy process's segments. Each worker of a proxy has its own."""

from __future__ import annotations

import errno
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.base.slots import lock_free_slot
from pubsub_proxy.indexes import segment
from pubsub_proxy.indexes.segment import Coverage, Page, Segment, Unreadable
from pubsub_proxy.log.keys import LogKeys
from pubsub_schemas.limits import MIB

_FREE_BYTES_MIN = 256 * MIB  # The log may be on the same disk, and comes first.


class IndexFolder:
    """Its methods block, and raise OSError. `parent` is made only once there is an index."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._path: Path | None = None
        self._lock: BinaryIO | None = None

    def segments(self, keys: LogKeys) -> Steps[list[Segment]]:
        """Those that an earlier run has left. Any other file is deleted."""
        found = []
        files = list(self._claim().iterdir()) if self._parent.exists() else []
        for file in filter(Path.is_file, files):
            try:
                found.append(Segment(file, keys))
            except Unreadable:
                file.unlink()
            yield
        return found

    def write(
        self, keys: LogKeys, coverage: Coverage, runs: Iterable[Page], size: int
    ) -> Steps[Segment]:
        """As `segment.write`. `size` is about how large the file will be."""
        if shutil.disk_usage(folder := self._claim()).free < size + _FREE_BYTES_MIN:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        return (yield from segment.write(folder, keys, coverage, runs))

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def _claim(self) -> Path:
        """The kernel frees a worker's lock when it dies, so its successor finds its segments."""
        if self._path is None:
            self._parent.mkdir(mode=0o700, exist_ok=True)
            self._lock = self._lock or (self._parent / "lock").open("ab")
            self._path = self._parent / str(lock_free_slot(self._lock.fileno()))
        self._path.mkdir(parents=True, exist_ok=True)
        return self._path
