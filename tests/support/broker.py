"""A real broker in its own process, and plain HTTP and websocket callers of it."""

from __future__ import annotations

import json
import os
import re
import select
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from pubsub_loadgen.broker.server_process import free_ports
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity

COMMAND = [sys.executable, "-m", "pubsub_cli"]
WAIT_S = 30  # Only a failing test waits this long.


def wait_until(condition):
    deadline = time.monotonic() + WAIT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def cap_buffer(connection):
    """Linux may grow a receive buffer to 32 MiB, so a reader that pauses would not fall behind."""
    with suppress(OSError):  # The broker may have closed it already.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 200_000)


def first_line(process):
    assert select.select([process.stdout], [], [], WAIT_S)[0], "the process printed nothing"
    return process.stdout.readline()


def run_command(*arguments, **variables):
    """Runs `pubsub-sgx` to its end."""
    options = {"env": {**os.environ, **variables}, "timeout": WAIT_S, "capture_output": True}
    return subprocess.run([*COMMAND, *map(str, arguments)], text=True, **options)


@contextmanager
def lone_matcher(folder: Path, port=0, stderr: Path | None = None, host="127.0.0.1"):
    """`pubsub-sgx matcher`, as its process and its address."""
    if not folder.exists():
        Folder(folder).fill()
    address = f"{host}:{port or free_ports(1)[0]}"
    command = [*COMMAND, "matcher", "--dir", folder, "--matcher-listen", address]
    with ExitStack() as stack:
        log = stderr and stack.enter_context(stderr.open("a"))
        options = {"stdout": subprocess.PIPE, "stderr": log, "text": True}
        process = stack.enter_context(subprocess.Popen(command, **options))
        try:
            yield process, re.search(r"on (\S+) \(", first_line(process))[1]
        finally:
            process.kill()


class Broker:
    """`pubsub-sgx serve`. A restart keeps the port."""

    def __init__(self, folder: Path, *flags: str, command="serve", env=None, under=()):
        self.dir = folder / "broker"
        self.ca = self.dir / "ca.pem"
        self.flags = list(flags)
        [self.port] = free_ports(1)
        self.process = None
        self._stderr = folder / "broker.stderr"
        self._command = command
        self._env = env or {}
        self._under = under  # A command that ends by running its arguments.
        self._callers = []

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        for caller in self._callers:
            caller.close()
        if self.process is not None:
            self.stop()
        assert "Traceback" not in self.output
        assert not re.search("(?<!verify )failed:", self.output), self.output

    @property
    def url(self):
        return f"https://localhost:{self.port}"

    @property
    def output(self):
        """All that it has logged."""
        return self._stderr.read_text()

    def start(self):
        command = [*COMMAND, self._command, "--dir", self.dir, "--port", str(self.port)]
        with self._stderr.open("a") as stderr:
            self.process = subprocess.Popen(
                [*self._under, *command, *self.flags],
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                env={**os.environ, **self._env},
            )
        self.ready_line = first_line(self.process)
        if not self.ready_line:
            self._end(signal.SIGKILL)
            raise AssertionError(f"the broker did not start:\n{self.output}")
        self.port = int(re.search(r"https://\S+:(\d+)", self.ready_line)[1])
        return self

    def stop(self):
        assert self._end(signal.SIGTERM) == 0, self.output

    def kill(self):
        self._end(signal.SIGKILL)

    def matcher_pids(self):
        """The latest process of each matcher, by name."""
        started = re.findall(r"(matcher-\d+) started as process (\d+)", self.output)
        return {name: int(pid) for name, pid in started}

    def issue(
        self, name, org, groups=(), roles=("publish", "subscribe"), *, token=False, valid_for_s=3600
    ):
        """The path of a certificate, or a token."""
        identity = Identity(org, name, frozenset(groups), frozenset(roles))
        folder = Folder(self.dir)
        return (folder.issue_token if token else folder.issue_certificate)(identity, valid_for_s)

    def caller(
        self, name, org, groups=(), roles=("publish", "subscribe", "grant", "admin"), **more
    ):
        return self.caller_with(self.issue(name, org, groups, roles, **more))

    def caller_with(self, credential=None):
        self._callers.append(Caller(self, credential))
        return self._callers[-1]

    def _end(self, how):
        process, self.process = self.process, None
        process.send_signal(how)
        try:
            return process.wait(WAIT_S)
        finally:
            process.kill()
            process.stdout.close()


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Caller:
    """Speaks the API without the project's client, so that the two cannot share a mistake."""

    def __init__(self, broker, credential):
        self.broker = broker
        self.tls = ssl.create_default_context(cafile=broker.ca)
        self.headers = {}
        if isinstance(credential, Path):
            self.tls.load_cert_chain(credential)
        elif credential is not None:
            self.headers["Authorization"] = f"Bearer {credential}"
        self.http = httpx.Client(
            base_url=broker.url,
            verify=self.tls,
            headers=self.headers,
            timeout=WAIT_S,
            trust_env=False,
        )
        self._sockets = []

    def close(self):
        for stream in self._sockets:
            stream.close()
        self.http.close()

    def ok(self, method, path, body=None, **options):
        answer = self.http.request(method, path, json=body, **options)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def publish(self, events, **options):
        return self.ok("POST", "/v1/events", events, **options)

    def subscribe(self, constraints=(), subscription_id=None, **more):
        body = {"filter": list(constraints), **more}
        if subscription_id is None:
            return self.ok("POST", "/v1/subscriptions", body)["id"]
        return self.ok("PUT", f"/v1/subscriptions/{subscription_id}", body)["id"]

    def grant(self, policy_id, **policy):
        return self.ok("PUT", f"/v1/policies/{policy_id}", policy)

    def stream(self, headers=None, *, standby=False, **query):
        url = httpx.URL(self.broker.url, scheme="wss", path="/v1/stream", params=query)
        websocket = connect(
            str(url),
            ssl=self.tls,
            additional_headers={**self.headers, **(headers or {})},
            proxy=None,
            max_size=None,
            max_queue=1,
            ping_interval=None,
            close_timeout=0.2,
        )
        self._sockets.append(stream := Socket(websocket.__enter__()))
        cap_buffer(stream.websocket.socket)
        return stream if standby else stream.when_ready()


