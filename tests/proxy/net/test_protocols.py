"""What the HTTP and websocket protocols tell the application, over a real TLS connection."""

import asyncio
import gc
import socket
import ssl
import struct
import time
import weakref
from contextlib import asynccontextmanager

import pytest
import uvloop

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.identity import authority
from pubsub_proxy.net.acceptor import PortContext
from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_proxy.net.http.protocol import STATE_KEY
from pubsub_proxy.net.http.server import HttpServer, tls_context
from pubsub_proxy.net.settings import NetSettings

GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n"
UPGRADE = (
    b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)
START = {"type": "http.response.start", "status": 200}
CHUNK = bytes(64 * 1024)
STREAMS = {
    "http": (GET, START, {"type": "http.response.body", "body": CHUNK, "more_body": True}),
    "websocket": (
        GET + UPGRADE,
        {"type": "websocket.accept"},
        {"type": "websocket.send", "bytes": CHUNK},
    ),
}


@asynccontextmanager
async def client_of(app, request, folder):
    """Serves the application, and yields a client's socket that has sent the request."""
    ca, ca_file, own_file = (
        authority.new_authority("CA", time.time()),
        folder / "ca",
        folder / "own",
    )
    ca_file.write_bytes(ca.public_pem())
    own_file.write_bytes(authority.sign_server(ca, ["localhost"], time.time(), 3600).pem())
    context = tls_context(ca_file, own_file), NetSettings(), ConnectionLimits(8), FairScheduler()
    server = HttpServer(app, PortContext(*context))
    listener, stop = socket.create_server(("127.0.0.1", 0)), asyncio.Event()
    serving = asyncio.create_task(server.serve_until(stop, listener))
    tls = ssl.create_default_context(cafile=ca_file)
    plain = socket.create_connection(listener.getsockname(), timeout=30)
    try:
        with await asyncio.to_thread(tls.wrap_socket, plain, server_hostname="localhost") as client:
            client.sendall(request + b"\r\n")
            yield client
    finally:
        stop.set()
        await serving


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def finishes_without_yielding(coroutine):
    try:
        coroutine.send(None)
    except StopIteration:
        return True
    coroutine.close()
    return False


@pytest.mark.parametrize("kind", STREAMS)
def test_a_send_never_yields_while_there_is_room_and_a_loss_ends_the_wait(kind, tmp_path):
    request, start, chunk = STREAMS[kind]

    async def scenario():
        opened, finished = asyncio.Queue(), asyncio.Event()

        async def app(scope, receive, send):
            await send(start)
            opened.put_nowait((scope["state"][STATE_KEY], send))
            await finished.wait()

        def fill():
            for sent in range(1000):
                if not finishes_without_yielding(connection.has_room.wait()):
                    return sent
                assert finishes_without_yielding(send(chunk))
            pytest.fail("the socket never filled")

        async with client_of(app, request, tmp_path) as client:
            connection, send = await opened.get()
            unread = fill() * len(CHUNK)
            while unread > 0:
                unread -= len(await asyncio.to_thread(client.recv, unread))
            await connection.has_room.wait()
            assert fill() > 0
            reset(client)
            await connection.ending.wait()
            await connection.has_room.wait()
            finished.set()

    uvloop.run(scenario())


def test_a_connection_that_is_reset_between_requests_is_freed_at_once(tmp_path):
    async def scenario():
        answered = asyncio.Queue()

        async def app(scope, receive, send):
            await send(START)
            await send({"type": "http.response.body"})
            connection = scope["state"][STATE_KEY]
            answered.put_nowait((weakref.ref(connection), connection.ending))

        async with client_of(app, GET, tmp_path) as client:
            connection, ending = await answered.get()
            reset(client)
            await ending.wait()
            await asyncio.sleep(0.05)  # The event loop lets go of it in its next iterations.
            gc.collect()
            assert connection() is None

    uvloop.run(scenario())


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_that_ends_is_freed_without_the_garbage_collector(kind, tmp_path):
    request, start, _ = STREAMS[kind]

    async def scenario():
        opened = asyncio.Queue()

        async def app(scope, receive, send):
            await send(start)
            connection = scope["state"][STATE_KEY]
            opened.put_nowait((weakref.ref(connection), connection.ending))
            await connection.ending.wait()

        async with client_of(app, request, tmp_path) as client:
            connection, ending = await opened.get()
            reset(client)
            await ending.wait()
            await asyncio.sleep(0.05)
            assert connection() is None

    gc.disable()
    try:
        uvloop.run(scenario())
    finally:
        gc.enable()
