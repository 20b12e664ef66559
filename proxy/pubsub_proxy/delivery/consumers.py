"""Named consumers: one active stream for each, and a position that acks move forward."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from pubsub_proxy.delivery.lease_keeper import LeaseKeeper
from pubsub_proxy.log.chain import Log
from pubsub_proxy.state import commands
from pubsub_proxy.state.model import Lease
from pubsub_proxy.state.writer import LogWriter
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.shards import Shard

_ACK_PAUSE_S = 0.05  # Acks that come faster than this share an entry.


def consumer_id(name: str, shard: Shard | None) -> str:
    return name if shard is None else f"{name}:{shard.number}/{shard.total}:{shard.by}"


class ConsumerQueues:
    """A proxy's streams queue for each consumer. The first in line takes the cluster's lease."""

    def __init__(self, lease_keeper: LeaseKeeper) -> None:
        self._lease_keeper = lease_keeper
        self._queues: WeakValueDictionary[Lease, asyncio.Lock] = WeakValueDictionary()

    def held(self) -> list[Lease]:
        return [lease for lease, queue in self._queues.items() if queue.locked()]

    def is_held(self, lease: Lease) -> bool:
        return (queue := self._queues.get(lease)) is not None and queue.locked()

    @asynccontextmanager
    async def hold(self, lease: Lease, on_loss: Callable[[], None]) -> AsyncIterator[None]:
        async with self._queues.setdefault(lease, asyncio.Lock()):
            try:
                await self._lease_keeper.claim(lease, on_loss)
                yield
            finally:
                self._lease_keeper.release(lease)


class Acks:
    """Stores the latest ack of one stream. Only one write is under way at a time."""

    def __init__(self, log_writer: LogWriter, lease: Lease) -> None:
        self._log_writer = log_writer
        self._lease = lease
        self._latest = self._stored = -1
        self._writing: asyncio.Task[None] | None = None

    async def note_cursor(self, log: Log, cursor: str) -> None:
        """Raises Invalid unless it is one of that log's cursors."""
        position, _ = log.cursors.decode(cursor, "cursor")
        if position > log.head:  # It may be from a stream of a proxy that is further along.
            await self._log_writer.read_barrier()
        self.note(await log.locate(cursor, "cursor"))

    def note(self, position: int) -> None:
        self._latest = max(self._latest, position)
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write())

    async def flush(self) -> None:
        """If the log is out of reach the ack is lost, and its events come again."""
        if self._writing is not None:
            self._writing.cancel()
        await self._store()

    async def _write(self) -> None:
        while self._stored < self._latest:
            await self._store()
            await asyncio.sleep(_ACK_PAUSE_S)

    async def _store(self) -> None:
        if self._stored < (position := self._latest):
            command = partial(commands.acknowledge, self._lease.owner, self._lease.id, position)
            try:
                await self._log_writer.submit_for(self._lease.org, command)
            except Unavailable:  # The log writer has logged it.
                return
            self._stored = position
