"""A child process that answers requests on its standard input with lines of JSON."""

from __future__ import annotations

import json
import select
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any, cast

from pubsub_loadgen.engine.errors import BenchError

_LAST_WORDS_BYTES = 2000
_ANSWER_TIMEOUT_S = 600
_EXIT_TIMEOUT_S = 5


class Child:
    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self._name = name
        self._errors = TemporaryFile()  # noqa: SIM115 (`close` closes it.)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._errors, env=environment
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def tell(self, request: bytes) -> None:
        try:
            self._requests.write(request)
            self._requests.flush()
        except BrokenPipeError:
            raise self._death() from None

    def ask(self, request: bytes) -> Any:
        self.tell(request)
        if not select.select([self._answers], [], [], _ANSWER_TIMEOUT_S)[0]:
            raise BenchError(f"{self._name} gave no answer in {_ANSWER_TIMEOUT_S} s")
        line = self._answers.readline()
        if not line.endswith(b"\n"):
            raise self._death()
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(BrokenPipeError):
            self._requests.close()
        self._answers.close()
        self._errors.close()

    def _death(self) -> BenchError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_S)
        self._errors.seek(max(0, self._errors.seek(0, 2) - _LAST_WORDS_BYTES))
        words = self._errors.read().decode(errors="replace").strip()
        return BenchError(f"{self._name} stopped with status {self._process.returncode}: {words}")
