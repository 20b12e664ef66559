"""The TLS layer, against the standard library's client on a real socket."""

import asyncio
import os
import re
import socket
import ssl
import struct
import time
from contextlib import asynccontextmanager
from itertools import islice

import pytest
import uvloop
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from pubsub_proxy.base.scheduler import FairScheduler
from pubsub_proxy.identity import authority
from pubsub_proxy.net.connection import ClientProtocol, Connection
from pubsub_proxy.net.http.server import tls_context
from pubsub_proxy.net.tls import TlsTransport

WAIT_S = 60


class Recorder(ClientProtocol):
    def __init__(self):
        self.transport, self.received, self.largest = None, b"", 0
        self.connection = Connection()
        self.scheduler, self.lost = FairScheduler(), asyncio.Event()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        self.largest = max(self.largest, len(data))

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


def fill_socket(transport):
    """Leaves more unsent than the kernel's buffers can yet take."""
    transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    while transport.get_write_buffer_size() < 8 << 20:
        transport.write(bytes(1 << 20))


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


async def send_out_of_turn(client, server, data, rest_s):
    server.transport.charge_to("costly")
    server.scheduler.charge("other", 0)
    server.scheduler.charge("costly", rest_s)  # It must now rest for as long.
    client.sendall(data)
    while not (server.transport.is_queued() or server.received):  # noqa: ASYNC110
        await asyncio.sleep(0)


def test_what_arrives_waits_for_its_orgs_turn_and_keeps_its_order(contexts):
    data = os.urandom(1 << 20)

    async def scenario():
        async with connected(contexts) as (client, server):
            await send_out_of_turn(client, server, b"first", rest_s=0.05)
            await asyncio.to_thread(client.sendall, data)
            await asyncio.to_thread(client.unwrap)
        assert server.received == b"first" + data

    uvloop.run(scenario())


@pytest.mark.parametrize("writes", [0, 2])
@pytest.mark.parametrize("is_reset", [False, True])
def test_what_waits_for_a_turn_outlasts_the_client(contexts, is_reset, writes):
    async def scenario():
        async with connected(contexts) as (client, server):
            await send_out_of_turn(client, server, b"last words", rest_s=0.1)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
            client.close()
            for _ in range(writes):
                server.transport.write(b"too late")
        assert server.received == b"last words"

    uvloop.run(scenario())


@pytest.mark.parametrize("record_bytes", [1, 16384])
@pytest.mark.parametrize("is_reset", [False, True])
def test_no_turn_has_more_than_a_piece_even_when_the_client_leaves(
    contexts, record_bytes, is_reset
):
    data = os.urandom(3 * 16384 if record_bytes > 1 else 2000)

    async def scenario():
        async with connected(contexts) as (client, server):
            server.piece_bytes = 1500
            for start in range(0, len(data), record_bytes):
                client.sendall(data[start : start + record_bytes])  # One read will find them all.
            while not server.received:  # noqa: ASYNC110
                await asyncio.sleep(0)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
        assert server.received == (data[: len(server.received)] if is_reset else data)
        # Tiny records are bounded by their own size, which is 22 bytes more.
        assert server.largest <= (1500 if record_bytes > 1 else 800)

    uvloop.run(scenario())


def test_a_pause_that_follows_a_resumption_at_once_does_not_stop_the_socket(contexts):
    async def scenario():
        async with asyncio.timeout(WAIT_S), connected(contexts) as (client, server):
            transport = server.transport
            transport.pause_reading()
            transport.data_received(b"\x17")  # The first byte of the client's next record.
            transport.resume_reading()
            transport.data_received(b"\x03")  # It reads both, before the resumption does.
            transport.pause_reading()
            await asyncio.sleep(0)
            transport.resume_reading()
            client.close()  # `connected` waits until the server has read that.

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


def test_a_client_that_half_closes_and_reads_nothing_is_given_up(contexts, monkeypatch):
    monkeypatch.setattr("pubsub_proxy.net.tls._CLOSE_TIMEOUT_S", 0.01)

    async def scenario():
        async with connected(contexts) as (client, server):
            fill_socket(server.transport)
            client.shutdown(socket.SHUT_WR)
            async with asyncio.timeout(WAIT_S):
                await server.lost.wait()

    uvloop.run(scenario())


def key_updates(secret):
    """TLS 1.3 records that each ask the server for a new key (RFC 8446, sections 4.6.3 and 7)."""

    def expand(label, size):
        info = bytes([0, size, 6 + len(label)]) + b"tls13 " + label + b"\0"
        return HKDFExpand(SHA384(), size, info).derive(secret)

    head, update = b"\x17\x03\x03\x00\x16", b"\x18\x00\x00\x01\x01\x16"
    while True:
        yield head + AESGCM(expand(b"key", 32)).encrypt(expand(b"iv", 12), update, head)
        secret = expand(b"traffic upd", 48)


async def receive(server, data):
    server.transport.data_received(data)
    while server.transport.is_queued():  # noqa: ASYNC110
        await asyncio.sleep(0)


def test_unread_answers_to_key_updates_are_bounded(contexts, tmp_path):
    client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client_context.load_verify_locations(cadata=b"".join(contexts[1].get_ca_certs(True)))
    client_context.keylog_filename = keys = tmp_path / "keys"

    async def scenario():
        async with connected((contexts[0], client_context)) as (client, server):
            assert client.cipher()[0] == "TLS_AES_256_GCM_SHA384"
            secret = re.search(r"CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)", keys.read_text())[1]
            updates = key_updates(bytes.fromhex(secret))
            await receive(server, b"".join(islice(updates, 1000)))  # The socket has room.
            fill_socket(server.transport)
            await receive(server, b"".join(islice(updates, 10)))
            assert not server.transport.is_closing()
            bound = server.transport.get_write_buffer_size() + (16 << 10)
            await receive(server, b"".join(islice(updates, 1000)))
            # TLS also allows one answer for all of them, which would need no closing.
            assert server.transport.is_closing() or server.transport.get_write_buffer_size() < bound

    uvloop.run(scenario())
