"""Gives the asyncio client the blocking one's face, so that one test body runs on both."""

import asyncio
import inspect
import threading
from contextlib import contextmanager


@contextmanager
def background_loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield loop
    finally:
        asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Bridge:
    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not callable(member):
            return member

        def call(*args, **kwargs):
            result = member(*args, **kwargs)
            return self._wait(result) if inspect.isawaitable(result) else Bridge(result, self._loop)

        return call

    def __enter__(self):
        self._wait(self._target.__aenter__())
        return self

    def __exit__(self, *exc_info):
        return self._wait(self._target.__aexit__(*exc_info))

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._wait(anext(self._target))
        except StopAsyncIteration:
            raise StopIteration from None

    def _wait(self, awaitable):
        async def wait():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()
