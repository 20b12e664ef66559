"""Keeps the files of a SQLite log away from a full disk, which Gramine does not handle.

A failed write leaves one of Gramine's encrypted files unusable, so the space is tested before the
files grow; `pubsub_schemas.gramine_disk` says how. If another program takes it in between, the
files must never be closed: only SIGKILL keeps the journal from which Gramine repairs them.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

from pubsub_schemas.gramine_disk import has_room_for
from pubsub_schemas.limits import KIB, MIB

# Space that was found is trusted for this long, since other programs may be using the disk too.
_TRUST_S = 1
_POLL_S = 5  # So that a broker that writes nothing still reports a full disk.
# A check looks for this much more than one write needs, so that the next writes need none.
_SPARE_WHEN_QUIET_BYTES = 256 * KIB
_SPARE_WHEN_BUSY_BYTES = 4 * MIB

HOW_TO_RECOVER = "free some space, end the proxy with SIGKILL and no other signal, and start it"

logger = logging.getLogger(__name__)


class GramineFiles:
    """Not thread-safe. The thread that calls it must be the only one that writes the files."""

    def __init__(
        self, files: list[Path], scratch: Path, now_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._files = files
        self._scratch = scratch
        self._now_s = now_s
        self._allowed_bytes = 0
        self._checked_s = self._polled_s = -math.inf
        self._has_failed = False

    def can_grow_to(self, total_bytes: int) -> bool:
        """Whether the files can be written now, and reach that size together."""
        is_recent = 0 <= self._now_s() - self._checked_s < _TRUST_S
        if is_recent and total_bytes <= self._allowed_bytes:
            return True
        self.forget()
        growth = max(0, total_bytes - sum(map(size_of, self._files)))
        for spare in (_SPARE_WHEN_BUSY_BYTES if is_recent else _SPARE_WHEN_QUIET_BYTES, 0):
            if has_room_for(growth + spare, self._scratch):
                self._allowed_bytes, self._checked_s = total_bytes + spare, self._now_s()
                return True
        return False

    def poll_finds_disk_full(self) -> bool:
        """Checks the disk only every few seconds, and returns False in between."""
        if 0 <= self._now_s() - self._polled_s < _POLL_S:
            return False
        self._polled_s = self._now_s()
        return not has_room_for(0, self._scratch)

    def forget(self) -> None:
        """Discards the last check's result. Call it after writing any other file to the disk."""
        self._checked_s = -math.inf

    def has_failed(self) -> bool:
        """Whether a write has failed. SQLite does not report one in an automatic checkpoint."""
        try:
            for path in filter(Path.exists, self._files):
                with path.open("rb", buffering=0) as file:
                    file.read(1)
        except PermissionError:
            if not self._has_failed:
                logger.error("a write to the log has left it unusable; %s", HOW_TO_RECOVER)
            self._has_failed = True
        return self._has_failed


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
