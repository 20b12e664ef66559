"""Connections that do nothing, or never finish, on a broker with little memory and few files."""

import resource
import select
import socket
import ssl
import struct
import sys
from contextlib import ExitStack, suppress
from functools import cached_property

import pytest
from websockets.exceptions import InvalidStatus

from pubsub_schemas.limits import MIB
from support.broker import WAIT_S, Broker, problem, wait_until
from support.capped import OPEN_FILES, Probe, capped_broker
from support.vanish import vanish

FLOOD = OPEN_FILES + 100
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


class Wires(ExitStack):
    """Connections to the broker on which a test writes the bytes itself."""

    def __init__(self, broker):
        super().__init__()
        self._address = ("127.0.0.1", broker.port)
        self._tls = ssl.create_default_context(cafile=broker.ca)
        # Handshakes are most of these tests' time. The broker resumes only TLS 1.2 sessions.
        self._tls.maximum_version = ssl.TLSVersion.TLSv1_2
        self._session = None

    def plain(self, sent=b""):
        wire = self.enter_context(socket.create_connection(self._address, WAIT_S))
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wire.sendall(sent)
        return wire

    def tls(self, sent=b""):
        wire = self._tls.wrap_socket(
            self.plain(), server_hostname="localhost", session=self._session
        )
        self._session = self._session or wire.session
        self.enter_context(wire)
        with suppress(OSError):  # It may be refused halfway.
            wire.sendall(sent)
        return wire

    @cached_property
    def hello(self):
        """The first message of a handshake."""
        sent, latest = ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with suppress(ssl.SSLWantReadError):
            latest.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="localhost").do_handshake()
        return sent.read()


def upload(token, size):
    head = f"POST /v1/events HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {size}"
    return head.encode() + b"\r\n\r\n"


def has_ended(wire):
    wire.setblocking(False)
    try:
        while wire.recv(1 << 16):
            pass
    except (BlockingIOError, ssl.SSLWantReadError):
        return False
    except OSError:
        pass
    return True


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # The timeout is so long that only eviction can make room.
    with capped_broker(tmp_path_factory.mktemp("wires"), request_timeout_s=3600) as running:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * FLOOD), hard))
        running.probe = Probe(running)
        yield running
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.fixture
def wires(broker):
    with Wires(broker) as made:
        yield made
        broker.probe.check()


UNAUTHENTICATED = {
    "silent": lambda wires: wires.plain(),
    "in the handshake": lambda wires: wires.plain(wires.hello),
    "in the headers": lambda wires: wires.tls(b"GET / HTTP/1.1\r\nA: " + b"a" * 60_000),
    "answered": lambda wires: wires.tls(HEALTH),
}


