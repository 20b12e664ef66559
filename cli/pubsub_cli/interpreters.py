"""Finds the interpreter for matchers, and the command that starts one on it."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pubsub_matcher
import pubsub_policy
import pubsub_schemas
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.errors import InvalidSetting

PYPY_FIX = (
    "install PyPy for Python 3.9 or later (`uv python install pypy@3.11`, or `apt install pypy3` "
    "from Debian 12 and Ubuntu 24.04 on), or name one with --pypy"
)

# uv installs only the name with the version, and an older `pypy3` may be on PATH beside it.
_NAMES = "pypy3", "pypy3.11", "pypy"
_TOOL = Path(".tools/bin/pypy3")
_CHECKOUT = Path(__file__).resolve().parents[2]
_PROBE = "import ssl, sys; sys.exit(sys.version_info < (3, 9))"
_PROBE_TIMEOUT_S = 20
# Our packages go after the standard library, so nothing installed beside them can shadow it.
_START = "import sys; sys.path += {roots!r}; from pubsub_matcher.__main__ import main; main()"
PYPY_TUNING = {
    # PyPy sizes its nursery by the processor's largest cache, which on a server is shared and can
    # be hundreds of megabytes. Few events outlive a nursery of 8 MB, and it is quick to collect.
    "PYPY_GC_NURSERY": "8MB",
    # A major collection walks every subscription, a step after each minor one. A step of 4 MB
    # takes 5 to 10 ms. The last takes in all that was loaded since the first, so with far smaller
    # steps that one would pause for longer.
    "PYPY_GC_INCREMENT_STEP": "4MB",
    # Garbage may reach 40% of the live heap, not the default 82%.
    "PYPY_GC_MAJOR_COLLECT": "1.4",
}

logger = logging.getLogger(__name__)


def find_pypy(setting: str | None) -> str | None:
    """The interpreter that the setting `pypy` names, else a usable PyPy on PATH or in .tools/."""
    if setting is not None:
        found = shutil.which(setting)
        if found is None or not _runs_matchers(found):
            problem = "this is not a working Python 3.9 or later"
            raise InvalidSetting("pypy", problem, "give the path of pypy3, or leave it unset")
        return found
    for candidate in (*_NAMES, _CHECKOUT / _TOOL, Path.cwd() / _TOOL):
        found = shutil.which(candidate)
        if found is not None and _runs_matchers(found):
            return found
    return None


def find_interpreter(setting: str | None) -> str:
    if found := find_pypy(setting):
        return found
    logger.warning(
        "No usable PyPy was found, so matchers run on CPython, several times slower; %s.", PYPY_FIX
    )
    return sys.executable


def matcher_command(interpreter: str, folder: Folder, json_logs: bool = False) -> list[str]:
    packages = (pubsub_schemas, pubsub_policy, pubsub_matcher)
    roots = list(dict.fromkeys(str(Path(package.__path__[0]).parent) for package in packages))
    flags = ["--ca", str(folder.link_trust), "--cert", str(folder.link_matcher)]
    flags += ["--json-logs"] if json_logs else []
    return [interpreter, "-I", "-S", "-c", _START.format(roots=roots), *flags]


def matcher_environment() -> dict[str, str]:
    return {**PYPY_TUNING, **os.environ}


def _runs_matchers(interpreter: str) -> bool:
    command = [interpreter, "-I", "-S", "-c", _PROBE]
    try:
        subprocess.run(command, check=True, capture_output=True, timeout=_PROBE_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return False
    return True
