"""Finds out under Gramine whether an encrypted file has room to grow.

Gramine 1.9 reports a constant as the free space, and a full disk as "permission denied". After one
failed write, an encrypted file refuses even reads for as long as it is open. Closing it, as any
exit does, then deletes the journal from which Gramine would have repaired it, and can leave it
unreadable for good. So a scratch file tries the space first, in place of a file that matters.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from pubsub_schemas.limits import KIB

_EXPANSION = 1.02  # Gramine adds a page of keys to every 96.
_JOURNALS_BYTES = 512 * KIB  # For two open files. A journal holds up to about 50 pages.


def has_room_for(growth_bytes: int, scratch: Path) -> bool:
    """Whether files can grow by that much. Even for 0, Gramine's journals need room."""
    try:
        scratch.unlink(missing_ok=True)  # A crash may have left one that does not open.
        with scratch.open("wb") as file:
            file.write(bytes(int(growth_bytes * _EXPANSION) + _JOURNALS_BYTES))
            file.truncate(0)  # Gramine first writes out its cache, but does not sync.
    except OSError:
        return False
    finally:
        with suppress(OSError):
            scratch.unlink()
    return True
