"""Builds and caches the peers and their harnesses. Maven and Go download the peers' sources."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from pubsub_loadgen.peers.rules import Unavailable

CENTRIFUGO_VERSION = "v6.9.1"

_CENTRIFUGO = f"github.com/centrifugal/centrifugo/v6@{CENTRIFUGO_VERSION}"
_SOURCES = Path(__file__).resolve().parent
_CHECKOUT = _SOURCES.parents[2]
_BUILD_TIMEOUT_S = 900
_OUTPUT_CHARS_MAX = 300


def event_ruler() -> list[str]:
    """Builds the event-ruler harness if need be, and returns the command that starts it."""
    java = _tool("java")

    def build(folder: Path) -> None:
        fetch = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"]
        _run(folder, "mvn", "--quiet", "--batch-mode", *fetch)
        _run(folder, "javac", "-cp", "lib/*", "Harness.java")

    folder = _built("event_ruler", build)
    classes = os.pathsep.join([str(folder), str(folder / "lib/*")])
    # The parallel collector gives the most throughput. The default trades some for shorter pauses.
    return [java, "-XX:+UseParallelGC", "-cp", classes, "Harness"]


def quamina() -> list[str]:
    """Builds the Quamina harness if need be, and returns the command that starts it."""

    def build(folder: Path) -> None:
        _run(folder, "go", "build", "-buildvcs=false", "-o", "harness")

    return [str(_built("quamina", build) / "harness")]


def centrifugo() -> str:
    """Builds Centrifugo if need be, which takes a few minutes, and returns its executable."""

    def build(folder: Path) -> None:
        _run(folder, "go", "install", _CENTRIFUGO, GOBIN=str(folder))

    return str(_cached(f"centrifugo-{CENTRIFUGO_VERSION}", build) / "centrifugo")


def _built(name: str, build: Callable[[Path], None]) -> Path:
    """Returns the cached build of a harness, building it first if its sources have changed."""
    sources = sorted((_SOURCES / name).iterdir())
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()

    def copy_and_build(folder: Path) -> None:
        shutil.copytree(_SOURCES / name, folder, dirs_exist_ok=True)
        build(folder)

    return _cached(f"{name}-{digest[:12]}", copy_and_build)


def _cached(name: str, build: Callable[[Path], None]) -> Path:
    """The cache's folder of this name. It is renamed into place, so it is never half built."""
    folder = cache_folder() / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:
            staging = Path(scratch) / name
            staging.mkdir()
            build(staging)
            if not folder.exists():  # A concurrent run may have finished first.
                staging.rename(folder)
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


def _run(folder: Path, tool: str, *arguments: str, **variables: str) -> None:
    command, env = [_tool(tool), *arguments], {**os.environ, **variables}
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, capture_output=True, timeout=_BUILD_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"`{tool}` took over {_BUILD_TIMEOUT_S} s") from None
    if done.returncode:
        output = " ".join((done.stdout + done.stderr).decode(errors="replace").split())
        raise Unavailable(f"`{tool}` failed: {output[:_OUTPUT_CHARS_MAX]}")
