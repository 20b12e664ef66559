"""The client side of a trial: makes the calls of all its orgs, and records what goes wrong."""

from __future__ import annotations

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.connection import HOST, HttpConnection, connections
from pubsub_loadgen.broker.deployment import VALID_FOR_S, Deployment, client_tls
from pubsub_loadgen.broker.errors import Refused, RunFailed, WrongDelivery
from pubsub_loadgen.broker.isolation.checker import (
    ALL,
    ALL_FILTER,
    GROUP,
    History,
    StreamChecker,
    org_of,
)
from pubsub_loadgen.broker.isolation.receivers import receiver
from pubsub_loadgen.broker.isolation.shapes.requests import TOKEN, Request
from pubsub_loadgen.broker.isolation.transports import TRANSPORTS, Endpoint
from pubsub_loadgen.broker.mqtt import MqttConnection, connect_packet, connected
from pubsub_proxy.adapters.mqtt.packets import V5
from pubsub_schemas.identity import Identity

_ROLES = frozenset({"publish", "subscribe", "grant", "admin"})
_PART_PAUSE_S = 0.1
# One process is slow over thousands of handshakes at once, and a proxy evicts such connections.
_CONNECTING_MAX = 128
_RESUME_AFTER_S = 0.2  # Readers ignore Retry-After, as a careless client would.


class Incident(NamedTuple):
    org: str
    what: str
    has_cause: bool  # The broker refused or closed on purpose, and said why.


class Failed(Exception):
    """A call did not succeed. It has been recorded as an incident already."""


@dataclass
class Reader:
    """A subscriber that reads from the start of the log, and resumes whenever it is closed."""

    identity: str
    checker: StreamChecker
    paused: bool  # It opens its stream, and then reads nothing.
    interrupted: bool = False  # It has been closed, or has got something wrong.
    tasks: list[asyncio.Task[None]] = field(default_factory=list)

    def has_reached(self, accepted: int) -> bool:
        """Whether there is no reason to wait for more of the first `accepted` batches."""
        return self.paused or self.interrupted or self.checker.has_reached(accepted)


