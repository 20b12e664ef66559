"""A vault on a disk that fills. Gramine cannot report free space, or survive a write that fails."""

import shlex
import shutil
import signal
import threading
import time
from contextlib import contextmanager

import pytest

from support.broker import wait_until
from support.gramine import DirectProxy
from support.small_disk import BULK, fill, publish_until_full, small_disk

pytestmark = pytest.mark.timeout(600)


@contextmanager
def proxy_on_small_disk(place, matchers, size_mib):
    """It starts on a new log. Gives it, and a folder on its disk for other programs' files."""
    vault = place / "proxy-vault"
    with small_disk(vault, size_mib) as (enter, disk):
        fresh = shutil.ignore_patterns("log.sqlite*", ".*")
        shutil.copytree(vault, disk, ignore=fresh, dirs_exist_ok=True)
        (elsewhere := disk / ".elsewhere").mkdir()  # The proxy skips hidden names.
        launcher = shlex.join([*enter, "env", f"--chdir={place}"])
        with DirectProxy(place, *matchers, launcher=launcher) as proxy:
            yield proxy, elsewhere


def takes_events(publisher):
    return publisher.http.post("/v1/events", json={"n": "again", "bulk": BULK}).is_success


def numbers(reader, count):
    return [data["n"] for data in reader.stream().data(count)]


def test_a_log_that_fills_its_disk_still_takes_revocations_and_recovers(place, matchers):
    with proxy_on_small_disk(place, matchers, 24) as (proxy, disk):
        (other := disk / "other").write_bytes(bytes(8 * 2**20))
        desk, nobody = proxy.caller("desk", "acme"), proxy.caller_with(None)
        desk.subscribe([], "all")
        for n in range(30):
            desk.grant(f"p{n}", group="org:shop")
        stored = publish_until_full(desk)
        assert stored > 60  # Of about 160 that would fit with no reserve and no WAL.
        wait_until(lambda: nobody.http.get("/readyz").json().get("problems") == ["log_full"])

        for n, end in enumerate([proxy.kill, proxy.stop]):
            end()
            proxy.start()
            desk.ok("PUT", f"/v1/blocks/thief-{n}")
        for n in range(30):
            desk.ok("DELETE", f"/v1/policies/p{n}")
        assert numbers(desk, stored) == list(range(stored))

        other.unlink()
        wait_until(lambda: takes_events(desk))
        assert nobody.ok("GET", "/readyz?strict=true") == {"status": "ready"}


def test_another_program_fills_the_disk_between_two_writes(place, matchers):
    with proxy_on_small_disk(place, matchers, 16) as (proxy, disk):
        desk = proxy.caller("desk", "acme")
        desk.subscribe([], "all")
        desk.grant("p", group="org:shop")
        desk.publish({"n": -1})
        time.sleep(1.5)  # The space that the last write found is trusted for a second.
        filler = fill(disk)
        assert publish_until_full(desk) == 0
        desk.ok("DELETE", "/v1/policies/p")
        desk.ok("PUT", "/v1/blocks/thief")

        proxy.kill()
        fill(disk)
        proxy.start()
        assert desk.ok("GET", "/v1/policies")["items"] == []
        filler.unlink()
        wait_until(lambda: takes_events(desk))
        assert numbers(desk, 2) == [-1, "again"]


def test_another_program_fills_the_disk_during_a_write(place, matchers):
    """The write usually fails inside Gramine, and a proxy that then exited could lose its log."""
    acknowledged = []

    def publish(caller):
        while caller.http.post("/v1/events", json={"n": len(acknowledged), "b": BULK}).is_success:
            acknowledged.append(len(acknowledged))

    with proxy_on_small_disk(place, matchers, 64) as (proxy, disk):
        desk = proxy.caller("desk", "acme")
        desk.subscribe([], "all")
        writer = threading.Thread(target=publish, args=[desk])
        writer.start()
        wait_until(lambda: len(acknowledged) > 3)
        filler = fill(disk)
        writer.join()

        proxy.process.send_signal(signal.SIGTERM)
        wait_until(lambda: proxy.process.poll() == 0 or "could destroy it" in proxy.output)
        filler.unlink()
        proxy.kill()
        proxy.start()
        assert numbers(desk, len(acknowledged)) == acknowledged
        assert takes_events(desk)
