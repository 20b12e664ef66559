"""Runs a server for the length of a benchmark."""

from __future__ import annotations

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pubsub_loadgen.broker.errors import RunFailed
from pubsub_proxy.keys.folder import Folder

_START_S = 60
_STOP_S = 10
_POLL_S = 0.02


class Server(NamedTuple):
    pid: int
    port: int
    output: str  # What it printed while starting.


@contextmanager
def temporary_folder() -> Iterator[Folder]:
    """A folder with keys. Its disk, which TMPDIR chooses, decides what a sync costs."""
    with tempfile.TemporaryDirectory(prefix="pubsub-sgx-bench-") as path:
        folder = Folder(Path(path))
        folder.fill()
        yield folder


@contextmanager
def running(command: Sequence[str | Path], ready: str, folder: Folder) -> Iterator[Server]:
    """`ready` is a pattern for what the server prints once it listens, with its port as a group."""
    log = folder.path / "output.txt"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        deadline_s = time.monotonic() + _START_S
        while not (found := re.search(ready, log.read_text(errors="replace"))):
            if process.poll() is not None or time.monotonic() > deadline_s:
                said = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise RunFailed(f"the server did not start ({said})", "mend that and run again")
            time.sleep(_POLL_S)
        yield Server(process.pid, int(found[1]), found.string)
    finally:
        process.terminate()
        try:
            process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