class Tenants:
    """Identities are written ORG/NAME. Each has all of an org's roles, and uses a bearer token."""

    def __init__(self, broker: Deployment, proxies: dict[str, Deployment]) -> None:
        """`proxies` names the orgs that use another proxy than `broker`."""
        self.history = History()
        self.incidents: Counter[Incident] = Counter()
        self.readers: list[Reader] = []
        self.load_ends_s = 0.0
        self._broker, self._proxies = broker, proxies
        self._tls = client_tls(broker.folder)
        self._tokens: dict[str, str] = {}
        self._subscribed: set[str] = set()
        self._idle: defaultdict[tuple[str, int], list[HttpConnection]] = defaultdict(list)
        self._connections = AsyncExitStack()
        self._connecting = asyncio.Semaphore(_CONNECTING_MAX)
        self._reading: set[asyncio.Task[None]] = set()
        self._reader_numbers = itertools.count()

    async def call(self, identity: str, request: Request) -> bytes:
        """Returns the body of the answer, or raises Failed."""
        token, body = self._token(identity), request.body
        port = self._broker.selis_port if request.selis else self._port(identity)
        if request.selis:
            body = body.replace(TOKEN.encode(), token.encode())
        idle = self._idle[org_of(identity), port]
        with self._recording(identity):
            while idle and idle[-1].is_closed():
                idle.pop()
            if not idle:
                async with self._connecting:
                    opening = connections(1, port, self._tls)
                    idle += await self._connections.enter_async_context(opening)
            connection = idle.pop()
            try:
                credential = None if request.anonymous else token
                return await connection.call(
                    request.route.encode(), body, credential, request.headers
                )
            finally:
                idle.append(connection)

    @asynccontextmanager
    async def mqtt(self, identity: str, version: int = V5) -> AsyncIterator[MqttConnection]:
        """A new connection. What goes wrong in the block is recorded, and raises Failed."""
        port = self._proxy(identity).mqtt_port
        with self._recording(identity):
            async with connected(port, self._tls, self._token(identity), version) as connection:
                yield connection

    async def hold(self, identity: str, parts: list[bytes], selis: bool, mqtt: bool) -> None:
        """Writes on a new connection, and leaves it open. What comes back is not looked at."""
        port = self._broker.selis_line_port if selis else self._port(identity)
        if mqtt:
            port = self._proxy(identity).mqtt_port
            parts = [connect_packet(V5, self._token(identity)), *parts]
        try:
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, HOST, port, ssl=self._tls
            )
        except OSError:  # The broker may close a connection that has shown no credential.
            return
        self._connections.callback(transport.abort)
        for part in parts:
            if not transport.is_closing():
                transport.write(part.replace(TOKEN.encode(), self._token(identity).encode()))
                await asyncio.sleep(_PART_PAUSE_S)

    async def subscribe_to_all(self, identity: str) -> None:
        if identity not in self._subscribed:
            body = orjson.dumps({"filter": ALL_FILTER, "start": "earliest"})
            await self.call(identity, Request(f"PUT /v1/subscriptions/{ALL}", body))
            self._subscribed.add(identity)

    async def start_receiver(self, kind: str) -> dict[str, str]:
        """Returns the webhook that calls it. It shows the broker's own certificate."""
        folder = self._broker.folder
        serving = receiver(kind, folder.server_certificate([HOST]))
        url = await self._connections.enter_async_context(serving)
        return {"url": url, "ca": folder.ca.read_text()}

    async def open(
        self,
        identity: str,
        transport: str,
        by: str | None = None,
        paused: bool = False,
        **parameters: str,
    ) -> Reader:
        """Returns a reader once its stream is ready. With `by`, it reads both of two shards."""
        await self.subscribe_to_all(identity)
        reader = Reader(identity, StreamChecker(self.history, identity, by), paused)
        # No event has the key `by`, so all go to one of the two shards, and stay in order.
        for shard in [{"shard": f"{i}/2", "by": by} for i in range(2)] if by else [{}]:
            opened, query = asyncio.Event(), parameters | shard
            task = asyncio.create_task(self._read(reader, transport, query, opened))
            task.add_done_callback(lambda _, opened=opened: opened.set())  # type: ignore[misc]
            reader.tasks.append(task)
            self._reading.add(task)
            await opened.wait()
            if task.done():
                await self.stop(reader)
                raise Failed
        return reader

    async def stop(self, reader: Reader) -> None:
        await self._cancel(reader.tasks)

    def finish(self, reader: Reader) -> int:
        """Makes the reader's last checks, and returns the number of events that it still lacks."""
        with suppress(Failed), self._recording(reader.identity):
            return reader.checker.finish()
        return 0

    async def aclose(self) -> None:
        try:
            await self._cancel([*self._reading])
        finally:
            await self._connections.aclose()

    async def _cancel(self, tasks: list[asyncio.Task[None]]) -> None:
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        self._reading.difference_update(tasks)
        for task in tasks:
            if not task.cancelled():
                task.result()  # Raises what is a fault of the load generator itself.

    async def _read(
        self, reader: Reader, transport: str, query: dict[str, str], opened: asyncio.Event
    ) -> None:
        identity, name = reader.identity, f"reader-{next(self._reader_numbers)}"
        endpoint = Endpoint(self._port(identity), self._tls, self._token(identity), name)
        while True:
            try:
                with self._recording(identity):
                    async with aclosing(TRANSPORTS[transport](endpoint, query)) as frames:
                        async for frame in frames:
                            opened.set()
                            if reader.paused:
                                await asyncio.Future()
                            if frame["type"] == "gap":
                                raise WrongDelivery(f"events were skipped ({frame['reason']})")
                            reader.checker.check(frame.get("events", ()))
                            if "cursor" in frame:
                                query = {**query, "after": frame["cursor"]}
            except Failed as failure:
                reader.interrupted = True
                if not opened.is_set() or isinstance(failure.__cause__, WrongDelivery):
                    return
            await asyncio.sleep(_RESUME_AFTER_S)

    @contextmanager
    def _recording(self, identity: str) -> Iterator[None]:
        try:
            yield
        except (RunFailed, OSError) as error:
            if isinstance(error, Refused):
                incident = Incident(org_of(identity), error.summary, error.has_cause)
            else:
                what = error.problem if isinstance(error, RunFailed) else "a connection failed"
                incident = Incident(org_of(identity), what, has_cause=False)
            self.incidents[incident] += 1
            raise Failed from error

    def _port(self, identity: str) -> int:
        return self._proxy(identity).port

    def _proxy(self, identity: str) -> Deployment:
        return self._proxies.get(org_of(identity), self._broker)

    def _token(self, identity: str) -> str:
        if identity not in self._tokens:
            org, _, name = identity.partition("/")
            claims = Identity(org, name, frozenset({GROUP}), _ROLES)
            self._tokens[identity] = self._broker.folder.issue_token(claims, VALID_FOR_S)
        return self._tokens[identity]
