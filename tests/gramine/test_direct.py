"""Both roles inside Gramine's library OS. These run wherever `gramine-direct` is on PATH."""

import itertools
import re
import subprocess
import threading
from contextlib import suppress

import httpx
import pytest

from pubsub_cli.demo import runner, story
from pubsub_proxy.keys.folder import Folder
from pubsub_sgx import join, renew
from support.broker import problem, run_command, wait_until
from support.gramine import DirectProxy, direct_matcher, make

pytestmark = pytest.mark.timeout(600)  # Gramine hashes every file of two interpreters.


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
        outcome = runner.run_story(runner.Broker(proxy.url, Folder(proxy.dir)))
    assert [name.split()[0] for name in outcome.interpreters] == ["PyPy", "PyPy"]
    assert any(outcome.received.values())
    assert story.wrongly_served(outcome.received) == []


def test_a_partner_joins_renews_and_stays_revoked_after_a_restart(place, matchers, tmp_path):
    with DirectProxy(place, *matchers) as proxy:
        code = run_command("invite", "app", "--org", "joiner", "--dir", proxy.dir).stdout
        joined = join(code, proxy.url, file := tmp_path / "app.pem")
        assert renew(proxy.url, file, ca=tmp_path / "ca.pem")["id"] == joined["id"]
        proxy.caller("desk", "joiner").ok("DELETE", f"/v1/credentials/{joined['id']}")
        proxy.kill()
        proxy.start()
        problem(proxy.caller_with(file).http.get("/v1/whoami"), 401, "revoked")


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
