"""Ports for servers that are told theirs beforehand, or that come back on the same."""

import secrets
import socket


def free_ports(count):
    """From below the range that the kernel hands out, so that nothing takes one meanwhile."""
    ports = set()
    while len(ports) < count:
        port = 10_000 + secrets.randbelow(20_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.add(port)
    return list(ports)
