"""Blobs that are too large for one message, in a stream of their own.

Chunks mean nothing until a pointer to them is stored, so a large write is all or nothing. Each
attempt has a subject of its own, and chunks are only ever removed by subject. So a writer that
cleans up cannot touch what another is in the middle of writing.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import TypeVar

from pubsub_proxy.log.jetstream import bodies
from pubsub_proxy.log.jetstream.connection import NatsConnection
from pubsub_proxy.log.jetstream.layout import number_in
from pubsub_proxy.log.jetstream.stream import NatsStream, Refused
from pubsub_proxy.log.store import Gone, StoreFailed

T = TypeVar("T")

_AT_ONCE = 4


def new_attempt(prefix: str, number: int) -> str:
    """A subject of its own for one attempt to write that record or checkpoint."""
    return f"{prefix}.{number}.{secrets.token_hex(8)}"


class Chunks:
    def __init__(self, connection: NatsConnection, stream: NatsStream) -> None:
        self._connection = connection
        self.stream = stream

    @property
    def chunk_bytes(self) -> int:
        return self._connection.body_bytes_max - bodies.PREFIX_BYTES

    async def put(self, attempt: str, blobs: list[bytes]) -> bodies.Pointer:
        try:
            return [await self._put_one(attempt, blob) for blob in blobs]
        except Refused:
            # Delete the chunks already written, or failed attempts would keep a full stream full.
            with suppress(StoreFailed):
                await self.stream.purge_subject(attempt)
            raise

    async def get(self, sequences: list[int]) -> bytes:
        return b"".join(await _few_at_a_time(map(self._get_one, sequences)))

    async def drop_below(self, prefix: str, number: int) -> None:
        """Deletes the subjects under that prefix with a lower number, failed attempts included."""
        subjects = await self.stream.subjects(f"{prefix}.>")
        stale = (subject for subject in subjects if number_in(subject, prefix) < number)
        await _few_at_a_time(map(self.stream.purge_subject, stale))

    async def _put_one(self, attempt: str, blob: bytes) -> list[int]:
        size = self.chunk_bytes
        pieces = (bodies.encode(blob[at : at + size]) for at in range(0, len(blob), size))
        return await _few_at_a_time(self.stream.add(attempt, piece) for piece in pieces)

    async def _get_one(self, sequence: int) -> bytes:
        found = await self.stream.run(sequence, 1, 1)
        if found and isinstance(piece := bodies.decode(found[0]), bytes):
            return piece
        raise Gone


async def _few_at_a_time(steps: Iterable[Awaitable[T]]) -> list[T]:
    """Runs a few steps at once, and returns the results in order. None starts after a failure.

    Steps under way finish first, so that no chunk arrives after its attempt was cleaned up.
    """
    results: dict[int, T] = {}
    failures: list[Gone | StoreFailed] = []
    numbered = enumerate(steps)

    async def work() -> None:
        while not failures and (drawn := next(numbered, None)):
            try:
                results[drawn[0]] = await drawn[1]
            except (Gone, StoreFailed) as failure:
                failures.append(failure)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE):
            tasks.create_task(work())
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(results))]
