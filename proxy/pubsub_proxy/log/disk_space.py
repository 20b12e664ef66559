"""The space on the disk of a SQLite log, and a reserve of it for revocations and trimming.

The reserve is a folder of filler files, which are deleted one by one when the disk is full. Asking
for the free space is not enough: another program may take it at any moment, a quota does not show
in it, and Gramine reports a constant (see `gramine_files`).
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pubsub_proxy.log.store import Space
from pubsub_schemas.limits import MIB

_FILLER_BYTES = 1 * MIB
# Events are refused once less than this is free beside the reserve, or a tenth of a small disk.
_MARGIN_BYTES = 64 * MIB
# Once a write has found the disk full, the reported free space counts for nothing until the whole
# reserve and this many more fillers could be written.
_PROBE_FILLERS = 2


class DiskSpace:
    """Not thread-safe."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._fillers = sum(1 for _ in folder.glob("*"))  # Their names count up from 0.
        self._wanted = 0  # The fillers that the reserve should have.
        self._just_written = 0  # Those added since the present resize began.
        self._is_full = False

    def left(self, reusable_bytes: int) -> Space:
        """`reusable_bytes` is free within the database, which trimming does not shrink."""
        if self._is_full:
            free, margin = 0, _PROBE_FILLERS * _FILLER_BYTES
        else:
            disk = shutil.disk_usage(self._folder.parent)
            free, margin = disk.free, min(_MARGIN_BYTES, disk.total // 10)
        missing = max(0, self._wanted - self._fillers) * _FILLER_BYTES
        return Space(free + reusable_bytes - missing, margin)

    def found_full(self) -> None:
        self._is_full = True

    def release(self) -> bool:
        """Deletes one filler to free its space. False if there is none left."""
        if not self._fillers:
            return False
        self._fillers -= 1
        self._filler(self._fillers).unlink(missing_ok=True)
        return True

    def resize_step(self, reserve_bytes: int) -> bool:
        """Moves the reserve towards that size. Call it again for as long as it says True."""
        self._wanted = -(-reserve_bytes // _FILLER_BYTES)
        if self._fillers >= self._wanted + (_PROBE_FILLERS if self._is_full else 0):
            self._is_full, surplus = False, self._fillers - self._wanted
        elif self._add_filler():
            self._just_written += 1
            return True
        else:  # The reserve must not take the last of the space from the writes that it is for.
            self._is_full, surplus = True, min(self._just_written, _PROBE_FILLERS)
        for _ in range(surplus):
            self.release()
        self._just_written = 0
        return False

    def _add_filler(self) -> bool:
        path = self._filler(self._fillers)
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(os.urandom(_FILLER_BYTES))  # Zeros take no room on a compressing disk.
                file.flush()
                os.fsync(file.fileno())  # Some file systems say only now that they are full.
        except OSError:
            with suppress(OSError):
                path.unlink()
            return False
        self._fillers += 1
        return True

    def _filler(self, number: int) -> Path:
        return self._folder / str(number)
