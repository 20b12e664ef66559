"""What the log asks of a store. A store sees only numbered ciphertext, and is not trusted.

A method that cannot reach the store raises StoreFailed, within a few seconds.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from enum import IntEnum
from typing import NamedTuple, Protocol, TypeVar

from pubsub_proxy.base.retry import retry
from pubsub_schemas.errors import Unavailable

T = TypeVar("T")

_START_DEADLINE_S = 60
_START_RETRY_S = 0.2


class LostRace(Exception):
    """Another writer has already appended a record with that number."""


class Gone(Exception):
    """The store does not have that record."""


class StoreFailed(Unavailable):
    """The store did not do as asked. A write may have happened all the same, or may yet."""

    code = "log_unavailable"


class Room(IntEnum):
    """How much space a store has left. By it, `state.rationing` decides what may be written."""

    RESERVE = 0  # Only what is kept for revocations, checkpoints and trimming.
    LOW = 1
    AMPLE = 2


class Space(NamedTuple):
    """What is free under one of a store's limits, and how much of that events may not use."""

    free_bytes: float
    margin_bytes: float

    @property
    def room(self) -> Room:
        """The upper half of the margin is for small writes, and the lower half is the reserve."""
        if self.free_bytes >= self.margin_bytes:
            return Room.AMPLE
        return Room.LOW if self.free_bytes >= self.margin_bytes / 2 else Room.RESERVE

    @property
    def headroom_bytes(self) -> float:
        return max(0, self.free_bytes - self.margin_bytes)


class Source(Protocol):
    """The reading half of a store, which is all that a backup needs. Records count from 1."""

    async def last(self) -> int:
        """The highest number, or 0, as it was at some moment during this call."""

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        """The blob with that number, and those that follow it without a break. Raises Gone.

        It stops at the end, or once it has `bytes_wanted` and at least two blobs.
        """

    async def load_checkpoint(self) -> list[bytes]:
        """The parts of the newest complete checkpoint, or an empty list."""


class Store(Source, Protocol):
    on_announcement: Callable[[bytes], None]

    @property
    def shared(self) -> bool:
        """Whether other processes may write to it."""

    @property
    def heard(self) -> int:
        """The highest record number seen so far. It costs no request, and may be behind `last`."""

    @property
    def room(self) -> Room:
        """The space left at the last check. An append that finds less lowers it before raising."""

    @property
    def headroom_bytes(self) -> float | None:
        """How much more it takes before it refuses events. None if it cannot tell."""

    async def read_each(self, numbers: Sequence[int], bytes_wanted: int) -> list[bytes]:
        """The blobs with those numbers, in that order.

        It stops before one that is gone, or once it has `bytes_wanted` and at least two blobs.
        """

    async def maintain(self, checkpoint_bytes: int) -> None:
        """Called about once a second. The store keeps room for a checkpoint of that size."""

    async def wait_for(self, number: int) -> None:
        """Returns once `heard` has reached that number."""

    def writer_token(self) -> AbstractAsyncContextManager[None]:
        """It waits until an append is likely to win, and only briefly if another writer has died.

        Only speed and fairness depend on it. The block appends one record, or none.
        """

    async def announce(self, message: bytes) -> None:
        """Tries to call `on_announcement` in all that share the store. Nothing is stored."""

    async def append(self, number: int, blob: bytes) -> None:
        """Stores the blob atomically, and returns once it is on disk.

        Raises LostRace unless the store's last record is `number - 1`.
        """

    async def begin_at(self, number: int) -> None:
        """Makes an empty store take that number first, for a copy of a trimmed log."""

    async def trim(self, through: int) -> None:
        """Drops the records up to and including that one, which is never the last."""

    async def save_checkpoint(self, number: int, parts: list[bytes]) -> None:
        """Returns once this checkpoint, or a newer one, is wholly on disk. Older ones are deleted.

        A part may be as large as a record. The parts of two calls are never mixed.
        """

    async def aclose(self) -> None: ...


async def retry_at_start(
    attempt: Callable[[], Awaitable[T]], gives_up: Callable[[], bool] = lambda: False
) -> T:
    """Lets a starting proxy wait out an election, or a short loss of its link to a shared log."""
    return await retry(
        attempt,
        StoreFailed,
        pause_s=_START_RETRY_S,
        deadline_s=_START_DEADLINE_S,
        is_final=lambda _: gives_up(),
        warning="waiting for the log",
    )
