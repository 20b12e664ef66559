"""`pubsub-sgx` in the test's own process, for where a new one would prove nothing more."""

import logging
import signal
import sys
from contextlib import ExitStack
from tempfile import TemporaryFile
from unittest.mock import patch

import pytest

from pubsub_cli.main import cli
from support.tenant import Result


def run(*arguments, stdin=b""):
    """On real files, since commands use their descriptors, which click's runner has not."""
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.enter_context(patch.object(logging.getLogger("pubsub_sgx"), "handlers", []))
        # `prepare_process` would change logging, garbage collection and rlimits for later tests.
        for role in ("serve", "matcher"):
            stack.enter_context(patch(f"pubsub_cli.{role}.prepare_process"))
        files = {
            name: stack.enter_context(TemporaryFile("w+", encoding="utf-8", newline=""))
            for name in ("stdin", "stdout", "stderr")
        }
        files["stdin"].buffer.write(stdin)
        files["stdin"].seek(0)
        with patch.multiple(sys, **files), pytest.raises(SystemExit) as end:
            cli([str(each) for each in arguments], prog_name="pubsub-sgx")
        return Result(end.value.code, _written(files["stdout"]), _written(files["stderr"]))


def summary(*arguments):
    """Runs a command that must succeed, and gives the rows under its first line."""
    result = run(*arguments)
    assert result.status == 0, result.stderr
    rows = (line.split(":", 1) for line in result.stdout.splitlines()[1:])
    return {name: value.strip() for name, value in rows}


def _written(file):
    file.seek(0)
    return file.read()
