"""What the log asks of a store. A store sees only numbered ciphertext, and is not trusted."""

from __future__ import annotations

from typing import Protocol

from pubsub_schemas.errors import Unavailable


class LostRace(Exception):
    """Another record has that number already. Nothing was stored."""


class StoreFailed(Unavailable):
    """The store did not do as asked. An append may have happened all the same."""

    code = "log_unavailable"


class Store(Protocol):
    async def append(self, number: int, blob: bytes) -> None:
        """Store the blob if the last one has `number - 1`, and return once it is on disk.

        Numbers start at 1. Raises LostRace or StoreFailed.
        """

    async def read(self, first: int, bytes_wanted: int) -> list[bytes]:
        """Blobs from that number on, in order; none past the end.

        It stops once it has `bytes_wanted` and at least two blobs. Raises StoreFailed.
        """

    async def aclose(self) -> None: ...
