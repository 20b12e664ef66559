"""Real witnesses, each in a process of its own."""

from __future__ import annotations

import itertools
import json
import logging
import os
import signal
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.server import serve

from pubsub_loadgen.broker.server_process import free_ports
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.witness.ledger import Ledger
from pubsub_proxy.witness.messages import EMPTY, Voucher, log_signer, new_epoch, public_key
from support.broker import COMMAND, WAIT_S, first_line, run_command


def log_key(broker_dir: Path):
    return public_key(log_signer(Folder(broker_dir).log_keys()))


class Witness:
    """`pubsub-sgx witness`. A restart keeps its port and its folder."""

    def __init__(self, folder: Path, port):
        self.dir = folder
        self.port = port
        self.url = f"ws://127.0.0.1:{port}"
        self.process = None
        self.paused = False
        self.flags = []
        self.under = ()  # A command that ends by running its arguments.
        self._stderr = folder.with_suffix(".stderr")

    @property
    def output(self):
        return self._stderr.read_text()

    @property
    def entry(self):
        with self.ledger() as ledger:
            return {"url": self.url, "key": ledger.key.hex()}

    def ledger(self):
        return closing(Ledger(self.dir))

    def holds(self, broker_dir):
        with self.ledger() as ledger:
            return ledger.logs()[log_key(broker_dir)]

    def launch(self):
        command = [*COMMAND, "witness", "--dir", self.dir, "--port", str(self.port), *self.flags]
        with self._stderr.open("a") as stderr:
            options = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
            self.process = subprocess.Popen([*self.under, *command], **options)

    def wait_until_ready(self):
        self.ready_line = first_line(self.process)
        assert self.ready_line, self.output

    def start(self):
        self.launch()
        self.wait_until_ready()

    def kill(self):
        process, self.process, self.paused = self.process, None, False
        if process is not None:
            process.kill()
            process.wait(WAIT_S)
            process.stdout.close()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        self.paused = True

    def resume(self):
        self.process.send_signal(signal.SIGCONT)
        self.paused = False


class Witnesses(list):
    def __init__(self, folder: Path, count=3):
        ports = free_ports(count)
        super().__init__(Witness(folder / f"witness-{i}", port) for i, port in enumerate(ports))

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self.revive()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for each in self:
            each.kill()

    def revive(self):
        """Starts or resumes those that are not running."""
        for each in self:
            if each.paused:
                each.resume()
        stopped = [each for each in self if each.process is None]
        for each in stopped:
            each.launch()
        for each in stopped:
            each.wait_until_ready()

    @property
    def flags(self):
        return flags_for([each.entry for each in self])

    def enrol(self, broker_dir: Path):
        Folder(broker_dir).fill()
        enrol(broker_dir, [each.dir for each in self])


def enrol(broker_dir: Path, witness_dirs):
    """Does what `witness enrol` and `witness accept` do for a new log. Returns their keys."""
    voucher, keys = Voucher.first_of(new_epoch(EMPTY)), []
    for each in witness_dirs:
        with closing(Ledger(each, may_create=True)) as ledger:
            ledger.accept(log_key(broker_dir), voucher, may_reset=False)
            keys.append(ledger.key.hex())
    return keys


def flags_for(entries):
    """With a timeout that only a failing test reaches."""
    return ["--witnesses", json.dumps(entries), "--witness-timeout-s", str(WAIT_S - 5)]


def passes(request, ask):
    return ask(request)


def drops_requests(request, ask):
    return None


def drops_answers(request, ask):
    ask(request)


class Middleman:
    """Stands before one witness, as a host can.

    `conduct` gets each request, and a function that asks the witness. It returns the answer, or
    None to cut the connection.
    """

    def __init__(self, witness):
        self.conduct = passes
        self.witness = witness
        self.traffic = []
        self._server = serve(self._carry, "127.0.0.1", 0, logger=logging.Logger("", logging.FATAL))
        self._thread = threading.Thread(target=self._server.serve_forever)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"
        self.entry = witness.entry | {"url": self.url}

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._thread.join()

    def _carry(self, connection):
        with suppress(OSError, WebSocketException):
            for request in connection:
                answer = self.conduct(request, self._ask)
                self.traffic.append((request, answer))
                if answer is None:
                    return
                connection.send(answer)

    def _ask(self, request):
        with connect(self.witness.url, proxy=None) as connection:
            connection.send(request)
            return connection.recv(WAIT_S)


on_sqlite = pytest.mark.parametrize("site", ["sqlite"], indirect=True)
on_nats = pytest.mark.parametrize("site", ["nats"], indirect=True)


def set_conduct(middlemen, *conducts):
    """One for each, or one for all."""
    for each, conduct in zip(middlemen, itertools.cycle(conducts)):
        each.conduct = conduct


def refusal(broker, *flags):
    """The last line of a broker that must not start."""
    result = run_command("serve", "--dir", broker.dir, "--port", 0, *broker.flags, *flags)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    return result.stderr.splitlines()[-1]


def last_words(broker):
    """The last line of a running broker that must stop by itself."""
    assert broker.process.wait(WAIT_S) == 1, broker.output
    broker.kill()
    return [line for line in broker.output.splitlines() if line.startswith("Error: ")][-1]
