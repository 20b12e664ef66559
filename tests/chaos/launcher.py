"""Runs `pubsub-sgx` with a wall clock that the run can step, and a planted bug if one is named.

python -m chaos.launcher CLOCK_FILE BUG ARGUMENT...
"""

from __future__ import annotations

import mmap
import socket
import struct
import sys
import time
from pathlib import Path

from chaos.relay import BUFFER_BYTES

OFFSET_NS = struct.Struct("q")  # The clock file's content.
NO_BUG = "none"


def _offset_the_clock(path):
    with path.open("rb") as file:
        shared = mmap.mmap(file.fileno(), OFFSET_NS.size, access=mmap.ACCESS_READ)
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + OFFSET_NS.unpack_from(shared)[0]
    time.time = lambda: time.time_ns() / 1e9


def _keep_send_buffers_small():
    """As `net.ipv4.tcp_wmem` would, so that the checker knows what a socket can hold."""
    create_server = socket.create_server

    def create_small_server(*arguments, **options):
        listener = create_server(*arguments, **options)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        return listener

    socket.create_server = create_small_server


def main():
    clock_file, bug = sys.argv.pop(1), sys.argv.pop(1)
    _offset_the_clock(Path(clock_file))
    _keep_send_buffers_small()
    # Only now, so that whatever takes a clock as it is imported takes this one.
    from pubsub_cli.main import main as run_command

    if bug != NO_BUG:
        from chaos.bugs import BUGS

        BUGS[bug]()
    run_command()


if __name__ == "__main__":
    main()
