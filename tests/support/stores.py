"""Opens stores for tests that call them directly."""

from __future__ import annotations

import asyncio
import functools
import secrets
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

import nats

from pubsub_proxy.log.jetstream import open_store
from pubsub_proxy.log.jetstream.layout import Names
from pubsub_proxy.log.settings import LogSettings
from pubsub_proxy.log.store import StoreFailed
from support.broker import WAIT_S


def asynchronous(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(test(*arguments, **named))

    return run


async def eventually(attempt):
    """The first result of `attempt()` that is true. The store may fail until then."""
    async with asyncio.timeout(WAIT_S):
        while True:
            try:
                if result := await attempt():
                    return result
            except StoreFailed:
                pass
            await asyncio.sleep(0.02)


class NatsLog(AsyncExitStack):
    """A new log on running servers. It closes the stores and clients that it opened."""

    def __init__(self, servers):
        super().__init__()
        self.servers = servers
        self.id = secrets.token_bytes(16)
        self.names = Names(self.id)

    async def store(self, url=None, **settings):
        store = await open_store(LogSettings(log=url or self.servers.url, **settings), self.id)
        return await self.enter_async_context(aclosing(store))

    async def client(self, node=None, **options):
        """nats-py itself, to see and do what an operator could."""
        url = self.servers.url_at((node or self.servers.nodes[0]).port)
        client = await nats.connect(url, allow_reconnect=False, **options)
        self.push_async_callback(client.close)
        return client

    async def chunk_subjects(self):
        jetstream = (await self.client()).jetstream()
        info = await jetstream.stream_info(self.names.chunk_stream, subjects_filter=">")
        return sorted(info.state.subjects or {})


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


def events_of(record):
    spans = ((start, start + entry.size) for entry, _, start in record.publications())
    return [event for start, end in spans for event in record.content[start:end].split(b"\n")]


def finish(steps):
    """The result of sliced work, with no scheduler."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value
