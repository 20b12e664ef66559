"""Puts off the writes of one slice of work, so that their system calls follow one another.

A write to a socket runs so much of the kernel, and may wake so many others, that the code after it
finds the processor's caches cold. A fan-out that alternates between preparing a frame and sending
it therefore takes longer than one that prepares some dozens, and then sends them.
"""

from __future__ import annotations

from collections.abc import Callable

from pubsub_schemas.limits import KIB

# The writes that wait may be this large together, with each counted as _WRITE_BYTES more than it
# has. That bounds both their time, and the data that flow control has yet to see.
_HELD_BYTES, _WRITE_BYTES = 80 * KIB, 2 * KIB


class WriteBatch:
    """Use it in a `with` block that does not await. Outside of one, it puts nothing off."""

    def __init__(self) -> None:
        self._is_open = False
        self._sends: list[Callable[[], None]] = []
        self._held_bytes = 0

    def __enter__(self) -> None:
        self._is_open = True

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        if self._sends:
            self._send_all()

    def add(self, send: Callable[[], None], size: int) -> None:
        """Calls `send` by the end of the block at the latest."""
        if not self._is_open:
            send()
            return
        self._sends.append(send)
        self._held_bytes += _WRITE_BYTES + size
        if self._held_bytes >= _HELD_BYTES:
            self._send_all()

    def _send_all(self) -> None:
        sends, self._sends, self._held_bytes = self._sends, [], 0
        for send in sends:
            send()
