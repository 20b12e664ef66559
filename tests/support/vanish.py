"""Makes one end of a connection act as a machine that has lost its power."""

import ctypes
import socket
import struct
import sys

import pytest

_SO_ATTACH_FILTER = 26
_DROP = struct.pack("HBBI", 0x06, 0, 0, 0)  # A BPF program that drops every packet.


def vanish(own):
    """From now on the kernel drops what comes for this socket, and acknowledges nothing."""
    if sys.platform != "linux":
        pytest.skip("only Linux has socket filters, and says whether a peer answers")
    code = ctypes.create_string_buffer(_DROP)
    program = struct.pack("HP", 1, ctypes.addressof(code))
    try:
        own.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
    except PermissionError:
        pytest.skip("this kernel lets only a privileged user put a filter on a TCP socket")
