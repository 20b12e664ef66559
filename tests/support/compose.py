"""Reads the Compose files through docker-compose, and starts their services without it."""

import dataclasses
import json
import subprocess
from graphlib import TopologicalSorter

from support.broker import WAIT_S
from support.cases import ROOT
from support.containers import Image
from support.tools import tool


def config(*overlays, **variables):
    files = [f"--file=docker-compose{each}.yml" for each in ("", *(f".{o}" for o in overlays))]
    flags = "--env-file=/dev/null", "--profile=*", "config", "--format=json"
    options = {"cwd": ROOT, "env": variables, "capture_output": True, "timeout": WAIT_S}
    return subprocess.run([tool("docker-compose"), *files, *flags], text=True, **options)


def services(*overlays, **variables):
    result = config(*overlays, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def builds(all_services):
    """How each image is built, by its name."""
    return {each["image"]: each["build"] for each in all_services.values() if "build" in each}


def image_of(service, all_services):
    """The service's image as the Dockerfile describes it, with what the service overrides."""
    build = builds(all_services).get(service["image"])
    image = Image(ports=service["expose"]) if build is None else Image.of(build["target"])
    return overridden(image, service)


def overridden(image, service):
    own_command = [] if service.get("entrypoint") else image.command
    return dataclasses.replace(
        image,
        entrypoint=service.get("entrypoint") or image.entrypoint,
        command=service.get("command") or own_command,
        environment=image.environment | service.get("environment", {}),
        health=service.get("healthcheck", {}).get("test", [None, *image.health])[1:],
    )


def start(container):
    image = container.image
    container.start(image.entrypoint + image.command, image.environment, image.workdir)


def up(machine, described, image_of=image_of):
    """What `docker compose up --wait` does."""
    wanted = {name: each for name, each in described.items() if "profiles" not in each}
    for name, service in described.items():
        container = machine.create(name, image_of(service, described))
        for volume in service.get("volumes", []):
            source = machine.folder / "volumes" / volume["source"]  # A bind's is absolute.
            if volume["type"] == "volume":
                source.mkdir(parents=True, exist_ok=True)
            container.mount(source, volume["target"], volume.get("read_only", False))
    needs = {name: service.get("depends_on", {}) for name, service in wanted.items()}
    order = TopologicalSorter(needs)
    for name in order.static_order():
        for other, need in needs[name].items():
            earlier = machine.containers[other]
            if need["condition"] == "service_completed_successfully":
                assert earlier.process.wait(WAIT_S) == 0, earlier.output
            elif need["condition"] == "service_healthy":
                earlier.wait_until_healthy()
        start(machine.containers[name])
    for name, service in wanted.items():
        if "restart" in service:
            machine.containers[name].wait_until_healthy()
    return machine.containers
