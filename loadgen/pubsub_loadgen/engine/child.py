"""A child process that reads requests on its standard input and replies with lines of JSON."""

from __future__ import annotations

import json
import select
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any, cast

from pubsub_loadgen.engine.errors import BenchError

_STDERR_TAIL_BYTES = 2000
_REPLY_TIMEOUT_S = 600
_EXIT_TIMEOUT_S = 5


class Child:
    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self._name = name
        self._stderr = TemporaryFile()  # noqa: SIM115 (`close` closes it.)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._stderr, env=environment
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def send(self, request: bytes) -> None:
        """Sends a request that has no reply."""
        try:
            self._requests.write(request)
            self._requests.flush()
        except BrokenPipeError:
            raise self._exit_error() from None

    def call(self, request: bytes) -> Any:
        """Sends a request, and returns its decoded reply."""
        self.send(request)
        if not select.select([self._replies], [], [], _REPLY_TIMEOUT_S)[0]:
            raise BenchError(f"{self._name} gave no answer in {_REPLY_TIMEOUT_S} s")
        line = self._replies.readline()
        if not line.endswith(b"\n"):
            raise self._exit_error()
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._replies.close()
        self._stderr.close()

    def _exit_error(self) -> BenchError:
        """The error for a child that has exited, with the end of its standard error."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        self._stderr.seek(max(0, self._stderr.seek(0, 2) - _STDERR_TAIL_BYTES))
        tail = self._stderr.read().decode(errors="replace").strip()
        return BenchError(f"{self._name} stopped with status {self._process.returncode}: {tail}")
