"""A client's connection, whatever protocol it speaks."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable

from pubsub_proxy.net import liveness
from pubsub_proxy.net.connection_limits import ConnectionLimits


def _nothing() -> None:
    pass


class Connection:
    """One client's, from before its handshake until it is lost, through any upgrade."""

    def __init__(self) -> None:
        self.certificate: bytes | None = None
        self.abort: Callable[[], None] = _nothing
        self.has_room: asyncio.Event | None = None
        self.waiting_since_s: float | None = None  # None while it is our turn.
        self.connection_limits: ConnectionLimits | None = None
        self.admitted = self.is_lost = False
        self.ending = asyncio.Event()  # It is lost, or the server is stopping.
        self._watchdog: asyncio.TimerHandle | None = None

    def admit(self) -> None:
        """Keep it through any flood of strangers. Raises Unavailable if there is no room."""
        if self.connection_limits is not None:
            self.connection_limits.admit(self)
        self.admitted = True

    def watch(self, peer: socket.socket, timeout_s: float) -> None:
        """Aborts once the client has had its turn, or its machine owed an answer, for that long."""
        loop, since_s = asyncio.get_running_loop(), self.waiting_since_s
        waited_s = max(0 if since_s is None else loop.time() - since_s, liveness.unanswered_s(peer))
        if waited_s >= timeout_s:
            self.abort()
        else:
            self._watchdog = loop.call_later(timeout_s - waited_s, self.watch, peer, timeout_s)

    def lost(self) -> None:
        if self._watchdog is not None:
            self._watchdog.cancel()
        self.abort = _nothing  # It holds the transport, and so TLS's buffers.
        self.is_lost = True
        self.ending.set()
        if self.connection_limits is not None:
            self.connection_limits.leave(self)

    async def writable(self) -> None:
        while self.has_room is not None and not self.has_room.is_set():
            await self.has_room.wait()


class ClientProtocol(asyncio.Protocol):
    """What the acceptor needs of a protocol. `transport` is None until the handshake is over."""

    connection: Connection
    transport: asyncio.Transport
