"""Installs Bytewax into the peers' cache, apart from this project's environment."""

from __future__ import annotations

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from pubsub_loadgen.peers import toolchains
from pubsub_loadgen.peers.rules import Unavailable

BYTEWAX = "bytewax==0.21.1"

_TIMEOUT_S = 300


def bytewax() -> Path:
    """Installs Bytewax if need be, and returns the folder to put on PYTHONPATH.

    The folder is renamed into place, so it is never half installed.
    """
    cache = toolchains.cache_folder()
    folder = cache / f"{BYTEWAX.replace('==', '-')}-{sys.implementation.cache_tag}"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache) as scratch:
            staging = Path(scratch, "packages")
            command = [
                *_installer(cache),
                "--only-binary",
                ":all:",
                "--target",
                str(staging),
                BYTEWAX,
            ]
            try:
                subprocess.run(command, check=True, capture_output=True, timeout=_TIMEOUT_S)
            except subprocess.SubprocessError:
                raise Unavailable(f"{BYTEWAX} could not be installed for this Python") from None
            if not folder.exists():  # A concurrent run may have finished first.
                staging.rename(folder)
    return folder


def _installer(cache: Path) -> list[str]:
    if uv := shutil.which("uv", path=cache.parent / "bin") or shutil.which("uv"):
        return [uv, "pip", "install", "--python", sys.executable]
    if importlib.util.find_spec("pip") is None:
        raise Unavailable("neither uv nor pip is here")
    return [sys.executable, "-m", "pip", "install"]
