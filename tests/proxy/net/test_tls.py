"""The TLS layer, against the standard library's client on a real socket."""

import asyncio
import os
import socket
import ssl
import time
from contextlib import asynccontextmanager

import pytest
import uvloop

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.identity import authority
from pubsub_proxy.net.http.server import tls_context
from pubsub_proxy.net.tls import TlsTransport

WAIT_S = 60


class Recorder(asyncio.Protocol):
    def __init__(self):
        self.transport, self.received = None, b""
        self.scheduler, self.lost = FairScheduler(), asyncio.Event()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data

    def connection_lost(self, exc):
        self.lost.set()


@pytest.fixture(scope="module")
def contexts(tmp_path_factory):
    """The server's and the client's."""
    folder, ca = tmp_path_factory.mktemp("tls"), authority.new_authority("CA", time.time())
    (folder / "ca").write_bytes(ca.public_pem())
    (folder / "own").write_bytes(authority.sign_server(ca, ["localhost"], time.time(), 3600).pem())
    client = ssl.create_default_context(cafile=folder / "ca")
    return tls_context(folder / "ca", folder / "own"), client


def accepting(contexts, timeout_s=WAIT_S):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection(listener.getsockname(), timeout=WAIT_S)
        accepted = listener.accept()[0]
    server = Recorder()
    transport = TlsTransport(contexts[0], server, server.scheduler)
    return client, server, asyncio.create_task(transport.accept(accepted, timeout_s))


@asynccontextmanager
async def connected(contexts):
    plain, server, handshake = accepting(contexts)
    options = {"server_hostname": "localhost", "suppress_ragged_eofs": False}
    with await asyncio.to_thread(contexts[1].wrap_socket, plain, **options) as client:
        await handshake
        yield client, server
    await server.lost.wait()


def read_to_end(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


def test_the_writes_of_a_slice_have_left_when_it_ends_and_not_before(contexts):
    async def scenario():
        async with connected(contexts) as (client, server):

            def steps():
                server.transport.write(b"one ")
                server.transport.write(b"two")
                assert server.transport.get_write_buffer_size()
                yield

            await server.scheduler.run("org", steps())
            assert client.recv(100) + client.recv(100) == b"one two"  # The event loop is blocked.

    uvloop.run(scenario())


def test_closing_sends_all_that_is_written_though_the_client_still_writes(contexts):
    data = os.urandom(8 << 20)

    async def scenario():
        async with connected(contexts) as (client, server):
            server.transport.pause_reading()
            server.transport.write(data)
            server.transport.close()
            server.transport.write(b"too late")
            await asyncio.to_thread(client.sendall, data)
            assert await asyncio.to_thread(read_to_end, client) == data
            assert server.received == b""

    uvloop.run(scenario())


def test_a_client_that_sends_and_leaves_during_a_pause_loses_nothing(contexts):
    async def scenario():
        async with connected(contexts) as (client, server):
            server.transport.pause_reading()
            client.sendall(b"last words")
            client.close()
            for _ in range(20):  # Enough iterations of the loop to read to the end, if it did.
                await asyncio.sleep(0)
            assert server.received == b""
            server.transport.resume_reading()
        assert server.received == b"last words"

    uvloop.run(scenario())


def test_a_clients_close_notify_is_answered(contexts):
    async def scenario():
        async with connected(contexts) as (client, server):
            client.sendall(b"bye")
            await asyncio.to_thread(client.unwrap)
            await server.lost.wait()
            assert server.received == b"bye"

    uvloop.run(scenario())


def test_a_damaged_record_ends_the_connection(contexts):
    async def scenario():
        async with connected(contexts) as (client, server):
            os.write(client.fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
            await server.lost.wait()
            assert server.received == b""

    uvloop.run(scenario())


@pytest.mark.parametrize(("sent", "timeout_s"), [(b"GET / HTTP/1.1\r\n", WAIT_S), (b"\x16", 0.01)])
def test_a_handshake_that_fails_or_stalls_makes_no_connection(contexts, sent, timeout_s):
    async def scenario():
        client, server, handshake = accepting(contexts, timeout_s)
        with client:
            client.sendall(sent)
            await handshake
        assert (server.transport, server.lost.is_set()) == (None, False)

    uvloop.run(scenario())
