"""Accepts connections, and gives each a seat before its TLS handshake begins.

The event loop's own server shows a connection only once the handshake is over, which is too late to
bound those that never finish it.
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

from pubsub_proxy.net.connection import ClientProtocol
from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_proxy.net.settings import NetSettings

# A connection that is put out closes a few turns of the loop later, so few may come in each.
_ACCEPTS_A_TURN = 16
_OTHER_FILES = 256  # For those that are closing, the log and the matchers.
_PAUSE_S = 0.1

logger = logging.getLogger(__name__)


def new_connection_limits(settings: NetSettings) -> ConnectionLimits:
    """All the ports of a proxy share one."""
    return ConnectionLimits(_within_file_limit(settings.max_connections))


class Acceptor:
    def __init__(
        self,
        listener: socket.socket,
        tls: ssl.SSLContext,
        settings: NetSettings,
        connection_limits: ConnectionLimits,
        make_protocol: Callable[[], ClientProtocol],
    ) -> None:
        self._listener = listener
        self._tls = tls
        self._handshake_timeout_s = settings.request_timeout_s
        self._make_protocol = make_protocol
        self._connection_limits = connection_limits
        self._loop = asyncio.get_running_loop()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._open = True

    def start(self) -> None:
        if self._open:
            self._listener.setblocking(False)
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def close(self) -> None:
        self._open = False
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        for handshake in self._handshakes:
            handshake.cancel()

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_A_TURN):
            try:
                client, (address, *_) = self._listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # Out of files or memory. The listener stays readable meanwhile.
                self._loop.remove_reader(self._listener.fileno())
                self._loop.call_later(_PAUSE_S, self.start)
                return
            handshake = self._loop.create_task(self._greet(client, address))
            self._handshakes.add(handshake)
            handshake.add_done_callback(self._handshakes.discard)

    async def _greet(self, client: socket.socket, address: str) -> None:
        protocol = self._make_protocol()
        connection = protocol.connection
        connection.abort = partial(_shut_down, client)
        connection.connection_limits = self._connection_limits
        self._connection_limits.arrive(connection, address)
        try:
            with suppress(OSError):
                await self._loop.connect_accepted_socket(
                    lambda: protocol,
                    client,
                    ssl=self._tls,
                    ssl_handshake_timeout=self._handshake_timeout_s,
                )
        finally:
            if protocol.transport is None:  # So it will hear of no loss.
                connection.lost()


def _shut_down(client: socket.socket) -> None:
    """The loop owns the socket, and closes it on reading its end."""
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def _within_file_limit(wanted: int) -> int:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY or wanted <= files - _OTHER_FILES:
        return wanted
    allowed = min(wanted, max(files - _OTHER_FILES, files // 2))
    logger.info("the limit on open files leaves room for %d connections; see `ulimit -n`", allowed)
    return allowed