@pytest.mark.parametrize("kind", UNAUTHENTICATED)
def test_a_flood_of_unauthenticated_clients_displaces_only_its_own_oldest(broker, wires, kind):
    member = wires.tls(upload(broker.issue("truck", "acme", token=True), 2) + b"{}")
    assert member.recv(4096).startswith(b"HTTP/1.1 200")
    flood = [UNAUTHENTICATED[kind](wires) for _ in range(FLOOD)]
    broker.probe.check()
    wait_until(lambda: all(map(has_ended, flood[: FLOOD // 2])))
    assert not any(map(has_ended, [member, *flood[-100:]]))


def test_a_flood_of_stalled_uploads_sheds_the_oldest_and_stores_nothing(broker, wires):
    desk, token = broker.caller("truck", "stalled"), broker.issue("truck", "stalled", token=True)
    desk.subscribe()
    stream = desk.stream()
    flood = [wires.tls(upload(token, 100) + b"{}\n") for _ in range(FLOOD)]
    wait_until(lambda: all(map(has_ended, flood[:100])))
    assert not any(map(has_ended, flood[-100:]))
    assert stream.until(desk.publish({})["cursor"]) == []


def test_connections_that_are_reset_leave_no_memory_behind(tmp_path):
    cap = {"memory_mib": 192, "request_timeout_s": 3600}
    with capped_broker(tmp_path, **cap) as broker, Wires(broker) as wires:
        probe = Probe(broker)
        for _ in range(4 * cap["memory_mib"]):  # Each has a buffer of a quarter of a MiB.
            with wires.tls(HEALTH) as wire:
                assert wire.recv(4096).startswith(b"HTTP/1.1 200")
                wire.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        probe.check()


@pytest.mark.parametrize(
    "sent",
    [b"GET / HTTP/1.1\r\n" + b"ab:cd\r\n" * 9000, HEALTH * 10_000],
    ids=["tiny headers", "pipelined requests"],
)
def test_many_tiny_parts_end_a_connection(wires, sent):
    flood = [wires.tls(sent) for _ in range(100)]
    wait_until(lambda: all(map(has_ended, flood)))


def test_a_message_of_endless_empty_fragments_ends_its_stream(broker):
    stream = broker.caller("desk", "fragments").stream()
    first, more = b"\x01\x80" + bytes(4), b"\x00\x80" + bytes(4)
    stream.websocket.socket.sendall(first + more * 2000)
    assert stream.close_code() is None


def test_text_that_is_not_utf_8_is_a_bad_frame_and_no_fault_of_the_brokers(broker):
    stream = broker.caller("desk", "garbled").stream(consumer="work")
    stream.websocket.send(b"\xff", text=True)
    assert stream.close_code() == 4400
    assert "ERROR" not in broker.output


def test_one_orgs_slow_uploads_leave_room_for_the_others(broker, wires):
    token = broker.issue("truck", "slow", token=True)
    almost = upload(token, 4 * MIB) + b"{}".ljust(4 * MIB - 1)
    flood = [wires.tls(almost) for _ in range(70)]
    (refused, *_), _, _ = select.select(flood[::-1], [], [], WAIT_S)
    answer = refused.recv(4096)
    assert answer.startswith(b"HTTP/1.1 429")
    assert b"retry-after" in answer
    assert b"over_request_share" in answer
    broker.caller("truck", "other").ok("POST", "/v1/events", content="{}".ljust(4 * MIB))

    wires.close()
    slow = broker.caller_with(token)
    wait_until(lambda: slow.http.post("/v1/events", content="{}".ljust(4 * MIB)).is_success)


def test_streams_are_never_shed_and_one_too_many_is_told_so(tmp_path):
    with capped_broker(tmp_path, max_connections=8) as broker:
        desk = broker.caller("desk", "acme")
        desk.subscribe()
        streams = [desk.stream() for _ in range(4)]
        with pytest.raises(InvalidStatus) as refused:
            desk.stream()
        problem(refused.value.response, 503, "too_many_connections")
        assert broker.caller_with(None).ok("GET", "/healthz")
        streams.pop().close()
        wait_until(lambda: desk.http.post("/v1/events", json={"n": 1}).is_success)
        assert [stream.data(1) for stream in streams] == [[{"n": 1}]] * 3


@pytest.fixture(scope="module")
def short_timeout(tmp_path_factory):
    with capped_broker(tmp_path_factory.mktemp("short_timeout"), request_timeout_s=2) as running:
        yield running


def test_a_stop_is_clean_while_a_client_has_not_finished_its_goodbye(tmp_path):
    with Broker(tmp_path) as broker, Wires(broker) as wires:
        head = [
            "GET /v1/stream HTTP/1.1",
            f"Authorization: Bearer {broker.issue('desk', 'acme', token=True)}",
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13",
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n",
        ]
        wire = wires.tls("\r\n".join(head).encode())
        assert wire.recv(4096).startswith(b"HTTP/1.1 101")
        wire.sendall(b"\x88\x80" + bytes(4))  # A close frame, with none for TLS after it.
        while wire.recv(4096):
            pass
        broker.stop()
    assert "ERROR" not in broker.output


def test_whatever_never_finishes_is_cut_off(short_timeout):
    with Wires(short_timeout) as wires:
        probe, token = Probe(short_timeout), short_timeout.issue("desk", "probe", token=True)
        stalled = [start(wires) for start in UNAUTHENTICATED.values()]
        trickling = wires.tls(upload(token, MIB) + b"{}")

        def trickle():
            with suppress(OSError):
                trickling.send(b" ")
            return has_ended(trickling)

        wait_until(trickle)
        wait_until(lambda: all(map(has_ended, stalled)))
        probe.check()


def test_a_standby_replaces_a_consumer_that_vanishes_but_not_one_that_stops_reading(short_timeout):
    def desk():  # A connection that has been idle may be closed just as it is used again.
        return short_timeout.caller("desk", "acme")

    desk().subscribe()
    stopped = desk().stream(consumer="stopped")
    desk().publish([{"bulk": "x" * 100_000}] * 40)
    vanishing = desk().stream(consumer="vanishing", after="now")
    standby = desk().stream(consumer="vanishing", after="now", standby=True)
    vanish(vanishing.websocket.socket)
    desk().publish({"n": 1})
    assert standby.when_ready().data(1) == [{"n": 1}]
    assert stopped.data(41)[-1] == {"n": 1}


STALLING = """
import asyncio, os, runpy, sys
from pubsub_proxy.service.broker import Broker

async def stalled(broker, credential, query, read=Broker.read):
    while credential.identity.org != "other" and os.path.exists(os.environ["STALL"]):
        await asyncio.sleep(0.05)
    return await read(broker, credential, query)

Broker.read = stalled
del sys.argv[1:4]
runpy.run_module("pubsub_cli", run_name="__main__")
"""


def test_stalled_requests_of_one_org_and_of_unauthenticated_clients_leave_threads_for_the_rest(
    tmp_path,
):
    stall = tmp_path / "stall"
    planted = {"under": [sys.executable, "-c", STALLING], "env": {"STALL": str(stall)}}
    with Broker(tmp_path, **planted) as broker, Wires(broker) as wires:
        token, other = broker.issue("desk", "noisy", token=True), broker.caller("desk", "other")
        listing = f"GET /v1/subscriptions HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n"
        stall.touch()
        try:
            requests = [listing.encode(), b"GET /readyz HTTP/1.1\r\n\r\n"] * 40
            stalled = list(map(wires.tls, requests))
            other.grant("p", group="ops")
            other.ok("DELETE", "/v1/policies/p")
            other.ok("GET", "/healthz")
            assert select.select(stalled, [], [], 0)[0] == []
        finally:
            stall.unlink()
        assert {wire.recv(4096).split()[1] for wire in stalled} == {b"200"}