class Socket:
    def __init__(self, websocket):
        self.websocket = websocket
        self._events = []

    def when_ready(self):
        deadline = time.monotonic() + WAIT_S
        while (frame := self.frame())["type"] == "standby":
            assert time.monotonic() < deadline, "the stream never took over"
        assert frame["type"] == "ready"
        self.ready = frame
        return self

    def ack(self, cursor):
        self.websocket.send(json.dumps({"type": "ack", "cursor": cursor}))

    def gap(self):
        """Reads to the next gap. Events on the way stay for `take`."""
        deadline = time.monotonic() + WAIT_S
        while (frame := self.frame())["type"] != "gap":
            assert time.monotonic() < deadline, "no gap came"
            self._events += frame.get("events", [])
        return frame

    def close(self):
        self.websocket.close()

    def frame(self):
        return json.loads(self.websocket.recv(WAIT_S))

    def take(self, count):
        deadline = time.monotonic() + WAIT_S
        while len(self._events) < count:
            assert time.monotonic() < deadline, f"only {len(self._events)} of {count} events came"
            frame = self.frame()
            assert frame["type"] != "gap", "events are missing"
            self._events += frame.get("events", [])
        taken, self._events = self._events[:count], self._events[count:]
        return taken

    def data(self, count):
        return [event["data"] for event in self.take(count)]

    def until(self, cursor):
        """Every event before the one with that cursor, which the stream must get.

        Streams keep log order, so this shows what did not come without waiting for it.
        """
        events = []
        while (event := self.take(1)[0])["cursor"] != cursor:
            events.append(event)
        return events

    def close_code(self):
        """Reads to the end. Events on the way stay for `take`."""
        deadline = time.monotonic() + WAIT_S
        try:
            while time.monotonic() < deadline:
                self._events += self.frame().get("events", [])
        except ConnectionClosed as closed:
            return closed.rcvd.code if closed.rcvd else None
        raise AssertionError("the stream stayed open")

    @property
    def unread(self):
        return list(self._events)


def problem(answer, status, code=None):
    """Checks an HTTP answer, or a websocket's refusal, and gives its document."""
    document = json.loads(answer.content if hasattr(answer, "content") else answer.body)
    assert (answer.status_code, document["status"]) == (status, status), document
    assert answer.headers["Content-Type"] == "application/problem+json"
    assert document["code"] == (code or document["code"])
    assert "; " in document["detail"], "a detail gives the problem, then the fix"
    return document


def refused_stream(caller, status, code=None, **query):
    try:
        caller.stream(**query)
    except InvalidStatus as refusal:
        return problem(refusal.response, status, code)
    raise AssertionError("the stream opened")
