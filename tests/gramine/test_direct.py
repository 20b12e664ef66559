"""Both roles inside Gramine's library OS. These run wherever `gramine-direct` is on PATH."""

import itertools
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack, suppress

import httpx
import pytest

from pubsub_cli.demo import stage, story
from pubsub_proxy.folder import Folder
from support.broker import first_line, problem, wait_until
from support.cases import rule
from support.gramine import DirectProxy, build, build_role, direct_matcher, make

pytestmark = pytest.mark.timeout(600)  # Gramine hashes every file of two interpreters.

PIPELINE = """
name = "statuses"
step = [{ op = "changed", field = "status", by = "id" }]
"""


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    build(place := tmp_path_factory.mktemp("gramine"))
    return place


@pytest.fixture(scope="module")
def matchers(place):
    with ExitStack() as stack:
        yield [stack.enter_context(direct_matcher(place))[1] for _ in range(2)]


@pytest.mark.parametrize("role", ["proxy", "matcher"])
def test_the_manifest_passes_gramines_schema_and_can_be_signed(place, role):
    subprocess.run(["gramine-manifest-check", place / f"{role}.manifest"], check=True)
    key = place / f"{role}-signer.pem"
    subprocess.run(["gramine-sgx-gen-private-key", key], check=True)
    sign = ["gramine-sgx-sign", "-k", key, "-m", f"{role}.manifest", "-o", f"{role}.manifest.sgx"]
    assert re.search(
        r"Measurement:\s+[0-9a-f]{64}", subprocess.check_output(sign, cwd=place, text=True)
    )


def test_the_whole_demo(place, matchers):
    with DirectProxy(place, *matchers) as proxy:
        assert "not in an enclave" in proxy.ready_line
        assert proxy.caller_with(None).ok("GET", "/v1/attestation") == {"enclave": False}
        outcome = stage.perform(stage.Broker(proxy.url, Folder(proxy.dir)))
    assert [name.split()[0] for name in outcome.interpreters] == ["PyPy", "PyPy"]
    assert any(outcome.received.values())
    assert story.wrongly_served(outcome.received) == []


def test_sigkill_in_the_middle_of_writing_loses_nothing_that_was_acknowledged(place, matchers):
    acknowledged, numbers = [], itertools.count()

    def publish(caller):
        with suppress(httpx.TransportError):
            for n in numbers:
                caller.publish([{"n": n, "cargo": "marked-cargo" * 100}] * 20)
                acknowledged.append(n)

    with DirectProxy(place, *matchers) as proxy:
        reader = proxy.caller("desk", "crash-partner")
        reader.subscribe([], "all")
        proxy.caller("desk", "crash").grant("open", group="org:crash-partner", fields=["n"])
        for kills in range(1, 6):
            writer = threading.Thread(target=publish, args=[proxy.caller("truck", "crash")])
            writer.start()
            wait_until(lambda enough=30 * kills: len(acknowledged) > enough)
            proxy.kill()
            writer.join()
            proxy.start()
        last = proxy.caller("truck", "crash").publish({"n": -1})["cursor"]
        got = [event["data"] for event in reader.stream().until(last)]
    stored = [data["n"] for data in got[::20]]
    assert got == [{"n": n} for n in stored for _ in range(20)]
    assert stored == sorted(set(stored))
    assert set(acknowledged) <= set(stored)
    for path in (place / "proxy-vault").rglob("*"):
        clear = re.compile(b"marked-cargo|PRIVATE KEY|SQLite format")
        assert path.is_dir() or not clear.search(path.read_bytes()), path


def test_a_matcher_that_is_killed_loses_nothing(place, matchers):
    with (
        direct_matcher(place) as (doomed, address),
        DirectProxy(place, address, matchers[0]) as proxy,
    ):
        ann = proxy.caller("ann", "failover")
        ids = {ann.subscribe([], f"s{i}") for i in range(20)}
        stream = ann.stream()
        doomed.kill()
        ann.publish({})
        assert set(stream.take(1)[0]["subscriptions"]) == ids


def test_the_host_can_change_no_setting_and_the_owner_can(place, matchers):
    def anonymous_subscription():
        with DirectProxy(place, *matchers, PUBSUB_SGX_ANONYMOUS="true") as proxy:
            return proxy.caller_with(None).http.post("/v1/subscriptions", json=[])

    problem(anonymous_subscription(), 401)
    (place / "proxy-vault/config.toml").write_text("anonymous = true")
    with pytest.raises(AssertionError, match=r"config\.toml"):
        anonymous_subscription()
    (place / "broker/config.toml").write_text("anonymous = true")
    make(place, "proxy-vault")
    assert anonymous_subscription().status_code == 201


def test_a_pipeline_worker_goes_on_after_sigkill(place, matchers):
    (worker := place / "worker").mkdir()
    (worker / "pipeline.toml").write_text(PIPELINE)
    with DirectProxy(place, *matchers) as proxy:
        shutil.copy(proxy.ca, worker)
        shutil.copy(proxy.issue("kpi", "piped"), worker / "worker.pem")
        url = f"https://127.0.0.1:{proxy.port}"
        (worker / "config.toml").write_text(f'url = "{url}"\ncert = "worker.pem"')
        build_role(place, "pipeline")
        truck = proxy.caller("truck", "piped")
        truck.grant("all", group="org:piped")
        truck.subscribe([rule("$sender", "eq", "kpi")])
        results, command = truck.stream(), ["gramine-direct", "direct-pipeline"]
        for statuses, changes in (["a", "a", "b"], ["b"]), (["c", "c", "d"], ["c", "d"]):
            with subprocess.Popen(command, cwd=place, stdout=subprocess.PIPE, text=True) as process:
                try:
                    assert first_line(process).startswith("Running")
                    truck.publish([{"id": 7, "status": status} for status in statuses])
                    assert [data["status"] for data in results.data(len(changes))] == changes
                finally:
                    process.kill()
