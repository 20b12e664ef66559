"""The state of a client's connection that does not depend on the protocol it speaks."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable

from pubsub_proxy.net import liveness
from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_schemas.limits import KIB

_GOODBYE_S = 1


def _nothing(*_: object) -> None:
    pass


def _never() -> bool:
    return False


class Connection:
    """Lasts from before the TLS handshake until the socket is lost, through any upgrade."""

    def __init__(self) -> None:
        self.certificate: bytes | None = None  # The client's, as DER.
        self.server_address = "", 0  # The proxy's end.
        self.abort: Callable[[], None] = _nothing
        self.say_goodbye: Callable[[], None] = _nothing  # Tells a stream why it is evicted.
        self.charge_to: Callable[[str], None] = _nothing  # Names the org that pays for its reads.
        self.is_queued: Callable[[], bool] = _never  # Whether what it has sent waits for a turn.
        self.has_room = asyncio.Event()  # Set while the transport can take a write.
        self.has_room.set()
        # Since when the proxy has waited for the client. None during a response or a stream.
        self.waiting_since_s: float | None = None
        self.connection_limits: ConnectionLimits | None = None
        self.admitted = self.is_lost = False
        self.ending = asyncio.Event()  # Set once the connection is lost, or the server is stopping.
        self._watchdog: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def start(self, transport: asyncio.Transport, timeout_s: float) -> None:
        """Call it once TLS is set up. The client then has `timeout_s` for its first request."""
        self.certificate = transport.get_extra_info("ssl_object").getpeercert(True)
        self.server_address = transport.get_extra_info("sockname")[:2]
        self.abort = transport.abort
        self.wait_for_client()
        self.watch(transport.get_extra_info("socket"), timeout_s)

    def wait_for_client(self) -> None:
        """Starts the time within which the client must send a request, or close."""
        self.waiting_since_s = self._loop.time()

    def admit(self, org: str) -> None:
        """Counts it as authenticated, so that no flood of new connections can evict it.

        Raises Unavailable if the limit is reached and the org has its share.
        """
        if self.connection_limits is not None:
            self.connection_limits.admit(self, org)
        self.admitted = True
        self.charge_to(org)

    def evict(self) -> None:
        """One that is in use gets a moment to finish its response, or to say why it closes."""
        if self.admitted and self.waiting_since_s is None:
            self.say_goodbye()
            self._loop.call_later(_GOODBYE_S, lambda: self.abort())
        else:
            self.abort()

    def watch(self, peer: socket.socket, timeout_s: float) -> None:
        """Aborts the connection once the client has kept the proxy waiting for `timeout_s`.

        That is either for a request or a close, or for its machine to acknowledge TCP segments.
        """
        loop, since_s = self._loop, self.waiting_since_s
        waited_s = max(0 if since_s is None else loop.time() - since_s, liveness.unanswered_s(peer))
        if waited_s >= timeout_s:
            self.abort()
        else:
            self._watchdog = loop.call_later(timeout_s - waited_s, self.watch, peer, timeout_s)

    def lost(self) -> None:
        if self._watchdog is not None:
            self._watchdog.cancel()
        # The old values would keep TLS buffers alive.
        self.abort = self.say_goodbye = self.charge_to = _nothing
        self.is_queued = _never
        self.is_lost = True
        self.has_room.set()  # A transport that is lost while paused never calls `resume_writing`.
        self.ending.set()
        if self.connection_limits is not None:
            self.connection_limits.remove(self)


class ClientProtocol(asyncio.Protocol):
    """The base of every protocol that clients speak. `transport` is None until TLS is set up."""

    connection: Connection
    transport: asyncio.Transport
    # The most that `data_received` is given at once. It must parse that within a few milliseconds,
    # however small the client makes its parts.
    piece_bytes = 32 * KIB

    def pause_writing(self) -> None:
        self.connection.has_room.clear()
        super().pause_writing()

    def resume_writing(self) -> None:
        self.connection.has_room.set()
        super().resume_writing()
