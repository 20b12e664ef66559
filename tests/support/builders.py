"""Builds the images and runs docker-compose.yml from them, with Docker, Podman or Buildah."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from pubsub_loadgen.broker.server_process import free_ports
from support import compose
from support.broker import WAIT_S
from support.cases import ROOT
from support.containers import Container, Image, Machine

BUILDERS = "docker", "podman", "buildah"


def find_builder():
    """The one that $BUILDER names, or else the first that works."""
    if named := os.environ.get("BUILDER"):
        if named not in BUILDERS or not shutil.which(named):
            pytest.fail(f"BUILDER must be one of {', '.join(BUILDERS)}, and on PATH", pytrace=False)
        return named
    for name in filter(shutil.which, BUILDERS):
        # Docker's client may be installed without an engine, and Podman without its socket.
        question = ["version"] if name == "buildah" else ["compose", "ls"]
        if subprocess.run([name, *question], capture_output=True, timeout=WAIT_S).returncode == 0:
            return name
    fix = "make `docker compose ls` or `podman compose ls` work, or install Buildah"
    pytest.fail(f"nothing here can build and run an image; {fix}", pytrace=False)


def build(builder, how, *flags):
    """`how` is a service's `build`. Gives the finished process, with all output in `stdout`."""
    arguments = [f"--build-arg={name}={value}" for name, value in how.get("args", {}).items()]
    # The OCI format, which the other two write by default, has no health check.
    own = [] if builder == "docker" else ["--layers", "--force-rm", "--format=docker"]
    place = f"--file={how['dockerfile']}", f"--target={how['target']}", "."
    return subprocess.run(
        [builder, "build", *own, *arguments, *flags, *place],
        cwd=how["context"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def described(**variables):
    base = {"BASE": os.environ["BASE"]} if "BASE" in os.environ else {}
    return compose.services(**base, **variables)


def _output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


class ComposeStack:
    """Compose itself runs the services."""

    def __init__(self, builder):
        [self.port] = free_ports(1)
        # A project of its own, or `down --volumes` would delete the keys and log of a real broker.
        project = f"--project-name=pubsub-sgx-test-{secrets.token_hex(4)}"
        files = f"--file={ROOT / 'docker-compose.yml'}", "--env-file=/dev/null"
        self._command = builder, "compose", project, *files
        self._variables = {**os.environ, "BROKER_LISTEN": f"127.0.0.1:{self.port}"}

    def up(self):
        self._compose("--profile=*", "build")
        self._compose("up", "--wait")

    def add(self, profile, **variables):
        self._variables.update(variables)
        self._compose(f"--profile={profile}", "up", "--wait")

    def run(self, service, *command):
        return self._compose("--profile=*", "exec", "-T", service, *command)

    def stop(self, service):
        """Sends SIGTERM, and expects the status 0."""
        self._compose("--profile=*", "stop", service)
        state = json.loads(self._compose("--profile=*", "ps", "--all", "--format=json", service))
        assert state["ExitCode"] == 0

    def start(self, service):
        self._compose("up", "--wait", service)

    def close(self):
        try:
            print(self._compose("--profile=*", "logs"))  # pytest shows it if a test has failed.
        finally:
            self._compose("--profile=*", "down", "--volumes")

    def _compose(self, *arguments):
        return _output(*self._command, *arguments, env=self._variables)


class BuildahStack:
    """Buildah has no networks or restarts, so the services share loopback, each on a free port."""

    def __init__(self, folder):
        self._machine = Machine(folder, _BuildahContainer)
        if os.geteuid() != 0:  # A container's files then belong to an id that only Buildah has.
            self._machine.callback(_output, "buildah", "unshare", "rm", "-rf", folder / "volumes")

    @property
    def port(self):
        return self._machine.containers["proxy"].ports["8443"]

    def up(self):
        services = described()
        for name, how in compose.builds(services).items():
            built = build("buildah", how, f"--tag={name}")
            assert built.returncode == 0, built.stdout
        compose.up(self._machine, services, lambda service, _: _built_image(service))

    def add(self, profile, **variables):
        for name, service in described(**variables).items():
            if profile in service.get("profiles", []):
                self._machine.containers[name].image = _built_image(service)
                self.start(name)

    def run(self, service, *command):
        container = self._machine.containers[service]
        done = container.run(command, container.image.environment)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def stop(self, service):
        self._machine.containers[service].stop()

    def start(self, service):
        compose.start(container := self._machine.containers[service])
        container.wait_until_healthy()

    def close(self):
        self._machine.close()


class _BuildahContainer(Container):
    def mount(self, source, inside, read_only=False):
        if not read_only:
            # Docker gives a new volume the owner of the image's folder, which Buildah does not.
            assert self.run(["test", "-w", inside], {}).returncode == 0, f"cannot write {inside}"
            source.chmod(0o777)
        self._flags.append(f"--volume={source}:{inside}:z{',ro' if read_only else ''}")

    def stop(self):
        """Buildah passes no signal on, so this signals the last in its chain of processes."""
        psutil.Process(self.process.pid).children(recursive=True)[-1].terminate()
        assert self.process.wait(WAIT_S) == 0, self.output

    def _make_root(self):
        self._flags = ["--cap-drop=all", "--network=host"]
        self._id = _output("buildah", "from", "--pull-never", self.image.name)
        self.machine.callback(_output, "buildah", "rm", self._id)

    def _end(self, process):
        process.terminate()  # Buildah then kills the container, which SIGKILL would leave running.

    def _options(self, command, environment, workdir):
        variables = [f"--env={name}={self.on_loopback(text)}" for name, text in environment.items()]
        flags = *self._flags, *variables, f"--workingdir={workdir}"
        arguments = map(self.on_loopback, command)
        run = ["buildah", "run", *flags, self._id, "--", *arguments]
        return {"args": run, "stdin": subprocess.DEVNULL}


def _built_image(service):
    inspected = json.loads(_output("buildah", "inspect", "--type=image", service["image"]))
    config = inspected["Docker"]["config"]
    image = Image(
        name=service["image"],
        environment=dict(each.split("=", 1) for each in config["Env"]),
        entrypoint=config["Entrypoint"],
        command=config["Cmd"],
        health=config["Healthcheck"]["Test"][1:],
        ports=[each.partition("/")[0] for each in config.get("ExposedPorts", {})],
        workdir=config["WorkingDir"],
    )
    return compose.overridden(image, service)


@contextmanager
def running_stack(builder, folder):
    stack = BuildahStack(folder) if builder == "buildah" else ComposeStack(builder)
    try:
        stack.up()
        yield stack
    finally:
        stack.close()
