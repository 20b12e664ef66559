"""The broker's processes, each behind a relay and each with a log file of its own."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from chaos.launcher import NO_BUG, OFFSET_NS
from chaos.relay import Relay

_START_TIMEOUT_S = 90
_BUG_SIGNS = re.compile(r"Traceback|never retrieved|\w at \w+\.py:\d+")


class Crashed(Exception):
    """A process did not start, or ended without being told to."""


@contextmanager
def paused(pid):
    """Suspends the process. psutil makes sure that its id has not been reused meanwhile."""
    process = psutil.Process(pid)
    process.suspend()
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


class Role:
    """One `pubsub-sgx` command, which prints its port when it is ready."""

    def __init__(self, name, home, arguments, bug=NO_BUG):
        self.name = name
        self.relay = Relay()
        self.arguments = arguments
        self.log = home / f"{name}.log"
        self._clock = home / f"{name}.clock"
        self._clock.write_bytes(OFFSET_NS.pack(0))
        self._bug = bug
        self._process = None

    @property
    def address(self):
        return f"127.0.0.1:{self.relay.port}"

    @property
    def pid(self):
        """None while it is not running."""
        return self._process.pid if self._process and not self.has_died else None

    @property
    def has_died(self):
        """Whether the process has exited without being told to."""
        return self._process is not None and self._process.returncode is not None

    async def start(self):
        launcher = [sys.executable, "-m", "chaos.launcher", self._clock, self._bug]
        with self.log.open("a") as log:
            self._process = await asyncio.create_subprocess_exec(
                *map(str, launcher + self.arguments),
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
            )
        line = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_TIMEOUT_S):
                line = await self._process.stdout.readline()
        if not line:
            await self.end()
            raise Crashed(f"{self.name} did not start: {self.last_words()}")
        self.relay.target_port = int(re.search(rb"127\.0\.0\.1:(\d+)", line)[1])

    async def end(self, how=signal.SIGKILL):
        """Gives its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        try:
            with suppress(ProcessLookupError):
                process.send_signal(how)
            async with asyncio.timeout(_START_TIMEOUT_S):
                await process.wait()
        finally:
            self.relay.target_port = None  # Another program may take the freed port.
            with suppress(ProcessLookupError):
                process.kill()
        await process.communicate()
        return process.returncode

    async def aclose(self):
        await self.end()
        await self.relay.aclose()

    def set_clock(self, offset_s):
        with self._clock.open("r+b") as file:
            file.write(OFFSET_NS.pack(int(offset_s * 1e9)))

    def last_words(self):
        return self.log.read_text().rstrip().rpartition("\n")[2]

    def signs_of_bugs(self):
        return [line for line in self.log.read_text().splitlines() if _BUG_SIGNS.search(line)]
