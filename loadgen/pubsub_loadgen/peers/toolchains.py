"""Builds the harnesses. Maven and Go fetch the peers, from wherever they are set up to."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from pubsub_loadgen.peers.rules import Unavailable

_SOURCES = Path(__file__).resolve().parent
_CHECKOUT = _SOURCES.parents[2]
_BUILD_TIMEOUT_S = 300
_LAST_WORDS_CHARS = 300


def event_ruler() -> list[str]:
    """The command that starts its harness."""
    java = _tool("java")

    def build(folder: Path) -> None:
        fetch = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
        _run(folder, "mvn", "--quiet", "--batch-mode", *fetch)
        _run(folder, "javac", "-cp", "lib/*", "Harness.java")

    folder = _built("event_ruler", build)
    classes = os.pathsep.join([str(folder), str(folder / "lib/*")])
    # Java's collector for throughput. Its default gives up some of that for short pauses.
    return [java, "-XX:+UseParallelGC", "-cp", classes, "Harness"]


def quamina() -> list[str]:
    """The command that starts its harness."""

    def build(folder: Path) -> None:
        _run(folder, "go", "build", "-buildvcs=false", "-o", "harness")

    return [str(_built("quamina", build) / "harness")]


def _built(name: str, build: Callable[[Path], None]) -> Path:
    """A folder is named after its sources, and appears only once its build is whole."""
    sources = sorted((_SOURCES / name).iterdir())
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    folder = cache_folder() / f"{name}-{digest[:12]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            draft = shutil.copytree(_SOURCES / name, Path(scratch) / name)
            build(draft)
            if not folder.exists():  # Another run may have been faster.
                draft.rename(folder)
    return folder


def cache_folder() -> Path:
    if (_CHECKOUT / "loadgen/pubsub_loadgen").is_dir():
        return _CHECKOUT / ".tools/peers"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pubsub-sgx/peers"


def _tool(name: str) -> str:
    found = shutil.which(name)
    if found is None:
        raise Unavailable(f"`{name}` is not on PATH")
    return found


def _run(folder: Path, tool: str, *arguments: str) -> None:
    command = [_tool(tool), *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_BUILD_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"`{tool}` took over {_BUILD_TIMEOUT_S} s") from None
    if done.returncode:
        words = " ".join((done.stdout + done.stderr).decode(errors="replace").split())
        raise Unavailable(f"`{tool}` failed: {words[:_LAST_WORDS_CHARS]}")
