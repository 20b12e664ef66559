"""The ways to read a stream, behind one interface: each yields the stream's frames, parsed.

A transport raises Refused if the broker refuses or closes the stream with a cause, and another
RunFailed or an OSError if the connection just ends.
"""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

import orjson
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from pubsub_loadgen.broker.connection import HOST
from pubsub_loadgen.broker.errors import Refused, RunFailed
from pubsub_schemas.limits import MIB

Frames = AsyncGenerator[dict[str, Any], None]

_FRAME_BYTES_MAX = 64 * MIB  # One event may name 250,000 subscriptions.


class Endpoint(NamedTuple):
    port: int
    tls: ssl.SSLContext
    token: str
    name: str  # Unique to the reader, for transports that name a position or a session.


async def _websocket(endpoint: Endpoint, query: dict[str, str]) -> Frames:
    try:
        stream = await connect(
            f"wss://{HOST}:{endpoint.port}/v1/stream?{urlencode(query)}",
            ssl=endpoint.tls,
            additional_headers={"Authorization": f"Bearer {endpoint.token}"},
            proxy=None,
            compression=None,
            ping_interval=None,
            open_timeout=None,
            max_size=_FRAME_BYTES_MAX,
        )
    except InvalidStatus as refusal:
        raise Refused(refusal.response.status_code, bytes(refusal.response.body)) from None
    except WebSocketException:
        raise _ended() from None
    try:
        while True:
            frame = orjson.loads(await stream.recv(decode=False))
            yield frame
            if "consumer" in query and frame["type"] == "events":
                await stream.send(orjson.dumps({"type": "ack", "cursor": frame["cursor"]}).decode())
    except ConnectionClosed as closed:
        raise Refused(closed.rcvd.code) if closed.rcvd else _ended() from None
    finally:
        stream.transport.abort()


def _consumer(endpoint: Endpoint, query: dict[str, str]) -> Frames:
    return _websocket(endpoint, {**query, "consumer": endpoint.name})


async def _server_sent_events(endpoint: Endpoint, query: dict[str, str]) -> Frames:
    reader, writer = await asyncio.open_connection(HOST, endpoint.port, ssl=endpoint.tls)
    try:
        head = f"GET /v1/stream?{urlencode(query)} HTTP/1.1\r\nHost: {HOST}\r\n"
        writer.write(f"{head}Authorization: Bearer {endpoint.token}\r\n\r\n".encode())
        status = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
        if status != 200:
            raise Refused(status, await reader.read(MIB))
        pending = b""
        while chunk_bytes := int(await reader.readuntil(b"\r\n"), 16):
            chunk = (await reader.readexactly(chunk_bytes + 2))[:-2]
            *lines, pending = (pending + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data: "):
                    frame = orjson.loads(line.removeprefix(b"data: "))
                    if frame["type"] == "close":
                        raise Refused(frame["code"])
                    yield frame
        raise _ended()
    except asyncio.IncompleteReadError:
        raise _ended() from None
    finally:
        writer.transport.abort()


def _ended() -> RunFailed:
    return RunFailed("a stream ended without a cause", "see if the broker died")


TRANSPORTS: dict[str, Callable[[Endpoint, dict[str, str]], Frames]] = {
    "websocket": _websocket,
    "consumer": _consumer,
    "sse": _server_sent_events,
}
