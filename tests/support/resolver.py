"""A DNS server on loopback, which the system's own resolver asks in one process of a test."""

import random
import shutil
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import contextmanager

import pytest

_HEADER = struct.Struct("!6H")
_ANSWER_FLAGS = 0x8580  # An authoritative answer, from a server that offers recursion.
_SERVER_FAILURE, _NO_SUCH_NAME = 2, 3
_TYPE_A = 1
# The name in the question, type A, class IN, a TTL of 0, and the length of an address.
_RECORD = struct.pack("!3HIH", 0xC00C, _TYPE_A, 1, 0, 4)


class Resolver(socketserver.UDPServer):
    """Gives every name the IPv4 `addresses`. With none the name is unknown; with None it fails."""

    addresses = ()
    questions = 0
    under = ()  # A command that runs its arguments with this server as their only one.

    def finish_request(self, request, client):
        query, addresses = request[0], self.addresses
        question = query[_HEADER.size : query.index(0, _HEADER.size) + 5]
        code = _SERVER_FAILURE if addresses is None else 0 if addresses else _NO_SUCH_NAME
        is_for_ipv4 = int.from_bytes(question[-4:-2], "big") == _TYPE_A
        records = [_RECORD + socket.inet_aton(each) for each in addresses or () if is_for_ipv4]
        header = _HEADER.pack(
            _HEADER.unpack_from(query)[0], _ANSWER_FLAGS | code, 1, len(records), 0, 0
        )
        self.questions += 1
        self.socket.sendto(b"".join([header, question, *records]), client)


@contextmanager
def resolver(folder):
    """resolv.conf cannot name a port, so the server has port 53 of an address of its own."""
    host = f"127.53.{random.SystemRandom().randrange(256)}.53"
    config = folder / "resolv.conf"
    config.write_text(f"nameserver {host}\n")
    script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    under = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, config]
    try:
        server = Resolver((host, 53), None)
    except OSError as error:
        pytest.skip(f"a resolver of its own needs port 53 ({error.strerror})")
    with server:
        server.under = under
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            if shutil.which("unshare"):
                subprocess.run([*under, "getent", "hosts", "probe.test"])
            if not server.questions:
                pytest.skip("a resolver of its own needs mount namespaces, and use of resolv.conf")
            yield server
        finally:
            server.shutdown()
