"""The ways to get each tool. Each installs into the folder it is given, and returns the executable.

None needs root, or anything but the standard library.
"""

from __future__ import annotations

import io
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

TOOLS = Path(__file__).resolve().parent.parent / ".tools"
TIMEOUT_S = 600

NATS_SERVER = "github.com/nats-io/nats-server/v2@v2.15.3"
UV_PYPY = "pypy@3.11"  # Plain "pypy" is uv's newest, on which the matcher may be untried.
HELM = "helm.sh/helm/v3/cmd/helm@v3.22.2"
GOREPLAY = "github.com/buger/goreplay@v1.3.2"


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> bytes:
    merged = {**os.environ, **(env or {})}
    return subprocess.run(
        command, cwd=cwd, env=merged, check=True, capture_output=True, timeout=TIMEOUT_S
    ).stdout


def on_path(*names: str) -> Path:
    for name in names:
        if found := shutil.which(name):
            return Path(found)
    raise FileNotFoundError(f"no {' or '.join(names)} on PATH")


def beside(tool: str, name: str) -> Path:
    """A program that comes with a tool that is installed already."""
    return (TOOLS / "bin" / tool).resolve().with_name(name)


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


def from_conda_forge(package: str, executable: str, folder: Path) -> Path:
    conda = on_path("micromamba", "mamba", "conda")
    folder.rmdir()
    run(conda, "create", "-y", "-p", folder, "--override-channels", "-c", "conda-forge", package)
    return folder / "bin" / executable


def from_go(module: str, folder: Path, env: dict[str, str] | None = None) -> Path:
    go = on_path("go", "/usr/local/go/bin/go")  # Go's own installer leaves that off PATH.
    run(go, "install", module, env={**(env or {}), "GOBIN": str(folder / "bin")})
    return first(folder, "bin/*")


def pypy_from_uv(folder: Path) -> Path:
    run(TOOLS / "bin/uv", "python", "install", "--no-bin", "--install-dir", folder, UV_PYPY)
    return first(folder, "pypy*/bin/pypy3")


def pypy_from_debian(folder: Path) -> Path:
    _unpack_debian(folder, "pypy3", "pypy3-lib")
    return _launcher(folder, folder / "usr/bin/pypy3", "libpypy3*.so")


def wrk_from_debian(folder: Path) -> Path:
    _unpack_debian(folder, "wrk", "libluajit-5.1-2", "libluajit-5.1-common")
    return _launcher(folder, folder / "usr/bin/wrk", "libluajit*.so.*")


def clang_from_debian(folder: Path) -> Path:
    _unpack_debian(folder, "clang", "libclang-rt-dev", with_missing=True)
    return _launcher(folder, first(folder, "usr/lib/llvm-*/bin/clang"), "lib*.so.*")


def promtool_from_debian(package: str, folder: Path) -> Path:
    _unpack_debian(folder, package)
    return first(folder, "usr/bin/promtool")


def mosquitto_from_conda_forge(folder: Path) -> Path:
    from_conda_forge("mosquitto", "mosquitto", folder)
    return first(folder, "*bin/mosquitto")  # The server is in sbin/ in some builds.


def mosquitto_from_debian(folder: Path) -> Path:
    _unpack_debian(folder, "mosquitto", with_missing=True)
    return _launcher(folder, folder / "usr/sbin/mosquitto", "lib*.so.*")


def mosquitto_clients_from_debian(folder: Path) -> Path:
    _unpack_debian(folder, "mosquitto-clients", with_missing=True)
    _launcher(folder, folder / "usr/bin/mosquitto_sub", "lib*.so.*")
    return _launcher(folder, folder / "usr/bin/mosquitto_pub", "lib*.so.*")


def gor_with_debian_libpcap(folder: Path) -> Path:
    """For a machine without libpcap's headers, which GoReplay needs even to replay a file."""
    # libpcap loads D-Bus, which a slim system lacks.
    _unpack_debian(folder, "libpcap0.8-dev", "^libpcap0.8(t64)?$", "libdbus-1-3")
    libraries = first(folder, "usr/**/libpcap.so").parent
    dbus = first(folder, "**/libdbus-1.so.3").parent
    flags = {
        "CGO_CFLAGS": shlex.quote(f"-I{folder}/usr/include"),
        "CGO_LDFLAGS": shlex.join([f"-L{libraries}", f"-Wl,-rpath-link,{dbus}"]),
    }
    return _launcher(folder, from_go(GOREPLAY, folder, flags), "libpcap.so", "libdbus-1.so.3")


def chromium_from_debian(folder: Path) -> Path:
    packages = ("chromium-headless-shell", "chromium-common")
    return _browser_from_debian(folder, packages, "usr/lib/chromium/*headless*shell")


def firefox_from_debian(folder: Path) -> Path:
    """conda-forge's build would not do: it needs the system's GTK."""
    return _browser_from_debian(folder, ("firefox-esr",), "usr/lib/firefox-esr/firefox-esr")


def _browser_from_debian(folder: Path, packages: tuple[str, ...], binary: str) -> Path:
    """Unpacks it with a font, and with whichever of its many libraries the system lacks."""
    _unpack_debian(folder, *packages, "fonts-dejavu-core", with_missing=True)
    fonts = folder / "fonts.conf"
    fonts.write_text(
        '<fontconfig><dir prefix="relative">usr/share/fonts</dir>'
        f"<cachedir>{escape(str(folder))}/font-cache</cachedir></fontconfig>"
    )
    return _launcher(folder, first(folder, binary), "lib*.so*", FONTCONFIG_FILE=str(fonts))


def private_apt(folder: Path, *settings: str) -> list[str]:
    """apt-get with package lists of our own: the system's may be stale, or need root."""
    (folder / "lists/partial").mkdir(parents=True)
    settings = (f"Dir::State::Lists={folder}/lists", f"Dir::Cache={folder}", *settings)
    apt = ["apt-get", *(f"--option={setting}" for setting in settings)]
    run(*apt, "update")
    return apt


def _unpack_debian(folder: Path, *packages: str, with_missing: bool = False) -> None:
    unpack(private_apt(folder), folder, *packages, with_missing=with_missing)


def unpack(apt: list[str], folder: Path, *packages: str, with_missing: bool = False) -> None:
    if with_missing:
        plan = run(*apt, "install", "--simulate", "--no-install-recommends", *packages)
        packages = tuple({*packages, *re.findall(r"^Inst (\S+)", plan.decode(), re.MULTILINE)})
    run(*apt, "download", *packages, cwd=folder)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder)


def _launcher(folder: Path, binary: Path, *libraries: str, **variables: str) -> Path:
    """Debian's builds look for their libraries in the system's folders only."""
    found = (library for pattern in libraries for library in sorted(folder.glob(f"**/{pattern}")))
    variables["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(str(each.parent) for each in found))
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    launcher = folder / binary.name
    command = f'{settings} exec {shlex.quote(str(binary))} "$@"'
    launcher.write_text(f"#!/bin/sh\n{command}\n")
    launcher.chmod(0o755)
    return launcher
