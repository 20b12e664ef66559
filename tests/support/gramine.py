"""A proxy and matchers inside `gramine-direct`, which runs Gramine's library OS with no SGX.

They are built by the project's own Makefile. Only what needs hardware is then changed: the vault's
key is put in the manifest instead of being provisioned, and no enclave is required.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from pubsub_proxy.keys.folder import Folder
from support.broker import Broker, first_line
from support.cases import ROOT
from support.tools import tool


def make(place: Path, *targets):
    variables = "PYTHON=venv/bin/python", f"PYPY={tool('pypy3')}", "DIR=broker"
    command = ["make", "-f", ROOT / "gramine/Makefile", *variables, "LISTEN=127.0.0.1:0", *targets]
    done = subprocess.run(command, cwd=place, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(place: Path):
    if shutil.which("gramine-direct") is None:
        pytest.skip("gramine-direct is not on PATH; see docs/how-to/enclaves.md")
    # A minimal environment, as the docs advise, since every file in it is measured.
    sync = [
        tool("uv"),
        "sync",
        "--quiet",
        "--frozen",
        "--no-dev",
        "--no-editable",
        "--compile-bytecode",
    ]
    fresh = "--extra=pipelines", "--reinstall-package=pubsub-sgx", f"--python={sys.executable}"
    variables = {**os.environ, "UV_PROJECT_ENVIRONMENT": os.fspath(place / "venv")}
    subprocess.run([*sync, *fresh], cwd=ROOT, env=variables, check=True)
    folder = Folder(place / "broker")
    folder.fill()
    shutil.copy(folder.ca, place / "key-server-ca.pem")
    build_role(place, "proxy")
    build_role(place, "matcher")


def build_role(place: Path, role):
    make(place, f"{role}.manifest", f"{role}-vault")
    text = re.sub(
        r'LD_PRELOAD = .*|"--require-enclave",', "", (place / f"{role}.manifest").read_text()
    )
    key = (place / f"{role}.key").read_bytes().hex()
    (place / f"direct-{role}.manifest").write_text(
        f'{text}\n[fs.insecure__keys]\nvault = "{key}"\n'
    )


@contextmanager
def direct_matcher(place: Path):
    """Its process and its address."""
    with (
        (place / "matcher.stderr").open("a") as stderr,
        subprocess.Popen(
            ["gramine-direct", "direct-matcher"],
            cwd=place,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        ) as process,
    ):
        try:
            found = re.search(r"on (\S+) \(PyPy", first_line(process))
            assert found, (place / "matcher.stderr").read_text()
            yield process, found[1]
        finally:
            process.kill()


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def host_view(folder: Path):
    """The encrypted files of one folder as the host sees them, by name."""
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


class DirectProxy(Broker):
    """`dir` is the owner's folder, which the proxy never sees.

    `launcher` is a shell command that ends by running its arguments.
    """

    def __init__(self, place: Path, *matchers, launcher="", **variables):
        variables["PUBSUB_SGX_MATCHER_ADDRESSES"] = ",".join(matchers)
        # Gramine takes no arguments, so the port that `Broker` gives goes into a variable.
        # It also sends the log to standard output, where `Broker` wants only the ready line.
        split = ">(tee -a broker.stderr | grep --line-buffered ^Ready)"
        start = f"{launcher} gramine-direct direct-proxy"
        script = f'cd "$0" && PUBSUB_SGX_PORT=$8 exec {start} > {split}'
        under = ["bash", "-c", script, os.fspath(place)]
        super().__init__(place, command="proxy", env=variables, under=under)
