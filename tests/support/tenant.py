"""An org of a test's own on a shared broker, reached through the client and the command line."""

from __future__ import annotations

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from pubsub_sgx import Client
from support.broker import COMMAND, WAIT_S

ROLES = ("publish", "subscribe", "grant", "admin")


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        """The NDJSON of a command that succeeded."""
        assert self.status == 0, self.stderr
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def error(self):
        """The one-line message of a command that failed."""
        assert (self.status, self.stdout) == (1, "")
        (line,) = self.stderr.splitlines()
        assert line.startswith("Error: ")
        return line[len("Error: ") :]


class Tenant(ExitStack):
    def __init__(self, broker):
        super().__init__()
        self.broker = broker
        self.org = f"org-{secrets.token_hex(4)}"

    def credential(self, name="ann", *, token=False):
        issued = self.broker.issue(name, self.org, roles=ROLES, token=token)
        return {"token" if token else "cert": issued}

    def client(self, name="ann", *, token=False, layer=Client, url=None, **options):
        options = {"ca": self.broker.ca, **self.credential(name, token=token), **options}
        return self.enter_context(layer(url or self.broker.url, **options))

    def visible(self, name="ann"):
        """All that the identity sees in the log, up to an event of its own that marks the end."""
        client, end = self.client(name), {"end": secrets.token_hex(4)}
        client.publish(end, to=f"user:{self.org}/{name}")
        client.put_subscription("visible", start="earliest")
        with client.stream("visible") as stream:
            return list(iter(lambda: next(stream).data, end))

    @contextmanager
    def start(self, *arguments, token=False):
        ((kind, credential),) = self.credential(token=token).items()
        command = [*COMMAND, *arguments, "--dir", self.broker.dir, f"--{kind}", credential]
        if "--url" not in arguments:
            command += ["--url", self.broker.url]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, stdin=b"", token=False):
        with self.start(*arguments, token=token) as process:
            stdout, stderr = process.communicate(stdin, WAIT_S)
            return Result(process.returncode, stdout.decode(), stderr.decode())
