"""Stores checkpoints in the chunk stream: first the chunks, then a manifest that points to them."""

from __future__ import annotations

from contextlib import suppress

from pubsub_proxy.log.jetstream import bodies
from pubsub_proxy.log.jetstream.chunks import Chunks, new_attempt
from pubsub_proxy.log.jetstream.layout import Names, number_in
from pubsub_proxy.log.store import Gone, StoreFailed

_LOAD_ATTEMPTS = 10


class Checkpoints:
    def __init__(self, chunks: Chunks, names: Names) -> None:
        self._chunks = chunks
        self._stream = chunks.stream
        self._names = names

    async def save(self, number: int, parts: list[bytes]) -> None:
        if await self._highest() > number:
            return
        attempt = new_attempt(self._names.checkpoint_chunks, number)
        pointer = await self._chunks.put(attempt, parts)
        await self._stream.add(f"{self._names.manifests}.{number}", bodies.encode(pointer))
        # No writer deletes anything of the newest checkpoint, so that one stays complete. A slower
        # writer's chunks may be deleted while it writes, but then its manifest is never the newest.
        highest = await self._highest()
        await self._chunks.drop_below(self._names.manifests, highest)
        await self._chunks.drop_below(self._names.checkpoint_chunks, highest)

    async def load(self) -> list[bytes]:
        number = await self._highest()
        for _ in range(_LOAD_ATTEMPTS):
            if number < 0:
                return []
            with suppress(Gone):
                return await self._load(number)
            tried, number = number, await self._highest()
            if number == tried:  # No newer one has replaced it, so it is damaged.
                return []
        raise StoreFailed("checkpoints come faster than one loads", "raise checkpoint_bytes")

    async def _load(self, number: int) -> list[bytes]:
        manifest = await self._stream.latest(f"{self._names.manifests}.{number}")
        if not isinstance(pointer := bodies.decode(manifest or b""), list):
            raise Gone
        return [await self._chunks.get(part) for part in pointer]

    async def _highest(self) -> int:
        prefix = self._names.manifests
        subjects = await self._stream.subjects(f"{prefix}.*")
        return max((number_in(subject, prefix) for subject in subjects), default=-1)
