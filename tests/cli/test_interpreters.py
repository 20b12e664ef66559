"""Which PyPy runs the matchers, on a machine such as Ubuntu 22.04, whose own is for Python 3.8."""

import subprocess
import sys

import pytest

from pubsub_cli import interpreters
from support.cases import ROOT
from support.tools import tool

pytestmark = pytest.mark.processes


def fake_pypy(path, version):
    """It runs the code after -c, as a Python that claims that version."""
    code = f"import sys; sys.version_info = {version}; exec(sys.argv[-1])"
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{code}" "$@"\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def old_pypy(tmp_path):
    return fake_pypy(tmp_path / "pypy3", (3, 8))


@pytest.fixture
def nothing_else_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(interpreters, "_CHECKOUT", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("old_pypy", "nothing_else_installed")
def test_an_old_one_is_passed_over_for_the_one_that_is_advised(tmp_path, caplog):
    assert interpreters.find_interpreter(None) == sys.executable
    assert "uv python install pypy@3.11" in caplog.text
    installed = fake_pypy(tmp_path / "pypy3.11", (3, 11))
    assert interpreters.find_interpreter(None) == installed


def test_no_enclave_is_built_around_an_old_one(tmp_path, old_pypy):
    variables = f"PYTHON={sys.executable}", f"PYPY={old_pypy}"
    command = [tool("make"), "-f", ROOT / "gramine/Makefile", *variables, "matcher.manifest"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert "PYPY must be for Python 3.9 or later" in done.stderr
