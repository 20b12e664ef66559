"""What the HTTP and websocket protocols tell the application, over a real TLS connection."""

import asyncio
import gc
import re
import socket
import ssl
import struct
import time
import weakref
from contextlib import asynccontextmanager, suppress

import pytest
import uvloop
from websockets.client import ClientProtocol
from websockets.protocol import State
from websockets.uri import parse_uri

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.identity import authority
from pubsub_proxy.net.acceptor import PortContext
from pubsub_proxy.net.connection_limits import ConnectionLimits
from pubsub_proxy.net.http.protocol import HttpProtocol
from pubsub_proxy.net.http.replies import Reply, problem
from pubsub_proxy.net.http.request import ClientLeft
from pubsub_proxy.net.http.server import HttpServer, tls_context
from pubsub_proxy.net.settings import NetSettings
from pubsub_schemas.errors import BrokerError

GET = b"GET / HTTP/1.1\r\nHost: localhost\r\n"
UPGRADE = (
    b"Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)
CHUNK = bytes(64 * 1024)
STREAMS = {"http": GET, "websocket": GET + UPGRADE}


def open_stream(request):
    """Returns the function that writes to it."""
    if request.websocket is None:
        request.respond_in_chunks([])
        return request.write_chunk
    request.websocket.accept()
    return request.websocket.send_text


async def echo(request):
    """Answers with the path and the body. It leaves the body of /early unread."""
    try:
        while not request.is_whole and request.path != "/early":
            await request.wait_for_body()
    except ClientLeft:
        return
    except BrokerError as error:
        request.respond(problem(error))
        return
    await asyncio.sleep(0.01)
    request.respond(Reply(200, [], b"<%b %b>" % (request.path.encode(), request.body)))


def read_to_end(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


@asynccontextmanager
async def client_of(app, request, folder, **settings):
    """Serves the application, and yields a client's socket that has sent the request."""
    ca, ca_file, own_file = (
        authority.new_authority("CA", time.time()),
        folder / "ca",
        folder / "own",
    )
    ca_file.write_bytes(ca.public_pem())
    own_file.write_bytes(authority.sign_server(ca, ["localhost"], time.time(), 3600).pem())
    tls, limits = tls_context(ca_file, own_file), ConnectionLimits(8)
    server = HttpServer(app, PortContext(tls, NetSettings(**settings), limits, FairScheduler()))
    listener, stop = socket.create_server(("127.0.0.1", 0)), asyncio.Event()
    serving = asyncio.create_task(server.serve_until(stop, listener))
    tls = ssl.create_default_context(cafile=ca_file)
    plain = socket.create_connection(listener.getsockname(), timeout=30)
    try:
        with await asyncio.to_thread(tls.wrap_socket, plain, server_hostname="localhost") as client:
            await asyncio.to_thread(client.sendall, request + b"\r\n")
            yield client
    finally:
        stop.set()
        await serving


def reset(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()


def post(path, body, more=b""):
    return b"POST %b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (path, more, len(body), body)


CLOSE = b"Connection: close\r\n"
CHUNKED = b"POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
EXPECTING = b"POST /early HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 50\r\n"
LONG = b"x" * 300_000
# What a client sends, and the statuses and bodies that it gets before the connection is closed.
EXCHANGES = {
    "pipelined": (
        post(b"/a", b"1") + post(b"/b", LONG) + post(b"/c", b"3", CLOSE),
        [b"200", b"</a 1>", b"200", b"</b %b>" % LONG, b"200", b"</c 3>"],
    ),
    "nothing is read after a close": (
        post(b"/a", b"1", CLOSE) + post(b"/b", b"2"),
        [b"200", b"</a 1>"],
    ),
    "a refusal keeps its place": (post(b"/a", b"1") + b"junk\r\n", [b"200", b"</a 1>", b"400"]),
    "trailers are not the next request's headers": (
        CHUNKED + b"1\r\nx\r\n2\r\nyz\r\n0\r\nUpgrade: websocket\r\n\r\n"
        b"GET /b HTTP/1.1\r\nConnection: upgrade, close\r\n",
        [b"200", b"</a xyz>", b"200", b"</b >"],
    ),
    "a broken chunk": (CHUNKED + b"1\r\nx\r\nno\r\n", [b"400"]),
    "no body follows a refused Expect": (EXPECTING, [b"200", b"</early >"]),
    "HEAD has no body": (b"HEAD /a HTTP/1.1\r\n" + CLOSE, [b"200"]),
    "HTTP/1.0": (b"GET /a HTTP/1.0\r\nConnection: keep-alive\r\n", [b"200", b"</a >"]),
    "another upgrade is declined, and what follows is no request": (
        b"GET /a HTTP/1.1\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\n" + post(b"/b", b"2"),
        [b"200", b"</a >"],
    ),
    "a handshake with no key": (GET + UPGRADE.partition(b"Sec-WebSocket-Key")[0], [b"400"]),
}


@pytest.mark.parametrize("name", EXCHANGES)
def test_requests_are_answered_in_order(name, tmp_path):
    sent, expected = EXCHANGES[name]

    async def scenario():
        async with client_of(echo, sent, tmp_path) as client:
            return await asyncio.to_thread(read_to_end, client)

    found = re.findall(rb"(?<=HTTP/1.1 )\d{3}|<.*?>", uvloop.run(scenario()))
    assert found == expected


def test_a_body_that_is_not_read_is_passed_over(tmp_path):
    async def scenario():
        sent = post(b"/early", LONG * 4) + post(b"/b", b"2", CLOSE)
        async with client_of(echo, sent, tmp_path) as client:
            return await asyncio.to_thread(read_to_end, client)

    assert uvloop.run(scenario()).endswith(b"</b 2>")


def test_the_library_reads_text_frames_of_every_size(tmp_path):
    texts = [b"x" * size for size in (0, 125, 126, 65_535, 65_536, 1 << 20)]

    async def handle(request):
        send = open_stream(request)
        for text in texts:
            send(text)

    async def scenario():
        async with client_of(handle, GET + UPGRADE, tmp_path) as client:
            return await asyncio.to_thread(read_to_end, client)

    peer = ClientProtocol(parse_uri("wss://localhost"), state=State.OPEN)
    peer.receive_data(uvloop.run(scenario()).partition(b"\r\n\r\n")[2])
    assert [frame.data for frame in peer.events_received()] == texts


@pytest.mark.parametrize("kind", STREAMS)
def test_a_full_socket_has_no_room_until_it_is_read_or_lost(kind, tmp_path):
    async def scenario():
        opened, finished = asyncio.Queue(), asyncio.Event()

        async def handle(request):
            opened.put_nowait((request.connection, open_stream(request)))
            await finished.wait()

        def fill():
            for sent in range(1000):
                if not connection.has_room.is_set():
                    return sent
                send(CHUNK)
            pytest.fail("the socket never filled")

        async with client_of(handle, STREAMS[kind], tmp_path) as client:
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


@pytest.mark.parametrize("kind", [*STREAMS, "between requests", "in a body"])
def test_a_connection_that_is_reset_is_freed_without_the_garbage_collector(kind, tmp_path):
    sent = STREAMS.get(kind, GET if kind == "between requests" else post(b"/", bytes(9))[:-5])

    async def scenario():
        opened = asyncio.Queue()

        async def handle(request):
            opened.put_nowait((weakref.ref(request.connection), request.connection.ending))
            if kind in STREAMS:
                open_stream(request)
                await request.connection.ending.wait()
            else:
                await echo(request)

        async with client_of(handle, sent, tmp_path) as client:
            connection, ending = await opened.get()
            await asyncio.sleep(0.05)
            reset(client)
            await ending.wait()
            await asyncio.sleep(0.05)  # The event loop lets go of it in its next iterations.
            assert connection() is None

    gc.disable()
    try:
        uvloop.run(scenario())
    finally:
        gc.enable()


REFUSED = {
    "junk": b"junk",
    "a bad URL": b"GET http://[ HTTP/1.1\r\n",
    "too many requests": (GET + b"\r\n") * 50,
    "a bad handshake": GET + UPGRADE.replace(b"13", b"8"),
    "a broken chunk": CHUNKED + b"no\r\n",
}


@pytest.mark.parametrize("kind", REFUSED)
def test_a_connection_that_is_refused_is_freed_without_the_garbage_collector(kind, tmp_path):
    async def scenario():
        async with client_of(echo, REFUSED[kind], tmp_path) as client:
            with suppress(OSError):
                await asyncio.to_thread(read_to_end, client)
        await asyncio.sleep(0.05)

    gc.collect()
    gc.disable()
    try:
        uvloop.run(scenario())
        assert not any(type(each) is HttpProtocol for each in gc.get_objects())
    finally:
        gc.enable()


def test_a_client_that_reads_no_responses_times_out_though_it_sends_requests(tmp_path):
    async def scenario():
        answered = asyncio.Queue()

        async def handle(request):
            request.respond(Reply(200, [], bytes(8 << 20)))
            answered.put_nowait(request.connection)

        async with client_of(handle, GET, tmp_path, request_timeout_s=1) as client:
            connection = await answered.get()
            while connection.has_room.is_set():
                client.sendall(GET + b"\r\n")
                await answered.get()
            client.sendall(GET + b"\r\n")
            async with asyncio.timeout(30):
                await connection.ending.wait()

    uvloop.run(scenario())
