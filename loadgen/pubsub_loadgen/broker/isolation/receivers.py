"""Receivers of webhooks, on loopback. None looks at what it is sent."""

from __future__ import annotations

import asyncio
import re
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pubsub_loadgen.broker.connection import HOST

FLAGS = "--webhook-hosts", HOST
REFUSING, HANGING, FAILING, WORKING = RECEIVERS = "refusing", "hanging", "failing", "working"

_STATUS = {FAILING: 500, WORKING: 200}
_BACKLOG = 4096


@asynccontextmanager
async def receiver(kind: str, certificate: Path) -> AsyncIterator[str]:
    """Gives its URL. One that is hanging takes connections, and never starts their TLS."""
    writers: set[asyncio.StreamWriter] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers.add(writer)
        # Python 3.11 prints a traceback for each of a server's tasks that ends as cancelled.
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await (reader.read() if kind == HANGING else _answer(reader, writer, _STATUS[kind]))
        writers.remove(writer)
        writer.transport.abort()

    with socket.socket() as listener:
        listener.bind((HOST, 0))
        url = f"https://{HOST}:{listener.getsockname()[1]}/"
        if kind == REFUSING:  # Its port is taken, and nothing listens on it.
            yield url
            return
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
        secured = None if kind == HANGING else tls
        server = await asyncio.start_server(serve, sock=listener, ssl=secured, backlog=_BACKLOG)
        try:
            yield url
        finally:
            server.close()
            for writer in writers:
                writer.transport.abort()


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, status: int) -> None:
    while length := re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
        await reader.readexactly(int(length[1]))
        writer.write(b"HTTP/1.1 %d -\r\ncontent-length: 0\r\n\r\n" % status)
