"""A proxy and matchers inside `gramine-direct`, which runs Gramine's library OS with no SGX.

They are built by the project's own Makefile. Only what needs hardware is then changed: the vault's
key is put in the manifest instead of being provisioned, and no enclave is required.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import tomli_w
import tomllib

from pubsub_proxy.folder import Folder
from support.broker import Broker, first_line
from support.cases import ROOT
from support.tools import tool


def make(place: Path, *targets):
    variables = f"PYTHON={sys.executable}", f"PYPY={tool('pypy3')}", "DIR=broker"
    command = ["make", "-f", ROOT / "gramine/Makefile", *variables, "LISTEN=127.0.0.1:0", *targets]
    done = subprocess.run(command, cwd=place, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(place: Path):
    if shutil.which("gramine-direct") is None:
        pytest.skip("gramine-direct is not on PATH; see docs/enclaves.md")
    folder = Folder(place / "broker")
    folder.fill()
    shutil.copy(folder.ca, place / "key-server-ca.pem")
    make(place, "proxy.manifest", "matcher.manifest", "vaults")
    for role in ("proxy", "matcher"):
        manifest = tomllib.loads((place / f"{role}.manifest").read_text())
        loader = manifest["loader"]
        del loader["env"]["LD_PRELOAD"]
        loader["argv"] = [each for each in loader["argv"] if each != "--require-enclave"]
        manifest["fs"]["insecure__keys"] = {"vault": (place / f"{role}.key").read_bytes().hex()}
        (place / f"direct-{role}.manifest").write_text(tomli_w.dumps(manifest))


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


class DirectProxy(Broker):
    """`dir` is the owner's folder, which the proxy never sees."""

    def __init__(self, place: Path, *matchers, **variables):
        variables["PUBSUB_SGX_MATCHER_ADDRESSES"] = ",".join(matchers)
        # Gramine takes no arguments, so the port that `Broker` gives goes into a variable.
        script = 'cd "$0" && PUBSUB_SGX_PORT=$8 exec gramine-direct direct-proxy'
        under = ["sh", "-c", script, os.fspath(place)]
        super().__init__(place, command="proxy", env=variables, under=under)
