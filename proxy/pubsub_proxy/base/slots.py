"""Gives each worker of a proxy a number of its own."""

from __future__ import annotations

import fcntl


def lock_free_slot(descriptor: int) -> int:
    """Locks the file's first byte that no other process has locked, and returns its offset.

    The kernel frees the lock when this process dies, so its successor gets the same slot.
    """
    slot = 0
    while True:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
        except (BlockingIOError, PermissionError):
            slot += 1
        else:
            return slot
