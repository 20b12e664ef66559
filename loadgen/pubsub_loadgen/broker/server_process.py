"""Starts a server as a child process, and stops it when the benchmark ends."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pubsub_loadgen.broker.connection import HOST
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_proxy.keys.folder import Folder

_START_TIMEOUT_S = 60
_STOP_TIMEOUT_S = 10
_POLL_S = 0.02
_CHOSEN_PORTS = range(10_000, 30_000)
_TOOLS = Path(__file__).resolve().parents[3] / ".tools/bin"


class Server(NamedTuple):
    pid: int
    port: int
    output: str  # What it printed while starting.


def find_tool(name: str) -> str | None:
    """The program that scripts/install_tool.py has installed, or else the one on PATH."""
    return shutil.which(name, path=_TOOLS) or shutil.which(name)


def free_ports(count: int) -> list[int]:
    """Loopback ports for servers that must be told theirs, or that come back on the same one.

    They lie below the range from which the kernel hands out ports. So no other socket is given one
    of them before its server has started.
    """
    ports: set[int] = set()
    while len(ports) < count:
        port = secrets.choice(_CHOSEN_PORTS)
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port))
            ports.add(port)
    return list(ports)


@contextmanager
def temporary_folder() -> Iterator[Folder]:
    """A temporary broker folder with new keys. TMPDIR picks the disk, and so the cost of a sync."""
    with tempfile.TemporaryDirectory(prefix="pubsub-sgx-bench-") as path:
        folder = Folder(Path(path))
        folder.fill()
        yield folder


@contextmanager
def running(command: Sequence[str | Path], ready: str, folder: Folder) -> Iterator[Server]:
    """Runs `command`, and yields once its output matches the regular expression `ready`.

    The first group of `ready` must capture the port on which the server listens.
    """
    descriptor, name = tempfile.mkstemp(prefix="output-", suffix=".txt", dir=folder.path)
    log = Path(name)
    with os.fdopen(descriptor, "wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not (found := re.search(ready, log.read_text(errors="replace"))):
            if process.poll() is not None or time.monotonic() > deadline_s:
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise RunFailed(
                    f"the server did not start ({last_line})", "mend that and run again"
                )
            time.sleep(_POLL_S)
        yield Server(process.pid, int(found[1]), found.string)
    finally:
        process.terminate()
        try:
            process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
