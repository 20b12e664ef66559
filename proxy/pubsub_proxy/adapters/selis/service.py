"""Opens and serves the three SELIS ports: REST, a socket of lines, and a websocket."""

from __future__ import annotations

import asyncio
import logging
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from pubsub_proxy.adapters.selis.channels import Channel, LineChannel, WebSocketChannel
from pubsub_proxy.adapters.selis.delivery import serve
from pubsub_proxy.adapters.selis.rest import Rest
from pubsub_proxy.adapters.selis.settings import SelisSettings
from pubsub_proxy.base.addresses import PORT_MAX, Address
from pubsub_proxy.net.acceptor import Acceptor, PortContext
from pubsub_proxy.net.http import server
from pubsub_proxy.net.http.origins import Origins
from pubsub_proxy.service.gateway import Service
from pubsub_schemas.errors import InvalidSetting
from pubsub_schemas.identity import Owner, check_name

_RESTART = 1012, "the broker is stopping"
_STOP_TIMEOUT_S = 2
# The protocol has no heartbeat, so only TCP keepalive can find that an idle client is gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}

logger = logging.getLogger(__name__)


class Listeners(NamedTuple):
    rest: socket.socket
    lines: socket.socket
    websocket: socket.socket


class Selis:
    def __init__(self, settings: SelisSettings) -> None:
        self._settings = settings
        self.ports = _ports(settings)
        self._publisher = _publisher(settings)

    @contextmanager
    def listen(self) -> Iterator[Listeners | None]:
        """Yields None unless the settings turn SELIS on."""
        if not self.ports:
            yield None
            return
        with ExitStack() as stack:
            addresses = (Address(self._settings.host, port) for port in self.ports)
            listeners = Listeners(*(stack.enter_context(server.listen(a)) for a in addresses))
            _set_socket_options(listeners)
            ports = (each.getsockname()[1] for each in listeners)
            logger.info("SELIS ports: %d (REST), %d (lines), %d (websocket)", *ports)
            if self._publisher is not None:
                logger.warning("whoever reaches the SELIS REST port publishes as `selis_publisher`")
            yield listeners

    async def serve_until(
        self,
        stop: asyncio.Event,
        listeners: Listeners,
        service: Service,
        context: PortContext,
    ) -> None:
        settings = self._settings
        await service.delete_transient_leftovers()
        channels: dict[asyncio.Task[None], Channel] = {}

        def on_made(channel: Channel) -> None:
            task = asyncio.create_task(serve(service, channel, settings.request_timeout_s))
            channels[task] = channel
            task.add_done_callback(channels.pop)

        lines = partial(LineChannel, on_made)
        origins = Origins(settings.origins)
        frames = partial(WebSocketChannel, on_made, origins)
        acceptors = [
            Acceptor(listeners.lines.dup(), context, lines),
            Acceptor(listeners.websocket.dup(), context, frames),
        ]
        port, wsport = listeners.lines.getsockname()[1], listeners.websocket.getsockname()[1]
        ports = {"port": port, "wsport": wsport}
        rest = Rest(service, self._publisher, ports, origins)
        try:
            for acceptor in acceptors:
                acceptor.start()
            await server.HttpServer(rest.handle, context).serve_until(stop, listeners.rest.dup())
        finally:
            for acceptor in acceptors:
                acceptor.close()
            await _end_all(channels)


async def _end_all(channels: dict[asyncio.Task[None], Channel]) -> None:
    for channel in channels.values():
        channel.end(*_RESTART)
    if channels:
        _, late = await asyncio.wait(channels, timeout=_STOP_TIMEOUT_S)
        for task in late:
            task.cancel()


def _set_socket_options(listeners: Listeners) -> None:
    """Sets options on the listeners, which the sockets that they accept inherit."""
    for listener in (listeners.lines, listeners.websocket):
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    # Close with a TCP reset, which the Java client reports. After a FIN it busy-loops for ever.
    listeners.lines.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _ports(settings: SelisSettings) -> list[int]:
    first, others = settings.selis_port, [settings.selis_socket_port, settings.selis_websocket_port]
    if first is None:
        if any(each is not None for each in (*others, settings.selis_publisher)):
            raise InvalidSetting("selis_port", "the other SELIS settings need it", "set it too")
        return []
    if settings.workers > 1:
        fix = "serve them from a proxy of their own, on the same log"
        raise InvalidSetting("selis_port", "workers do not share the SELIS ports", fix)
    ports = [first]  # The others follow it by default. If it is 0, the kernel picks all three.
    for offset, given in enumerate(others, 1):
        ports.append(given if given is not None else first and first + offset)
    if max(ports) > PORT_MAX:
        raise InvalidSetting("selis_port", "it leaves no room for the next two", "lower it")
    return ports


def _publisher(settings: SelisSettings) -> Owner | None:
    if settings.selis_publisher is None:
        return None
    org, slash, name = settings.selis_publisher.partition("/")
    if not slash:
        raise InvalidSetting("selis_publisher", "this is not an identity", "write ORG/NAME")
    return Owner(*(check_name(each, "selis_publisher", InvalidSetting) for each in (org, name)))
