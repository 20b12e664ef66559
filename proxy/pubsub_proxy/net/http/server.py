"""Serves HTTP over TLS on one port, until it is told to stop."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import Any

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.net.acceptor import Acceptor, PortContext
from pubsub_proxy.net.http.protocol import Handler, HttpProtocol
from pubsub_schemas.errors import InvalidSetting

_BACKLOG = 4096
_SHUTDOWN_TIMEOUT_S = 3
# OpenSSL's X509_V_FLAG_NO_CHECK_TIME. Every request checks a certificate's dates itself, so an
# expired one gets a 401 that says so, where a failed handshake would look like a broken network.
_NO_CHECK_TIME = 0x200000


def tls_context(ca: Path, certificate: Path) -> ssl.SSLContext:
    """A client's certificate is optional, since it may have a token, but must be valid if given."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("ECDHE+AESGCM:ECDHE+CHACHA20")
    context.options |= ssl.OP_NO_RENEGOTIATION
    # Session tickets arrive after the handshake, while the client is already writing. That can
    # hang one that reads and writes from two threads, as the blocking client of `websockets` does.
    context.num_tickets = 0
    context.verify_mode = ssl.CERT_OPTIONAL
    context.verify_flags |= _NO_CHECK_TIME
    context.load_verify_locations(ca)
    context.load_cert_chain(certificate)
    return context


def listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        problem = f"cannot listen here ({str(error.strerror).partition(' (')[0]})"
        raise InvalidSetting(str(address), problem, "choose another --host or --port") from None


class HttpServer:
    def __init__(self, handle: Handler, context: PortContext) -> None:
        self._handle = handle
        self._context = context
        self._open: dict[asyncio.Task[None], HttpProtocol] = {}
        self._is_stopping = False

    async def serve_until(self, stop: asyncio.Event, listener: socket.socket) -> None:
        timeout_s = self._context.settings.request_timeout_s
        protocol = partial(HttpProtocol, self._handle, self._start, timeout_s)
        acceptor = Acceptor(listener, self._context, protocol)
        try:
            acceptor.start()
            await stop.wait()
            acceptor.close()
            await self._let_requests_finish()
        finally:
            acceptor.close()
            for task, each in self._open.items():
                task.cancel()
                each.connection.abort()

    async def _let_requests_finish(self) -> None:
        self._is_stopping = True
        for each in self._open.values():
            each.stop()
        if self._open:
            await asyncio.wait(self._open, timeout=_SHUTDOWN_TIMEOUT_S)

    def _start(self, protocol: HttpProtocol, serving: Coroutine[Any, Any, None]) -> None:
        self._open[task := asyncio.create_task(serving)] = protocol
        task.add_done_callback(self._open.pop)
        if self._is_stopping:
            protocol.stop()
