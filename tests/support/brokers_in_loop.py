"""Brokers, their log and their matchers, in the test's own event loop."""

import asyncio
from contextlib import AsyncExitStack, aclosing, suppress

from pubsub_matcher import server
from pubsub_matcher.session import Session
from pubsub_proxy.app.settings import Settings
from pubsub_proxy.log.chain import Log
from pubsub_proxy.log.sqlite import SqliteStore
from pubsub_proxy.matching.link import tls_context
from pubsub_proxy.service.broker import Broker
from pubsub_schemas import link
from support.broker import WAIT_S
from support.stores import running


async def until(condition):
    async with asyncio.timeout(WAIT_S):
        while not condition():  # noqa: ASYNC110 (nothing announces these conditions)
            await asyncio.sleep(0.001)


class Matcher:
    def __init__(self, clock_s=lambda: 0):
        self._clock_s = clock_s
        self.may_answer = asyncio.Event()
        self.may_answer.set()
        self.has_matched = False

    async def attend(self, reader, writer):
        session = Session(self._clock_s)
        try:
            writer.write(session.hello())
            with suppress(EOFError, OSError, asyncio.CancelledError):
                while True:
                    sizes = link.decode_prefix(await reader.readexactly(link.PREFIX.size))
                    head, body = [await reader.readexactly(size) for size in sizes]
                    answers = session.handle(header := link.decode_header(head), body)
                    if header["type"] == "match":
                        self.has_matched = True
                        await self.may_answer.wait()
                    writer.writelines(answers)
        finally:
            writer.transport.abort()


class Unheard:
    """A shared store that tells a proxy of others' records only when it asks."""

    shared, heard = True, 0

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def wait_for(self, _):
        await asyncio.Future()


class Brokers(AsyncExitStack):
    def __init__(self, folder, log_path):
        super().__init__()
        self._folder, self._log_path, self._store = folder, log_path, None

    async def broker(self, *matchers, shared=False, **settings):
        folder, addresses = self._folder, []
        for matcher in matchers or [Matcher()]:
            tls = server.tls_context(folder.link_trust, folder.link_matcher)
            listener = await asyncio.start_server(matcher.attend, "127.0.0.1", 0, ssl=tls)
            self.callback(listener.close)
            addresses.append(f"127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        if self._store is None:
            self._store = await self.enter_async_context(aclosing(SqliteStore(self._log_path)))
        log = Log(Unheard(self._store) if shared else self._store, folder.log_keys())
        tls = tls_context(folder.link_trust, folder.link_proxy)
        chosen = Settings(matcher_addresses=tuple(addresses), **settings)
        broker = Broker(chosen, log, tls, None, self._log_path.with_name("indexes"))
        await broker.log_writer.follower.restore()
        await self.enter_async_context(running(broker.run()))
        await until(lambda: broker.pool.ready and all(each.is_settled for each in broker.pool))
        return broker
