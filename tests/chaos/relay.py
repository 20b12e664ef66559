"""A TCP relay on loopback, so that a link can be cut or fall silent."""

from __future__ import annotations

import asyncio
import socket
from contextlib import contextmanager, suppress

from pubsub_schemas.limits import KIB

BUFFER_BYTES = 64 * KIB


def small_socket():
    """Left alone, the kernel's buffers grow to megabytes, and a slow reader is never felt."""
    made = socket.socket()
    for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        made.setsockopt(socket.SOL_SOCKET, option, BUFFER_BYTES)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    made.setblocking(False)
    return made


class Relay:
    """Its port stays the same when the server behind it comes back on another."""

    def __init__(self, target_port=None):
        self.target_port = target_port
        self._listener = small_socket()
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen()
        self.port = self._listener.getsockname()[1]
        self._requests_pass, self._answers_pass = asyncio.Event(), asyncio.Event()
        self._requests_pass.set()
        self._answers_pass.set()
        self._refusing = False
        self._links = set()
        self._accepting = asyncio.create_task(self._accept())

    async def aclose(self):
        self._accepting.cancel()
        self.reset()
        await asyncio.wait([self._accepting, *self._links])
        self._listener.close()

    def reset(self):
        for link in self._links:
            link.cancel()

    @contextmanager
    def cut(self):
        """Connections break, and so do new ones."""
        self._refusing = True
        self.reset()
        try:
            yield
        finally:
            self._refusing = False

    @contextmanager
    def silent(self):
        """Nothing passes, and neither end is told. What was held back arrives afterwards."""
        self._requests_pass.clear()
        self._answers_pass.clear()
        try:
            yield
        finally:
            self._requests_pass.set()
            self._answers_pass.set()

    @contextmanager
    def losing_answers(self):
        """The server hears all, but is not heard. In the end the connections break."""
        self._answers_pass.clear()
        try:
            yield
        finally:
            self.reset()
            self._answers_pass.set()

    async def _accept(self):
        while True:
            near, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            if self._refusing or self.target_port is None:
                near.close()
                continue
            link = asyncio.create_task(self._carry(near))
            self._links.add(link)
            link.add_done_callback(self._links.discard)
            link.add_done_callback(lambda _, near=near: near.close())

    async def _carry(self, near):
        with small_socket() as far:
            try:
                await self._requests_pass.wait()
                await asyncio.get_running_loop().sock_connect(far, ("127.0.0.1", self.target_port))
                async with asyncio.TaskGroup() as pumps:
                    pumps.create_task(_pump(near, far, self._requests_pass))
                    pumps.create_task(_pump(far, near, self._answers_pass))
            except* OSError:
                pass


async def _pump(source, sink, gate):
    loop = asyncio.get_running_loop()
    while True:
        data = b""
        with suppress(ConnectionError):
            data = await loop.sock_recv(source, BUFFER_BYTES)
        await gate.wait()
        if not data:
            return sink.shutdown(socket.SHUT_WR)
        await loop.sock_sendall(sink, data)
        await asyncio.sleep(0)  # Neither call yields while its socket is ready.
