"""Runs an ASGI application on uvicorn, over TLS, with the proxy's own acceptor and protocols."""

from __future__ import annotations

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path

import uvicorn

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.net.acceptor import Acceptor, PortContext
from pubsub_proxy.net.http.protocol import HttpProtocol
from pubsub_proxy.net.http.request import Receive, Scope, Send
from pubsub_proxy.net.http.websocket_protocol import WebSocketProtocol
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.limits import KIB

_BACKLOG = 4096
_CLIENT_FRAME_BYTES_MAX = 64 * KIB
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


class HttpServer(uvicorn.Server):
    def __init__(
        self,
        app: Callable[[Scope, Receive, Send], Awaitable[None]],
        context: PortContext,
    ) -> None:
        self._context = context
        super().__init__(
            uvicorn.Config(
                app,
                interface="asgi3",
                lifespan="off",
                http=HttpProtocol,
                timeout_keep_alive=context.settings.request_timeout_s,
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
                proxy_headers=False,
                server_header=False,
                # Paths and queries hold subscription ids and tickets, so requests are not logged.
                log_config=None,
                log_level="error",
                access_log=False,
                ws=WebSocketProtocol,
                ws_max_size=_CLIENT_FRAME_BYTES_MAX,
                # A ping would cut off a reader that has only paused; see net/liveness.py.
                ws_ping_interval=None,
                # Compressed sizes would tell the network about the content.
                ws_per_message_deflate=False,
            )
        )

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leaves signals alone: the code that runs the proxy handles them."""
        return nullcontext()

    async def serve_until(self, stop: asyncio.Event, listener: socket.socket) -> None:
        protocol = partial(HttpProtocol, self.config, server_state=self.server_state)
        acceptor = Acceptor(listener, self._context, protocol)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.serve(sockets=[]))
            try:
                acceptor.start()
                await stop.wait()
            finally:
                acceptor.close()
            self.should_exit = True
