"""The blocking I/O layer. `_asyncio` mirrors it; what they decide is in `_core`."""

import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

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
    run,
)
from pubsub_sgx._errors import GapError
from pubsub_sgx._models import Document, Event, Policy, Subscription
from pubsub_sgx._network import Certificate, FilePath, Network
from pubsub_sgx._websocket import WebSocket

P = ParamSpec("P")
T = TypeVar("T")

# A waiting reader looks this often for an ack or a close from another thread.
_WAKE_S = 0.1


def _method(
    operation: Callable[Concatenate[Api, P], Steps[T]],
) -> Callable[Concatenate["Client", P], T]:
    """Make a method of an operation, with its parameters and docstring."""

    @functools.wraps(operation)
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(self._api, *args, **kwargs), self._perform)

    return method


class Client:
    """A connection to a broker, under one identity. Threads may share it.

    `ca` is the PEM file to trust, in place of the system's. `cert` is a PEM file with certificate
    and key, or the two paths; `token` is a bearer token. A try may wait `timeout_s` for the
    network, and a request that fails in passing is tried again for `retry_for_s`. A request
    carries up to `batch_bytes` of events. With `attest`, nothing is sent but to that enclave.
    """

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
        self._http = httpx.Client(**self._network.http_options())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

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

    def attestation(self) -> dict[str, Any]:
        """Reach the broker now, and say what its latest attestation proved. Needs `attest`."""
        run(self._api.health(), self._perform)
        return self._network.proved()

    def list_subscriptions(self) -> Iterator[Subscription]:
        """The caller's subscriptions, fetched a page at a time."""
        return self._items(api.SUBSCRIPTIONS)

    def list_consumers(self) -> Iterator[dict[str, Any]]:
        """The `id` and `cursor` of the caller's consumers, fetched a page at a time."""
        return self._items(api.CONSUMERS)

    def list_policies(self) -> Iterator[Policy]:
        """The org's policies, fetched a page at a time."""
        return self._items(api.POLICIES)

    def list_blocks(self) -> Iterator[dict[str, Any]]:
        """The org's blocked identities, fetched a page at a time."""
        return self._items(api.BLOCKS)

    def audit(self) -> Iterator[dict[str, Any]]:
        """The org's policy changes and blocks, fetched a page at a time."""
        return self._items(api.AUDIT)

    def publisher(
        self, *, to: Groups = None, linger_s: float = _network.LINGER_S, flatten: bool = False
    ) -> "Publisher":
        """Gather single events into requests, each sent when full or `linger_s` old."""
        target = api.events_target(to)
        return Publisher(
            Outbox(self._api.batch_bytes, linger_s),
            lambda batch: run(self._api.send_batch(batch, target), self._perform),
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
    ) -> "Stream":
        """The events of one subscription, or of all the caller's.

        `after` is a cursor or "now"; without it, each subscription yields from its own start. A
        connection that is lost, or silent for `silence_s`, is made again for `reconnect_for_s`.

        The broker keeps the position of a `consumer`, which `Stream.ack` moves, and serves one of
        its streams at a time. `shard=(I, N)` keeps the Ith of N parts, split by the path `by`.
        """
        source = Source(subscription, after, consumer, shard, by)
        feed = Feed(self._api, source, reconnect_for_s, silence_s)
        return Stream(feed, self._network)

    def _items(self, collection: str) -> Iterator[Any]:
        after = None
        while True:
            items, after = run(self._api.page(collection, after), self._perform)
            yield from items
            if after is None:
                return

    def _perform(self, step: Step) -> object:
        match step:
            case Request(method, target, body, headers, work_s):
                if self._network.must_attest and (failure := self._network.attest()):
                    return failure
                timeout_s = self._network.timeout_s + work_s
                try:
                    response = self._http.request(
                        method, target, content=body, headers=headers, timeout=timeout_s
                    )
                except _network.HTTP_ERRORS as error:
                    return self._network.http_failure(error)
                return _network.http_answer(response)
            case Sleep(duration_s):
                time.sleep(duration_s)
        return None


