"""The asyncio I/O layer. `_blocking` mirrors it; what they decide is in `_core`."""

import asyncio
import functools
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, Concatenate, NoReturn, ParamSpec, Self, TypeVar

import httpx
from websockets.asyncio.client import ClientConnection

from pubsub_sgx import _network
from pubsub_sgx._attestation.expectations import Attestation, CasAttestation
from pubsub_sgx._core import api, flat
from pubsub_sgx._core.api import Api, Groups
from pubsub_sgx._core.batch import Batch, Outbox
from pubsub_sgx._core.feed import SILENCE_S, Feed, Source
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
from pubsub_sgx._models import Document, Event, Policy, Subscription
from pubsub_sgx._network import Certificate, FilePath, Network

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    operation: Callable[Concatenate[Api, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """Make a method of an operation, with its parameters and docstring."""

    @functools.wraps(operation)
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(operation(self._api, *args, **kwargs), self._perform)

    return method


class AsyncClient:
    """`Client` for asyncio, with the same parameters and methods. Tasks may share it."""

    def __init__(
        self,
        url: str,
        *,
        ca: FilePath | None = None,
        cert: Certificate | None = None,
        token: str | None = None,
        timeout_s: float = _network.TIMEOUT_S,
        retry_for_s: float = _network.RETRY_FOR_S,
        batch_bytes: int = _network.BATCH_BYTES,
        attest: Attestation | CasAttestation | None = None,
    ) -> None:
        self._network = Network(url, ca, cert, token, timeout_s, retry_for_s, batch_bytes, attest)
        self._api = self._network.api
        self._http = httpx.AsyncClient(**self._network.http_options())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    publish = _method(Api.publish)
    create_subscription = _method(Api.create_subscription)
    create_subscriptions = _method(Api.create_subscriptions)
    put_subscription = _method(Api.put_subscription)
    get_subscription = _method(Api.get_subscription)
    delete_subscription = _method(Api.delete_subscription)
    delete_consumer = _method(Api.delete_consumer)
    create_policy = _method(Api.create_policy)
    put_policy = _method(Api.put_policy)
    get_policy = _method(Api.get_policy)
    delete_policy = _method(Api.delete_policy)
    block = _method(Api.block)
    unblock = _method(Api.unblock)
    explain = _method(Api.explain)
    whoami = _method(Api.whoami)
    wait_until_ready = _method(Api.wait_until_ready)
    cluster = _method(Api.cluster)
    add_matcher = _method(Api.add_matcher)
    drain_matcher = _method(Api.drain_matcher)
    remove_matcher = _method(Api.remove_matcher)

    async def attestation(self) -> dict[str, Any]:
        """Reach the broker now, and say what its latest attestation proved. Needs `attest`."""
        await run_async(self._api.health(), self._perform)
        return self._network.proved()

    def list_subscriptions(self) -> AsyncIterator[Subscription]:
        """The caller's subscriptions, fetched a page at a time."""
        return self._items(api.SUBSCRIPTIONS)

    def list_consumers(self) -> AsyncIterator[dict[str, Any]]:
        """The `id` and `cursor` of the caller's consumers, fetched a page at a time."""
        return self._items(api.CONSUMERS)

    def list_policies(self) -> AsyncIterator[Policy]:
        """The org's policies, fetched a page at a time."""
        return self._items(api.POLICIES)

    def list_blocks(self) -> AsyncIterator[dict[str, Any]]:
        """The org's blocked identities, fetched a page at a time."""
        return self._items(api.BLOCKS)

    def audit(self) -> AsyncIterator[dict[str, Any]]:
        """The org's policy changes and blocks, fetched a page at a time."""
        return self._items(api.AUDIT)

    def publisher(
        self, *, to: Groups = None, linger_s: float = _network.LINGER_S, flatten: bool = False
    ) -> "AsyncPublisher":
        """Gather single events into requests, each sent when full or `linger_s` old."""
        target = api.events_target(to)
        return AsyncPublisher(
            Outbox(self._api.batch_bytes, linger_s),
            lambda batch: run_async(self._api.send_batch(batch, target), self._perform),
            flat.encoder(flatten),
        )

    def stream(
        self,
        subscription: str | None = None,
        *,
        after: str | None = None,
        consumer: str | None = None,
        shard: tuple[int, int] | None = None,
        by: str | None = None,
        reconnect_for_s: float = math.inf,
        silence_s: float = SILENCE_S,
    ) -> "AsyncStream":
        """The events of one subscription, or of all the caller's. See `Client.stream`."""
        source = Source(subscription, after, consumer, shard, by)
        feed = Feed(self._api, source, reconnect_for_s, silence_s)
        return AsyncStream(feed, self._network)

    async def _items(self, collection: str) -> AsyncIterator[Any]:
        after = None
        while True:
            items, after = await run_async(self._api.page(collection, after), self._perform)
            for item in items:
                yield item
            if after is None:
                return

    async def _perform(self, step: Step) -> object:
        match step:
            case Request(method, target, body, headers, work_s):
                if self._network.must_attest and (
                    failure := await asyncio.to_thread(self._network.attest)
                ):
                    return failure
                timeout_s = self._network.timeout_s + work_s
                try:
                    response = await self._http.request(
                        method, target, content=body, headers=headers, timeout=timeout_s
                    )
                except _network.HTTP_ERRORS as error:
                    return self._network.http_failure(error)
                return _network.http_answer(response)
            case Sleep(duration_s):
                await asyncio.sleep(duration_s)
        return None


class AsyncStream:
    """`Stream` for asyncio. Cancelling a read loses no event."""

    def __init__(self, feed: Feed, network: Network) -> None:
        self._feed = feed
        self._network = network
        self._connection = AsyncExitStack()
        self._socket: ClientConnection
        self._turn = asyncio.Lock()
        self._reader_wait: asyncio.Timeout | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._read(self._feed.open())
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._close(for_good=True)

    async def close(self) -> None:
        """End the stream, and with it any loop that is reading. Any task may call this."""
        await self._close(for_good=False)

    async def ack(self, cursor: str | None = None) -> None:
        """Tell the broker that all up to `cursor` is handled. See `Stream.ack`."""
        self._feed.ack(cursor)
        await run_async(self._feed.send_ack(), self._perform)

    @property
    def standby(self) -> bool:
        """Whether another stream of this consumer is being served. Reading waits for its turn."""
        return self._feed.standby

    @property
    def cursor(self) -> str | None:
        """The place after all that was handed out so far: the `after` with which to resume."""
        return self._feed.cursor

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
        async with self._turn:
            try:
                # It has no deadline until `_close` gives it one.
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._reader_wait:
                        await run_async(steps, self._perform)
            finally:
                self._reader_wait = None

    async def _close(self, *, for_good: bool) -> None:
        self._feed.closed = True
        if self._reader_wait is not None and not self._reader_wait.expired():
            self._reader_wait.reschedule(0)
        async with self._turn:
            try:
                await run_async(self._feed.finish(for_good=for_good), self._perform)
            finally:
                await self._perform(Disconnect())

    async def _perform(self, step: Step) -> object:
        try:
            match step:
                case Receive(timeout_s):
                    return await self._receive(timeout_s)
                case Send(text):
                    async with asyncio.timeout(self._network.timeout_s):
                        await self._socket.send(text, text=True)
                case HangUp():
                    await self._hang_up()
                case Connect(target):
                    if self._network.must_attest and (
                        failure := await asyncio.to_thread(self._network.attest)
                    ):
                        return failure
                    opening = self._network.asyncio_socket(target)
                    self._socket = await self._connection.enter_async_context(opening)
                case Disconnect():
                    await self._connection.pop_all().aclose()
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
            # The socket is not read while frames are queued, and the reply comes after them.
            while True:
                await self._socket.recv(decode=False)
        finally:
            closing.cancel()
            self._socket.transport.abort()


class AsyncPublisher:
    """`Publisher` for asyncio, sending from a task of its own."""

    def __init__(
        self,
        outbox: Outbox,
        send: Callable[[Batch], Awaitable[object]],
        encode: Callable[[object], bytes],
    ) -> None:
        self._outbox = outbox
        self._send = send
        self._encode = encode
        self._changed = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self._sender is not None:
            raise RuntimeError("a publisher can be entered only once")
        self._outbox.open = True
        self._sender = asyncio.create_task(self._drain())
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._sender is not None
        self._outbox.close()
        self._notify()
        await self._sender
        if error is not self._outbox.error:
            self._outbox.check()

    @property
    def stored(self) -> int:
        """How many events, from the first, the broker has confirmed."""
        return self._outbox.stored

    async def publish(self, event: Document) -> None:
        """Queue the event as it is now. Waits while the queue is full."""
        encoded = self._encode(event)
        while not self._outbox.offer(encoded, time.monotonic()):
            self._notify()
            await self._changed.wait()
        if self._outbox.just_started:
            self._notify()

    async def flush(self) -> None:
        """Return once every event queued so far is on disk."""
        count = self._outbox.taken
        self._outbox.hurry()
        self._notify()
        while not self._outbox.settled(count):
            await self._changed.wait()

    def _notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def _drain(self) -> None:
        try:
            while (batch := await self._next_batch()) is not None:
                await self._send(batch)
                self._outbox.stored += len(batch.events)
                self._notify()
        except Exception as error:
            self._outbox.fail(error)
            self._notify()

    async def _next_batch(self) -> Batch | None:
        while (wait_s := self._outbox.wait_s(time.monotonic())) != 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._changed.wait()
        self._notify()
        return self._outbox.take()
