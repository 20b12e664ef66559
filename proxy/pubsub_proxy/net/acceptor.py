"""Accepts connections, and counts each against the limit before its TLS handshake begins.

The event loop's own server reveals a connection only once the handshake is over, which is too late
to limit those that never finish it. Accepting waits for a turn of the scheduler, behind the steps
of the handshakes under way. So a burst of new connections stays in the listener's backlog.
"""

from __future__ import annotations

import asyncio
import logging
import resource
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from pubsub_proxy.base.scheduler import HANDSHAKES, FairScheduler
from pubsub_proxy.net.connection import ClientProtocol
from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_proxy.net.settings import NetSettings
from pubsub_proxy.net.tls import TlsTransport

# An evicted connection closes a few iterations of the event loop later, or after its queued turn.
# Accepting few at a time bounds the file descriptors that such connections hold meanwhile.
_ACCEPTS_AT_ONCE = 16
_OTHER_FILES = 256  # File descriptors for closing connections, the log and the matchers.
_PAUSE_S = 0.1

logger = logging.getLogger(__name__)


class PortContext(NamedTuple):
    """What all ports of a proxy share."""

    tls: ssl.SSLContext
    settings: NetSettings
    connection_limits: ConnectionLimits
    scheduler: FairScheduler


def new_connection_limits(settings: NetSettings) -> ConnectionLimits:
    return ConnectionLimits(_within_file_limit(settings.max_connections))


class Acceptor:
    def __init__(
        self,
        listener: socket.socket,
        context: PortContext,
        make_protocol: Callable[[], ClientProtocol],
    ) -> None:
        self._listener = listener
        self._tls, settings, self._connection_limits, self._scheduler = context
        self._handshake_timeout_s = settings.request_timeout_s
        self._make_protocol = make_protocol
        self._loop = asyncio.get_running_loop()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._open = True

    def start(self) -> None:
        if self._open:
            self._listener.setblocking(False)
            self._loop.add_reader(self._listener.fileno(), self._ask_for_turn)

    def close(self) -> None:
        if not self._open:
            return
        self._open = False
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        for handshake in self._handshakes:
            handshake.cancel()

    def _ask_for_turn(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._scheduler.call(HANDSHAKES, self._accept)

    def _accept(self) -> None:
        if not self._open:
            return
        for _ in range(_ACCEPTS_AT_ONCE):
            try:
                client, (address, *_) = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                break
            except OSError:  # Out of files or memory. Pause, as the listener stays readable.
                self._loop.call_later(_PAUSE_S, self.start)
                return
            handshake = self._loop.create_task(self._handshake(client, address))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)
        self.start()

    async def _handshake(self, client: socket.socket, address: str) -> None:
        protocol = self._make_protocol()
        connection = protocol.connection
        tls = TlsTransport(self._tls, protocol, self._scheduler)
        connection.abort = partial(_shut_down, client)
        connection.charge_to, connection.is_queued = tls.charge_to, tls.is_queued
        connection.connection_limits = self._connection_limits
        self._connection_limits.add(connection, address)
        try:
            with suppress(OSError):
                await tls.accept(client, self._handshake_timeout_s)
        finally:
            # The handshake failed, so `connection_lost` is never called.
            if protocol.transport is None:
                connection.lost()


def _shut_down(client: socket.socket) -> None:
    """Aborts a handshake. The event loop owns the socket, and closes it on reading EOF."""
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def _within_file_limit(wanted: int) -> int:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY or wanted <= files - _OTHER_FILES:
        return wanted
    allowed = min(wanted, max(files - _OTHER_FILES, files // 2))
    logger.info("the limit on open files leaves room for %d connections; see `ulimit -n`", allowed)
    return allowed
