"""Two Gramine instances that are started on one vault."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.broker import wait_until
from support.gramine import DirectProxy, host_view, make, paused
from support.nats import Nats
from support.tools import tool

pytestmark = pytest.mark.timeout(600)


def log_files(place):
    files = host_view(place / "proxy-vault")
    return {name: files[name] for name in files if name.startswith("log.sqlite")}


def test_a_second_proxy_leaves_the_log_of_a_paused_one_alone(place, matchers):
    with DirectProxy(place, *matchers) as first:
        ann = first.caller("ann", "paused")
        ann.subscribe([], "all")
        ann.publish({"n": 1})
        with paused(first.process):
            before = log_files(place)
            # Listing the vault from another instance would be enough to delete this.
            assert "log.sqlite-wal.gramine.recovery" in before
            refusal = pytest.raises(AssertionError, match="/vault: another instance is using it")
            with refusal, DirectProxy(place, *matchers):
                pass
            assert log_files(place) == before
        ann.publish({"n": 2})
        first.kill()
        first.start()
        assert first.caller("ann", "paused").stream().data(2) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_overlapping_restart_waits_and_then_has_the_whole_log(place, matchers, end):
    new = DirectProxy(place, *matchers)
    with ThreadPoolExecutor(1) as thread, DirectProxy(place, *matchers) as old:
        ann = old.caller("ann", end)
        ann.subscribe([], "all")
        waits = old.output.count("waiting for another instance")
        starting = thread.submit(new.start)
        wait_until(lambda: new.output.count("waiting for another instance") > waits)
        ann.publish({"n": 1, "bulk": "makes the files longer" * 5000})
        getattr(old, end)()
    try:
        ann = starting.result().caller("ann", end)
        ann.publish({"n": 2})
        assert [data["n"] for data in ann.stream().data(2)] == [1, 2]
    finally:
        new.__exit__()


def test_proxies_whose_log_is_on_nats_may_share_a_vault(place, matchers, tmp_path):
    config = place / "broker/config.toml"
    original = config.read_text()
    with Nats(tmp_path) as nats:
        config.write_text(f'log = "{nats.url}"')
        try:
            make(place, "proxy-vault")
            with DirectProxy(place, *matchers) as one, DirectProxy(place, *matchers) as two:
                one.caller("ann", "shared").subscribe([], "all")
                two.caller("ann", "shared").publish({"n": 1})
                assert one.caller("ann", "shared").stream().data(1) == [{"n": 1}]
        finally:
            config.write_text(original)
            make(place, "proxy-vault")


def test_the_hosts_flock_lasts_exactly_as_long_as_the_instance(place, matchers):
    """The docs prescribe it for containers, between which the enclave's own lock does not hold."""

    def is_free():
        command = [tool("flock"), "--nonblock", place / "proxy-vault", "true"]
        return subprocess.run(command).returncode == 0

    launcher = f"{tool('flock')} --no-fork --wait 10 proxy-vault"
    with DirectProxy(place, *matchers, launcher=launcher) as proxy:
        assert not is_free()
        proxy.kill()
        assert is_free()
