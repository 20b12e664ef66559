"""One TLS connection to a receiver.

It runs TLS over a plain socket itself. The event loop's own TLS would take 256 KiB for each
connection, read whatever a receiver sends, and do all that work outside the org's turns.
"""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pubsub_proxy.net.acceptor import PortContext
from pubsub_proxy.service.webhooks.hosts import IpAddress
from pubsub_schemas.limits import KIB

T = TypeVar("T")

_RECORD_BYTES = 16 * KIB  # The most that one TLS record holds.


class ReceiverConnection:
    """It counts among the org's connections, and can be evicted as they can.

    Its coroutines raise OSError. The caller bounds their time, and must `close` it in the end.
    """

    def __init__(self, context: PortContext, org: str, address: IpAddress) -> None:
        self._scheduler, self._limits = context.scheduler, context.connection_limits
        self._org = org
        self._address = address
        self._loop = asyncio.get_running_loop()
        self._socket = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._unsent = b""
        self.waiting_since_s: float | None = None  # Set while it is idle after an answer.

    async def connect(self, port: int) -> None:
        """Raises Unavailable if the proxy is full, and the org has its share."""
        self._limits.add(self, str(self._address))
        self._limits.admit(self, self._org)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        await self._loop.sock_connect(self._socket, (str(self._address), port))

    async def shake_hands(self, tls: ssl.SSLContext, host: str) -> None:
        self._tls = tls.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        await self._drive(self._tls.do_handshake)
        await self.drain()

    @property
    def is_stale(self) -> bool:
        """Whether the receiver has closed it, or has sent anything, since its last answer."""
        if self.waiting_since_s is None:
            return False
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            has_more = self._incoming.pending or self._tls.pending()
            return bool(has_more) or not isinstance(error, BlockingIOError)
        return True

    def write(self, data: bytes) -> int:
        """Sends what the socket takes at once, and returns how many bytes are left to `drain`.

        Any error is left to that too.
        """
        self.waiting_since_s = None
        records = []
        for start in range(0, len(data), _RECORD_BYTES):  # A MemoryBIO never gives memory back.
            self._tls.write(data[start : start + _RECORD_BYTES])
            records.append(self._outgoing.read())
        self._unsent = b"".join(records)
        with suppress(OSError):
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        return len(self._unsent)

    async def drain(self) -> None:
        data, self._unsent = self._unsent + self._outgoing.read(), b""
        if data:
            await self._loop.sock_sendall(self._socket, data)

    async def read(self) -> bytes:
        """Returns b"" once the receiver has closed the connection."""
        try:
            return await self._drive(lambda: self._tls.read(_RECORD_BYTES))
        except (ssl.SSLEOFError, ConnectionError):
            return b""

    def set_idle(self) -> None:
        self.waiting_since_s = self._loop.time()

    def evict(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._limits.remove(self)
        self._socket.close()

    async def _drive(self, step: Callable[[], T]) -> T:
        """Repeats a step of TLS, in turns of the org, until it has the bytes that it needs."""
        while True:
            await self._scheduler.turn(self._org)
            with suppress(ssl.SSLWantReadError), self._scheduler.timing(self._org):
                return step()
            await self.drain()
            if data := await self._loop.sock_recv(self._socket, _RECORD_BYTES):
                self._incoming.write(data)
            else:
                self._incoming.write_eof()
