"""Make `.tools/bin/NAME` a working tool, from the first package source that has it.

    python3 scripts/install_tool.py uv|pypy3

This runs before anything is installed, so it uses only the standard library. It needs no root
and changes nothing outside `.tools/`.
"""

from __future__ import annotations

import io
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Callable
from pathlib import Path

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
TIMEOUT_S = 600
PYTHON_MIN = (3, 11)

# A source installs into the folder that it is given, and returns the executable.
Source = Callable[[Path], Path]


def run(*command: str | Path, cwd: Path | None = None) -> None:
    subprocess.run(command, cwd=cwd, check=True, capture_output=True, timeout=TIMEOUT_S)


def on_path(*names: str) -> Path:
    for name in names:
        if found := shutil.which(name):
            return Path(found)
    raise FileNotFoundError(f"no {' or '.join(names)} on PATH")


def first(folder: Path, pattern: str) -> Path:
    for found in sorted(folder.glob(pattern)):
        return found
    raise FileNotFoundError(f"the package holds no {pattern}")


def uv_from_pip(folder: Path) -> Path:
    run(sys.executable, "-m", "pip", "install", "--target", folder, "uv")
    return folder / "bin/uv"


def uv_from_wheel(folder: Path) -> Path:
    """For a Python without pip, as Debian and Ubuntu ship it."""
    release = "https://pypi.org/pypi/uv/json"
    system = "macosx" if sys.platform == "darwin" else "manylinux"
    with urllib.request.urlopen(release, timeout=60) as answer:
        wheels = json.load(answer)["urls"]
    for wheel in wheels:
        if system in wheel["filename"] and f"_{platform.machine()}." in wheel["filename"]:
            url = urllib.parse.urljoin(release, wheel["url"])
            with urllib.request.urlopen(url, timeout=60) as answer:
                zipfile.ZipFile(io.BytesIO(answer.read())).extractall(folder)
            found = first(folder, "*.data/scripts/uv")
            found.chmod(0o755)
            return found
    raise FileNotFoundError("no wheel fits this machine")


def pypy_from_conda_forge(folder: Path) -> Path:
    conda = on_path("micromamba", "mamba", "conda")
    folder.rmdir()
    run(conda, "create", "-y", "-p", folder, "--override-channels", "-c", "conda-forge", "pypy3.9")
    return folder / "bin/pypy3"


def pypy_from_uv(folder: Path) -> Path:
    run(TOOLS / "bin/uv", "python", "install", "--no-bin", "--install-dir", folder, "pypy")
    return first(folder, "pypy*/bin/pypy3")


def pypy_from_debian(folder: Path) -> Path:
    # Package lists of our own: the system's may be stale or empty, and need root to refresh.
    (folder / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    run(*apt, "update")
    run(*apt, "download", "pypy3", "pypy3-lib", cwd=folder)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder)
    # Debian's build looks for its library in the system's folders only.
    libraries = shlex.quote(str(first(folder, "usr/**/libpypy3*.so").parent))
    binary = shlex.quote(str(folder / "usr/bin/pypy3"))
    launcher = folder / "pypy3"
    launcher.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {binary} "$@"\n')
    launcher.chmod(0o755)
    return launcher


SOURCES: dict[str, dict[str, Source]] = {
    "uv": {"PATH": lambda _: on_path("uv"), "pip": uv_from_pip, "PyPI": uv_from_wheel},
    "pypy3": {
        "PATH": lambda _: on_path("pypy3"),
        "conda-forge": pypy_from_conda_forge,
        "uv": pypy_from_uv,
        "Debian": pypy_from_debian,
    },
}
CHECKS = {
    "uv": ["--version"],
    "pypy3": ["-c", "import ssl, sys; sys.exit(sys.version_info < (3, 9))"],
}


def install(name: str) -> None:
    folder, link = TOOLS / name, TOOLS / "bin" / name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    print(f"Setting up {name} in .tools/", file=sys.stderr)
    failures = []
    for origin, source in SOURCES[name].items():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            executable = source(folder)
            run(executable, *CHECKS[name])
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
            failures.append(f"  {origin}: {said.splitlines()[-1] if said else error}")
        else:
            inside = TOOLS in executable.parents
            link.symlink_to(os.path.relpath(executable, link.parent) if inside else executable)
            return
    sys.exit("\n".join([f"Could not install {name}; put one on PATH. Tried:", *failures]))


if __name__ == "__main__":
    if sys.version_info < PYTHON_MIN:
        sys.exit("This needs Python 3.11 or later; name one, as in: make demo PYTHON=python3.12")
    if len(sys.argv) != 2 or sys.argv[1] not in SOURCES:
        sys.exit(f"usage: install_tool.py {'|'.join(SOURCES)}")
    install(sys.argv[1])
