"""Runs what a container would run as a plain process, with no isolation and no engine.

Commands and variables are the container's own, but for their places: its folders move under a
temporary one, and its addresses to free ports on loopback.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from pubsub_loadgen.broker.server_process import free_ports
from support.broker import WAIT_S, Caller, wait_until
from support.cases import ROOT
from support.tools import tool

_FOLDERS = "/opt/pubsub-sgx", "/run/pubsub-sgx/keys", "/var/lib/pubsub-sgx"
_PLACES = re.compile(
    r"(?<![\w./])/((etc|opt|run|var/lib)/pubsub-sgx|usr/local/lib|etc/nats|data)\b"
)


@dataclass
class Image:
    """A stage of docker/Dockerfile, with all that it inherits."""

    environment: dict = field(default_factory=dict)
    copies: list = field(default_factory=list)  # The words of each COPY.
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)
    health: list = field(default_factory=list)
    ports: list = field(default_factory=list)
    name: str = ""  # Of one that has been built.
    user: str = "root"
    workdir: str = "/"

    @classmethod
    def of(cls, target):
        text = re.sub(r"(?m)^\s*#.*\n", "", (ROOT / "docker/Dockerfile").read_text())
        stages = re.findall(
            r"(?ms)^FROM (\S+) AS (\S+)$(.*?)(?=^FROM|\Z)", text.replace("\\\n", "")
        )
        [(parent, body)] = [(parent, body) for parent, name, body in stages if name == target]
        image = cls() if parent == "${BASE}" else cls.of(parent)
        for word, rest in re.findall(r"(?m)^(\w+) (.*)", body):
            image._follow(word, rest)
        return image

    def _follow(self, word, rest):
        if word == "ENV":
            self.environment.update(pair.split("=") for pair in rest.split())
        elif word == "COPY":
            self.copies.append([each for each in rest.split() if not each.startswith("--chmod")])
        elif word == "EXPOSE":
            self.ports += rest.split()
        elif word in ("USER", "WORKDIR"):
            setattr(self, word.lower(), rest)
        elif word != "RUN":
            name = {"ENTRYPOINT": "entrypoint", "CMD": "command", "HEALTHCHECK": "health"}[word]
            setattr(self, name, json.loads(rest[rest.index("[") :]))


class Container:
    def __init__(self, machine, name, image):
        self.machine, self.name, self.image = machine, name, image
        self.root = machine.folder / name
        self.process = None
        self.ports = dict(zip(image.ports, free_ports(len(image.ports))))
        self._log = machine.folder / f"{name}.log"
        self._mounted = []
        self._make_root()

    @property
    def output(self):
        return self._log.read_text()

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def mount(self, source, inside, read_only=False):
        """Nothing here can keep a process from writing to it."""
        target = self.path(inside)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            shutil.rmtree(target)
        target.symlink_to(source)
        self._mounted.append(target)

    def unmount_all(self):
        while self._mounted:
            self._mounted.pop().unlink()

    def moved(self, text):
        return _PLACES.sub(lambda found: f"{self.root}{found[0]}", self.on_loopback(text))

    def on_loopback(self, text):
        for other in self.machine.containers.values():
            for port, free in other.ports.items():
                text = text.replace(f"{other.name}:{port}", f"127.0.0.1:{free}")
        for port, free in self.ports.items():
            text = re.sub(rf"(^|port = |0\.0\.0\.0:|127\.0\.0\.1:){port}\b", rf"\g<1>{free}", text)
        return text.replace("0.0.0.0", "127.0.0.1")

    def start(self, command, environment, workdir):
        with self._log.open("a") as log:
            options = self._options(command, environment, workdir)
            self.process = subprocess.Popen(**options, stdout=log, stderr=log)
        self.machine.callback(self.process.wait, WAIT_S)
        self.machine.callback(self._end, self.process)

    def run(self, command, environment):
        """As `docker exec` does."""
        options = self._options(command, environment, self.image.workdir)
        return subprocess.run(**options, capture_output=True, text=True, timeout=WAIT_S)

    def is_healthy(self):
        return self.run(self.image.health, {}).returncode == 0

    def wait_until_healthy(self):
        def passes():
            assert self.process.poll() is None, self.output
            # Each health check starts a process, so none is run until there is some output.
            return self.output and self.is_healthy()

        wait_until(passes)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(WAIT_S) == 0, self.output

    def _end(self, process):
        process.kill()

    def _make_root(self):
        for folder in _FOLDERS:
            self.path(folder).mkdir(parents=True)
        for *sources, target in self.image.copies:
            self._copy(sources, self.path(target))

    def _options(self, command, environment, workdir):
        variables = {name: self.moved(value) for name, value in environment.items()}
        return {
            "args": [Path(command[0]).name, *map(self.moved, command[1:])],
            "env": {**variables, "PATH": self.machine.search_path},
            "cwd": self.path(workdir),
        }

    def _copy(self, sources, target):
        if sources[0].startswith("--from="):  # Packages that were installed: ours, or the others.
            installed = Path(sysconfig.get_path("purelib")).iterdir()
            for package in ROOT.glob("*/pubsub_*") if sources[0] == "--from=code" else installed:
                (target / package.name).symlink_to(package)
        else:
            [source] = sources
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(ROOT / source)


class Machine(ExitStack):
    """Leaving it ends every process that its containers started."""

    def __init__(self, folder, kind=Container):
        super().__init__()
        self._kind = kind
        self.folder = folder
        self.containers = {}
        (folder / "bin").mkdir(parents=True)
        self.search_path = f"{folder / 'bin'}{os.pathsep}{os.defpath}"
        self.provide("python3", sys.executable)
        self.provide("pubsub-sgx", Path(sys.executable).with_name("pubsub-sgx"))
        self.provide("pypy3", tool("pypy3"))

    def provide(self, name, program):
        (self.folder / "bin" / name).symlink_to(program)

    def create(self, name, image):
        self.containers[name] = self._kind(self, name, image)
        return self.containers[name]

    def caller(self, port, ca, credential):
        caller = Caller(_Address(f"https://localhost:{port}", ca), credential)
        self.callback(caller.close)
        return caller


@dataclass
class _Address:
    url: str
    ca: Path
