"""A subscriber's TLS connection, which does next to nothing while a delivery is timed.

Decrypting and parsing a delivery costs the load generator as much as sending it costs the server,
and the two share their cores. So while it is timed, a receiver only keeps the encrypted bytes and
the time at which they came.
"""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from time import perf_counter
from typing import Protocol

from pubsub_loadgen.broker.connection import HOST
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.workloads import Event

_READ_BYTES = 16384
_OPENED_AT_ONCE = 16
_OPEN_TIMEOUT_S = 120


class Client(Protocol):
    """The subscriber's side of a broker's protocol, without I/O."""

    subscribed: bool

    def receive(self, data: bytes) -> list[Event]:
        """Takes bytes from the server, and returns the events that they complete."""

    def data_to_send(self) -> bytes:
        """The opening request at first, and later such replies as pongs."""


class Receiver(asyncio.Protocol):
    def __init__(self, client: Client, tls: ssl.SSLContext) -> None:
        self._arrivals: list[tuple[float, Event]] = []  # With the time of each one's last byte.
        self._client = client
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = tls.wrap_bio(self._incoming, self._outgoing, server_hostname=HOST)
        self._encrypted = False  # The TLS handshake is complete.
        self._deferred: list[tuple[float, bytes]] | None = None
        self._bytes_awaited = 0
        self._on_enough: Callable[[], None] = lambda: None
        self._changed = asyncio.Event()
        self._failure: Exception | None = None

    def defer(self, bytes_awaited: int, on_enough: Callable[[], None]) -> None:
        """Only stores what arrives from now on, and calls `on_enough` after so many bytes."""
        if self._failure is not None:
            raise self._failure
        self._deferred, self._bytes_awaited, self._on_enough = [], bytes_awaited, on_enough

    async def take_arrivals(self) -> list[tuple[float, Event]]:
        """Ends `defer`, and returns the events since the last call. Waits if there are none."""
        deferred, self._deferred = self._deferred or [], None
        for time_s, data in deferred:
            self._process(time_s, data)
        await self._until(lambda: self._arrivals)
        taken, self._arrivals = self._arrivals, []
        return taken

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if self._failure is not None:
                raise self._failure
            self._changed.clear()
            await self._changed.wait()

    async def subscribe(self, port: int) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self, HOST, port)
        await self._until(lambda: self._client.subscribed)

    def close(self) -> None:
        with suppress(AttributeError):  # It never connected.
            self._transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._process(perf_counter(), b"")

    def data_received(self, data: bytes) -> None:
        if self._deferred is None:
            self._process(perf_counter(), data)
            return
        self._deferred.append((perf_counter(), data))
        if 0 < self._bytes_awaited <= len(data):
            self._on_enough()
        self._bytes_awaited -= len(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._failure = self._failure or RunFailed("a stream ended", "see if the server died")
        if self._deferred is not None and self._bytes_awaited > 0:
            self._on_enough()
        self._changed.set()

    def _process(self, time_s: float, data: bytes) -> None:
        self._incoming.write(data)
        try:
            with suppress(ssl.SSLWantReadError):
                if not self._encrypted:
                    self._tls.do_handshake()
                    self._encrypted = True
                while self._incoming.pending and (plain := self._tls.read(_READ_BYTES)):
                    self._arrivals += [(time_s, event) for event in self._client.receive(plain)]
            if self._encrypted and (reply := self._client.data_to_send()):
                self._tls.write(reply)
        except RunFailed as error:
            self._failure = error
        except ssl.SSLError as error:
            self._failure = RunFailed(f"TLS failed on a stream ({error})", "see if the server died")
        if self._outgoing.pending and not self._transport.is_closing():
            self._transport.write(self._outgoing.read())
        self._changed.set()


@asynccontextmanager
async def subscribed(
    clients: Sequence[Client], port: int, tls: ssl.SSLContext
) -> AsyncIterator[list[Receiver]]:
    """Connects each client to a loopback port, and yields once all have subscribed."""
    receivers = [Receiver(client, tls) for client in clients]

    async def subscribe(pending: Iterator[Receiver]) -> None:
        for receiver in pending:
            try:
                async with asyncio.timeout(_OPEN_TIMEOUT_S):
                    await receiver.subscribe(port)
            except TimeoutError:
                problem = f"a stream had not opened after {_OPEN_TIMEOUT_S} s"
                raise RunFailed(problem, "run it again on an idle machine") from None

    try:
        async with asyncio.TaskGroup() as tasks:
            pending = iter(receivers)
            for _ in range(_OPENED_AT_ONCE):
                tasks.create_task(subscribe(pending))
        yield receivers
    finally:
        for receiver in receivers:
            receiver.close()
