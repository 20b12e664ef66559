"""`AsyncStream`: performs the steps of `_core.feed` on a websocket, in the task that reads."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import NoReturn, Self

from websockets.asyncio.client import ClientConnection

from pubsub_sgx import _network
from pubsub_sgx._base import BaseStream
from pubsub_sgx._core.feed import Feed
from pubsub_sgx._core.steps import (
    Connect,
    Disconnect,
    HangUp,
    Receive,
    Request,
    Send,
    Sleep,
    Step,
    Steps,
    run_async,
)
from pubsub_sgx._models import Event
from pubsub_sgx._network import Network


class AsyncStream(BaseStream[Awaitable[object]]):
    """`Stream` for asyncio. Cancelling a read loses no event."""

    def __init__(
        self, feed: Feed, network: Network, request: Callable[[Step], Awaitable[object]]
    ) -> None:
        super().__init__(feed, network, request)
        self._connection = AsyncExitStack()
        self._socket: ClientConnection
        self._lock = asyncio.Lock()
        self._reader_wait: asyncio.Timeout | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._read(self._feed.open())
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._close(final=True)

    async def close(self) -> None:
        """End the stream, and with it any loop that is reading. Any task may call this."""
        await self._close(final=False)

    async def ack(self, cursor: str | None = None) -> None:
        """Tell the broker that all up to `cursor` is handled. See `Stream.ack`."""
        self._feed.ack(cursor)
        await run_async(self._feed.send_ack(), self._perform)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if not self._feed.pending:
            await self._read(self._feed.fill())
        if self._feed.closed:
            raise StopAsyncIteration
        return self._feed.take_one()

    async def receive(self, timeout_s: float | None = None) -> list[Event]:
        """The next frame's events, or none if the time ran out or the stream was closed."""
        await self._read(self._feed.fill(timeout_s))
        return self._feed.take_all()

    async def batches(self) -> AsyncIterator[list[Event]]:
        """The events a frame at a time, which is the fastest way to read."""
        while events := await self.receive():
            yield events

    async def _read(self, steps: Steps[None]) -> None:
        async with self._lock:
            try:
                # A timeout without a deadline, which `_close` expires to interrupt this read.
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._reader_wait:
                        await run_async(steps, self._perform)
            finally:
                self._reader_wait = None

    async def _close(self, *, final: bool) -> None:
        self._feed.closed = True
        if self._reader_wait is not None and not self._reader_wait.expired():
            self._reader_wait.reschedule(0)
        async with self._lock:
            try:
                await run_async(self._feed.finish(final=final), self._perform)
            finally:
                await self._perform(Disconnect())

    async def _perform(self, step: Step) -> object:
        return await self._network.authorized_async(step, self._do_io)

    async def _do_io(self, step: Step) -> object:
        try:
            match step:
                case Receive(timeout_s):
                    return await self._receive(timeout_s)
                case Send(text):
                    async with asyncio.timeout(self._network.timeout_s):
                        await self._socket.send(text, text=True)
                case HangUp():
                    await self._hang_up()
                case Connect(target, headers):
                    if self._network.must_attest and (
                        failure := await asyncio.to_thread(self._network.attest)
                    ):
                        return failure
                    opening = self._network.asyncio_socket(target, headers)
                    self._socket = await self._connection.enter_async_context(opening)
                case Disconnect():
                    await self._connection.pop_all().aclose()
                case Request():
                    return await self._request(step)
                case Sleep(duration_s):
                    await asyncio.sleep(duration_s)
        except _network.SOCKET_ERRORS as error:
            return self._network.socket_outcome(error)
        return None

    async def _receive(self, timeout_s: float) -> bytes | None:
        try:
            async with asyncio.timeout(timeout_s):
                return await self._socket.recv(decode=False)
        except TimeoutError:
            return None

    async def _hang_up(self) -> NoReturn:
        self._socket.close_timeout = self._network.timeout_s
        closing = asyncio.create_task(self._socket.close())
        try:
            # websockets stops reading the socket while its queue of frames is full, and the reply
            # to our close comes after those frames. So they are read and dropped.
            while True:
                await self._socket.recv(decode=False)
        finally:
            closing.cancel()
            self._socket.transport.abort()
