"""Keeps the files of a SQLite log away from a full disk, which Gramine does not handle.

Gramine 1.9 reports a constant as the free space, and a full disk as "permission denied". After one
failed write, an encrypted file refuses even reads for as long as it is open. Closing it, as any
exit does, then deletes the journal from which Gramine would have repaired it, and can leave it
unreadable for good. Only SIGKILL from the host keeps that journal.

So before the log's files grow, a scratch file is made to take the space in their place. If another
program takes the space in between, all that is left to do is never to close them.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pubsub_schemas.limits import KIB, MIB

_EXPANSION = 1.02  # Gramine adds a page of keys to every 96.
_JOURNALS_BYTES = 512 * KIB  # Its journal of each open file holds up to about 50 pages.
# Space that was found is trusted for this long, since other programs may be using the disk too.
_TRUST_S = 1
_POLL_S = 5  # So that a broker that writes nothing still reports a full disk.
# A check looks for this much more than one write needs, so that the next writes need none.
_SPARE_WHEN_QUIET_BYTES = 256 * KIB
_SPARE_WHEN_BUSY_BYTES = 4 * MIB

HOW_TO_RECOVER = "free some space, end the proxy with SIGKILL and no other signal, and start it"

logger = logging.getLogger(__name__)


class GramineFiles:
    """For one thread, which must also be the only one that writes the files."""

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
            if self._disk_takes(int((growth + spare) * _EXPANSION) + _JOURNALS_BYTES):
                self._allowed_bytes, self._checked_s = total_bytes + spare, self._now_s()
                return True
        return False

    def poll_finds_disk_full(self) -> bool:
        """It looks only every few seconds, and says False in between."""
        if 0 <= self._now_s() - self._polled_s < _POLL_S:
            return False
        self._polled_s = self._now_s()
        return not self._disk_takes(_JOURNALS_BYTES)

    def forget(self) -> None:
        """Call it after writing any other file to the disk."""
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

    def _disk_takes(self, size: int) -> bool:
        try:
            self._scratch.unlink(missing_ok=True)  # A crash may have left one that does not open.
            with self._scratch.open("wb") as file:
                file.write(bytes(size))
                file.truncate(0)  # Gramine first writes out its cache, but does not sync.
        except OSError:
            return False
        finally:
            with suppress(OSError):
                self._scratch.unlink()
        return True


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
