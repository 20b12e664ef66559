"""Runs the manual's bash blocks, in which a comment in braces is what a command prints."""

import os
import re
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.cases import ROOT

PAGES = sorted(ROOT.glob("docs/*/*.md"))
_DONE = b"end of the script\n"
_SILENCE_S = 120  # Only a failing test waits this long.


def manual(name):
    """The text of one page, whichever part of docs/ has it."""
    [page] = [page for page in PAGES if page.stem == name]
    return page.read_text(encoding="utf-8")


def script_of(text):
    return "".join(re.findall(r"```bash\n(.*?)```", text, re.DOTALL))


def promises_of(script):
    """A pattern for each line that it says it prints. An ellipsis cuts a pseudonym short."""
    lines = re.findall(r"^# (\{.*\})$", script, re.MULTILINE)
    return [re.sub("[0-9a-f]+…", "[0-9a-f]{32}", re.escape(line)) for line in lines]


class Shell:
    """One bash, which stops at the first failure. A broker that it starts listens on `port`."""

    def __init__(self, folder, port, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._process = subprocess.Popen(
            ["bash", "-e"],
            cwd=folder,
            env={**os.environ, "PATH": path, "PUBSUB_SGX_PORT": str(port), **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
        )
        self._process.stdin.write(b"trap 'kill $(jobs -p) || true; wait' EXIT\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self._process.communicate(timeout=30)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def run(self, script):
        """Checks that the script prints what it says, and returns all the lines that it prints."""
        self._process.stdin.write(f"{{\n{script}\n}} < /dev/null\necho ".encode() + _DONE)
        stdout, printed = self._process.stdout, b""
        while _DONE not in printed:
            assert select.select([stdout], [], [], _SILENCE_S)[0], f"it hangs after {printed}"
            more = stdout.read(65536)
            assert more, f"it failed after {printed}"
            printed += more
        lines = printed.replace(_DONE, b"").decode().splitlines()
        unread = iter(lines)
        for promise in promises_of(script):
            assert any(re.fullmatch(promise, line) for line in unread), (promise, lines)
        return lines
