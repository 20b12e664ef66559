"""Tells a client whose machine has vanished from one that has only stopped reading.

A websocket's ping cannot, since a stopped program sends no pong. Nor can TCP_USER_TIMEOUT, which
also ends a connection whose window stays shut. But a machine that is there acknowledges data, and
probes of a shut window, whatever its programs do. Linux reports on both.
"""

from __future__ import annotations

import socket
import struct
import sys

# Of `struct tcp_info`: tcpi_retransmits, tcpi_probes and tcpi_last_ack_recv. The first two count
# the tries since the last that was answered.
_INFO = struct.Struct("=2xBB52xI")
# Probes of a shut window come up to two minutes apart, so the loss of one must not count.
_TRIES_MIN = 3


def unanswered_s(peer: socket.socket) -> float:
    """How long its machine has been silent. 0 if it owes no answer, or the kernel does not say."""
    if sys.platform != "linux":
        return 0
    try:
        info = peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _INFO.size)
        retransmits, probes, silent_ms = _INFO.unpack(info)
    except (OSError, struct.error):
        return 0
    return silent_ms / 1000 if max(retransmits, probes) >= _TRIES_MIN else 0
