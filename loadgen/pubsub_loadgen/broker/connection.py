"""A minimal HTTPS client, with one request in flight on each connection.

A general-purpose client spends several times as much CPU on a request as the broker does. The load
generator shares its cores with the broker, so such a client would distort the measurement.
"""

from __future__ import annotations

import asyncio
import resource
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import httptools

from pubsub_loadgen.broker.errors import Refused, RunFailed
from pubsub_schemas.limits import MIB

HOST = "127.0.0.1"

_REQUEST = b"%b HTTP/1.1\r\nHost: " + HOST.encode() + b"\r\n%bContent-Length: %d\r\n\r\n%b"
_RESPONSE_BYTES_MAX = 256 * MIB
_SPARE_FILES = 256


def allow_connections(count: int) -> None:
    """Raises the limit on open files, for this process and the servers that it starts later."""
    count += _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
        except (OSError, ValueError):
            problem = f"this needs {count} open files, and the limit is {hard}"
            raise RunFailed(problem, "raise it (`ulimit -Hn` shows it)") from None


@asynccontextmanager
async def connections(
    count: int, port: int, tls: ssl.SSLContext
) -> AsyncIterator[list[HttpConnection]]:
    """Opens `count` connections to a loopback port, and closes them on exit."""
    loop = asyncio.get_running_loop()
    opened = []
    async with AsyncExitStack() as stack:
        for _ in range(count):
            _, connection = await loop.create_connection(HttpConnection, HOST, port, ssl=tls)
            stack.push_async_callback(connection.close)
            opened.append(connection)
        yield opened


class HttpConnection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._body = bytearray()
        self._lost = asyncio.Event()
        self._response: asyncio.Future[bytes] | None = None

    def publish(self, events: bytes) -> asyncio.Future[bytes]:
        return self.call(b"POST /v1/events", events)

    def call(
        self,
        route: bytes,
        body: bytes,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> asyncio.Future[bytes]:
        """Sends a request.

        Resolves to the response body, or to RunFailed unless it is a success.
        """
        if self._transport.is_closing():
            raise _closed()
        lines = b"Authorization: Bearer %b\r\n" % token.encode() if token else b""
        if headers:
            lines += "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
        self._response = self._loop.create_future()
        self._transport.write(_REQUEST % (route, lines, len(body), body))
        return self._response

    def is_closed(self) -> bool:
        return self._transport.is_closing()

    async def close(self) -> None:
        self._transport.abort()
        await self._lost.wait()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._loop = asyncio.get_running_loop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost.set()
        self._fail(_closed())

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body
        if len(self._body) > _RESPONSE_BYTES_MAX:
            self._transport.abort()

    def on_message_complete(self) -> None:
        status, body = self._parser.get_status_code(), bytes(self._body)
        self._body.clear()
        if not self._parser.should_keep_alive():
            self._transport.close()
        if status >= 300:
            self._fail(Refused(status, body))
        elif self._response is not None and not self._response.done():
            self._response.set_result(body)

    def _fail(self, error: RunFailed) -> None:
        if self._response is not None and not self._response.done():
            self._response.set_exception(error)


def _closed() -> RunFailed:
    return RunFailed("the server closed a connection", "at a low rate, use fewer connections")
