"""A pipeline's worker inside Gramine's library OS."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from support.broker import first_line
from support.cases import rule
from support.gramine import DirectProxy, build_role, host_view, paused
from support.small_disk import fill, small_disk

pytestmark = pytest.mark.timeout(600)

PIPELINE = """
name = "statuses"
step = [{ op = "changed", field = "status", by = "id" }]
"""


@pytest.fixture(scope="module")
def truck(place, matchers):
    """It publishes the pipeline's input, and subscribes to its results."""
    (worker := place / "worker").mkdir()
    (worker / "pipeline.toml").write_text(PIPELINE)
    with DirectProxy(place, *matchers) as proxy:
        shutil.copy(proxy.ca, worker)
        shutil.copy(proxy.issue("kpi", "piped"), worker / "worker.pem")
        assert "localhost" in proxy.url  # Which only the manifest's /etc/hosts can resolve.
        (worker / "config.toml").write_text(f'url = "{proxy.url}"\ncert = "worker.pem"')
        build_role(place, "pipeline")
        truck = proxy.caller("truck", "piped")
        truck.grant("all", group="org:piped")
        truck.subscribe([rule("$sender", "eq", "kpi")])
        yield truck


@contextmanager
def direct_worker(place, launcher=()):
    command = [*launcher, "env", f"--chdir={place}", "gramine-direct", "direct-pipeline"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def starts(worker):
    """Gramine sends standard error to standard output, so log lines may come first."""
    return any(line.startswith("Running") for line in worker.stdout)


def test_it_goes_on_after_sigkill(place, truck):
    results = truck.stream()
    for statuses, changes in (["a", "a", "b"], ["b"]), (["c", "c", "d"], ["c", "d"]):
        with direct_worker(place) as worker:
            assert starts(worker)
            truck.publish([{"id": 7, "status": status} for status in statuses])
            assert [data["status"] for data in results.data(len(changes))] == changes


def test_a_second_worker_leaves_the_state_of_a_paused_one_alone(place, truck):
    reader = truck.broker.caller("reader", "piped")
    reader.subscribe([rule("$sender", "eq", "kpi"), rule("id", "eq", 8)])
    results = reader.stream()
    with direct_worker(place) as first:
        assert starts(first)
        with paused(first):
            before = host_view(place / "pipeline-vault/state")
            with direct_worker(place) as second:
                assert "waiting for another instance" in first_line(second)
                assert second.wait(60) == 1
                assert "/vault/state: another instance is using it" in second.stdout.read()
            assert host_view(place / "pipeline-vault/state") == before
        truck.publish([{"id": 8, "status": status} for status in "xy"])
        assert [data["status"] for data in results.data(1)] == ["y"]


@pytest.mark.parametrize("free_kib", [0, 300])  # No room for the checkpoint, or for the trail.
def test_it_stops_on_a_full_disk_and_goes_on_with_space(place, truck, free_kib):
    key, vault = f"disk-{free_kib}", place / "pipeline-vault"
    reader = truck.broker.caller(key, "piped")
    reader.subscribe([rule("$sender", "eq", "kpi"), rule("id", "eq", key)])
    with small_disk(vault, 4) as (enter, disk):
        shutil.copytree(vault, disk, ignore=shutil.ignore_patterns("state"), dirs_exist_ok=True)
        with direct_worker(place, enter) as worker:
            assert starts(worker)
            with paused(worker):
                filler = fill(disk)
                os.truncate(filler, filler.stat().st_size - free_kib * 1024)
            truck.publish([{"id": key, "status": status} for status in "xy"])
            assert worker.wait(60) == 1
            assert not free_kib or "its disk is full" in worker.stdout.read()
        filler.unlink()
        with direct_worker(place, enter) as worker:
            assert starts(worker)
            assert [data["status"] for data in reader.stream().data(1)] == ["y"]