class Stream:
    """Events in log order, each exactly once; for a consumer, at least once.

    Connected once entered; for one reader. Reading raises GapError where events are missing, and
    can go on afterwards. Any other error is final.
    """

    def __init__(self, feed: Feed, network: Network) -> None:
        self._feed = feed
        self._network = network
        self._socket: WebSocket | None = None
        # A signal handler gets the lock of the thread that it interrupts, and so checks `_busy`.
        self._turn = threading.RLock()
        self._busy = False

    def __enter__(self) -> Self:
        try:
            self._run(self._feed.open())
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._close(for_good=True)

    def close(self) -> None:
        """End the stream, and with it any loop that is reading. Any thread may call this."""
        self._close(for_good=False)

    def ack(self, cursor: str | None = None) -> None:
        """Tell the broker that all up to `cursor` is handled; by default, all handed out so far.

        Any thread may call this. It waits for no reply: leaving the block makes sure of the last.
        """
        self._feed.ack(cursor)
        if self._turn.acquire(blocking=False):  # If not, the reader sends it.
            try:
                if not self._busy:
                    self._run(self._feed.send_ack())
            finally:
                self._turn.release()

    @property
    def standby(self) -> bool:
        """Whether another stream of this consumer is being served. Reading waits for its turn."""
        return self._feed.standby

    @property
    def cursor(self) -> str | None:
        """The place after all that was handed out so far: the `after` with which to resume."""
        return self._feed.cursor

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if not self._feed.pending:
            self._run(self._feed.fill())
        if self._feed.closed:
            raise StopIteration
        return self._feed.take_one()

    def receive(self, timeout_s: float | None = None) -> list[Event]:
        """The next frame's events, or none if the time ran out or the stream was closed."""
        self._run(self._feed.fill(timeout_s))
        return self._feed.take_all()

    def batches(self) -> Iterator[list[Event]]:
        """The events a frame at a time, which is the fastest way to read."""
        while events := self.receive():
            yield events

    def _close(self, *, for_good: bool) -> None:
        self._feed.closed = True
        with self._turn:
            if not self._busy:
                self._run(self._feed.finish(for_good=for_good))

    def _run(self, steps: Steps[None]) -> None:
        with self._turn:
            try:
                self._busy = True
                run(steps, self._perform)
            except GapError:
                raise
            except BaseException:
                # Ctrl-C can strike with a frame half read, so this connection is read no further.
                try:
                    run(self._feed.hang_up(), self._perform)
                finally:
                    self._perform(Disconnect())
                raise
            finally:
                self._busy = False

    def _perform(self, step: Step) -> object:
        try:
            match step:
                case Receive(timeout_s) if self._socket is not None:
                    return self._socket.receive(min(timeout_s, _WAKE_S))
                case Send(text) if self._socket is not None:
                    self._socket.send(text)
                case HangUp() if self._socket is not None:
                    self._socket.hang_up()
                case Connect(target):
                    if self._network.must_attest and (failure := self._network.attest()):
                        return failure
                    self._socket = self._network.blocking_socket(target)
                case Disconnect() if self._socket is not None:
                    self._socket.close()
                case Sleep(duration_s):
                    time.sleep(min(duration_s, _WAKE_S))
        except _network.SOCKET_ERRORS as error:
            return self._network.socket_outcome(error)
        return None


class Publisher:
    """Sends events in order from a background thread. Leaving the block stores what is left.

    If a request fails for good, nothing later is sent, and every call from then on raises its
    error, as does leaving the block. Threads may share a publisher.
    """

    def __init__(
        self, outbox: Outbox, send: Callable[[Batch], object], encode: Callable[[object], bytes]
    ) -> None:
        self._outbox = outbox
        self._send = send
        self._encode = encode
        self._changed = threading.Condition()
        self._sender = threading.Thread(target=self._drain, name="pubsub-sgx", daemon=True)

    def __enter__(self) -> Self:
        with self._changed:
            self._sender.start()
            self._outbox.open = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._changed:
            self._outbox.close()
            self._changed.notify_all()
        self._sender.join()
        if error is not self._outbox.error:
            self._outbox.check()

    @property
    def stored(self) -> int:
        """How many events, from the first, the broker has confirmed."""
        return self._outbox.stored

    def publish(self, event: Document) -> None:
        """Queue the event as it is now. Waits while the queue is full."""
        encoded = self._encode(event)
        with self._changed:
            while not self._outbox.offer(encoded, time.monotonic()):
                self._changed.notify_all()
                self._changed.wait()
            if self._outbox.just_started:
                self._changed.notify_all()

    def flush(self) -> None:
        """Return once every event queued so far is on disk."""
        with self._changed:
            count = self._outbox.taken
            self._outbox.hurry()
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._outbox.settled(count))

    def _drain(self) -> None:
        try:
            while (batch := self._next_batch()) is not None:
                self._send(batch)
                with self._changed:
                    self._outbox.stored += len(batch.events)
                    self._changed.notify_all()
        except Exception as error:
            with self._changed:
                self._outbox.fail(error)
                self._changed.notify_all()

    def _next_batch(self) -> Batch | None:
        with self._changed:
            while (wait_s := self._outbox.wait_s(time.monotonic())) != 0:
                self._changed.wait(wait_s)
            self._changed.notify_all()
            return self._outbox.take()
