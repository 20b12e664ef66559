"""Replicas, and matchers that come and go while events flow."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from pubsub_loadgen.broker.server_process import free_ports
from support.broker import Broker, is_gone, lone_matcher, problem, wait_until
from support.cases import rule
from support.resolver import resolver

KEYS = 40


def operator_of(broker):
    return broker.caller("ops", "cloud", roles=["operator"])


def shares(operator):
    return {m["name"]: m["partitions"] for m in operator.ok("GET", "/v1/cluster")["matchers"]}


@contextmanager
def checked_traffic(broker):
    """Publishes throughout, and changes a filter that must never match. Then checks the stream."""
    desk, ending = broker.caller("desk", "acme"), threading.Event()
    batch = [{"id": f"s{i}", "filter": [rule("k", "eq", i % KEYS)]} for i in range(30 * KEYS)]
    desk.ok("POST", "/v1/subscriptions:batch", {"subscriptions": batch})
    stream = desk.stream(after="now")

    def publish():
        for n in itertools.count():
            desk.subscribe([rule("n", "eq", n + 1)], f"stale{n % 7}")
            desk.subscribe([rule("n", "eq", -1)], f"stale{n % 7}")
            desk.publish({"n": n, "k": n % KEYS})
            [event] = stream.take(1)
            assert event["data"]["n"] == n
            assert sorted(event["subscriptions"]) == sorted(
                s["id"] for s in batch[n % KEYS :: KEYS]
            )
            if ending.wait(0.02) and n > KEYS:  # Without a pause it would take a whole core.
                return

    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish)
        try:
            yield
        finally:
            ending.set()
        publishing.result()


@pytest.fixture
def unreplicated(tmp_path):
    with Broker(tmp_path, "--replicas", "1") as running:
        yield running


def test_matchers_are_added_drained_and_removed_under_traffic(unreplicated):
    ops = operator_of(broker := unreplicated)
    with checked_traffic(broker):
        for name in ("matcher-1", "matcher-2"):
            assert ops.ok("POST", "/v1/cluster/matchers", {})["name"] == name
            wait_until(lambda: sum(shares(ops).values()) == 256)
        before = shares(ops)
        assert min(before.values()) > 60
        drained = ops.ok("POST", "/v1/cluster/matchers/matcher-0/drain")
        assert (drained["state"], drained["partitions"]) == ("drained", 0)
        ops.ok("DELETE", "/v1/cluster/matchers/matcher-1")
        assert shares(ops) == {"matcher-0": 0, "matcher-2": 256}
        problem(ops.http.delete("/v1/cluster/matchers/matcher-2"), 409, "last_matcher")
        problem(ops.http.delete("/v1/cluster/matchers/matcher-1"), 404)
    wait_until(lambda: is_gone(broker.matcher_pids()["matcher-1"]))


def test_every_matcher_holds_all_subscriptions_until_they_no_longer_fit(tmp_path):
    with Broker(tmp_path, "--matchers", "4", "--matcher-index-bytes", "1500000") as broker:
        ops, shop = operator_of(broker), broker.caller("app", "shop")
        with checked_traffic(broker):
            assert list(shares(ops).values()) == [256] * 4
            batch = [{"filter": [rule("k", "eq", i)]} for i in range(1000)]
            shop.ok("POST", "/v1/subscriptions:batch", {"subscriptions": batch})
            shop.stream()
            wait_until(lambda: sum(shares(ops).values()) == 2 * 256)


def test_with_replicas_a_frozen_matcher_holds_nothing_up(tmp_path):
    flags = "--matchers", "3", "--replicas", "2", "--matcher-timeout-s", "600"
    with Broker(tmp_path, *flags) as broker:
        assert sum(shares(operator_of(broker)).values()) == 512
        frozen = broker.matcher_pids()["matcher-1"]
        with checked_traffic(broker):
            os.kill(frozen, signal.SIGSTOP)
        os.kill(frozen, signal.SIGCONT)
        with checked_traffic(broker):
            os.kill(broker.matcher_pids()["matcher-2"], signal.SIGKILL)


def test_matchers_by_address_fail_over_and_are_remembered(tmp_path):
    with ExitStack() as stack:
        (first, one), (_, two) = (
            stack.enter_context(lone_matcher(tmp_path / "broker")) for _ in "12"
        )
        broker = stack.enter_context(
            Broker(tmp_path, "--matcher-addresses", one, "--replicas", "1", command="proxy")
        )
        ops = operator_of(broker)
        with checked_traffic(broker):
            assert ops.ok("POST", "/v1/cluster/matchers", {"address": two})["partitions"] > 90
            first.kill()
            wait_until(lambda: shares(ops) == {one: 0, two: 256})
        ops.ok("DELETE", f"/v1/cluster/matchers/{one}")
        broker.stop()
        broker.start()
        assert shares(ops) == {two: 256}
        problem(ops.http.post("/v1/cluster/matchers", json={}), 400)


@pytest.mark.parametrize("replicas", [[], ["--replicas=1"]], ids=["replicated", "split"])
def test_matchers_behind_one_name_come_and_go_under_traffic(tmp_path, replicas):
    [port] = free_ports(1)
    first, second, third, stranger = (f"127.0.0.{i}" for i in range(1, 5))
    with ExitStack() as stack:
        dns = stack.enter_context(resolver(tmp_path))

        def start(host, folder="broker"):
            return stack.enter_context(lone_matcher(tmp_path / folder, port, host=host))[0]

        def wait_for(*hosts):
            """Until they are the whole pool, and each serves its share."""
            names, total = {f"{host}:{port}" for host in hosts}, 1 if replicas else len(hosts)

            def is_settled():
                now = shares(ops)
                return (
                    now.keys() == names and all(now.values()) and sum(now.values()) == 256 * total
                )

            wait_until(is_settled)

        processes = {host: start(host) for host in (first, second, third)}
        start(stranger, "another-broker")
        dns.addresses = [first]
        flags = f"--matcher-addresses=dns+matchers.test:{port}", *replicas
        broker = stack.enter_context(Broker(tmp_path, *flags, command="proxy", under=dns.under))
        ops = operator_of(broker)
        with checked_traffic(broker):
            dns.addresses = [third, second, first]
            wait_for(first, second, third)

            processes[second].kill()  # It dies while DNS still lists it.
            dns.addresses = [third]  # The first is dropped while it still runs.
            wait_for(third)

            for outage in (None, []):
                dns.addresses, asked = outage, dns.questions
                wait_until(lambda asked=asked: dns.questions > asked + 4)
                assert shares(ops) == {f"{third}:{port}": 256}

            dns.addresses = [third, stranger]
            wait_until(lambda: "certificate verify failed" in broker.output)
            assert shares(ops)[f"{stranger}:{port}"] == 0

            start(second)
            dns.addresses = [
                second
            ]  # All are replaced at once, at an address that was used before.
            wait_for(second)
        assert "matchers.test cannot be looked up" in broker.output


def test_a_proxy_whose_name_has_no_matcher_yet_stores_events_and_delivers_them_later(tmp_path):
    [port] = free_ports(1)
    flag = f"--matcher-addresses=dns+matchers.test:{port}"
    with (
        resolver(tmp_path) as dns,
        Broker(tmp_path, flag, command="proxy", under=dns.under) as broker,
    ):
        assert "(matchers: 0)" in broker.ready_line
        ops, desk = operator_of(broker), broker.caller("desk", "acme")
        assert shares(ops) == {}
        problem(ops.http.get("/readyz"), 503)
        desk.subscribe()
        desk.publish({"n": 1})
        with lone_matcher(broker.dir, port):
            dns.addresses = ["127.0.0.1"]
            assert desk.stream().data(1) == [{"n": 1}]
            assert ops.ok("GET", "/readyz") == {"status": "ready"}


@pytest.mark.parametrize(
    "body", [[], {"address": 7}, {"address": "a b:1"}, {"address": "x"}, {"adress": "localhost:1"}]
)
def test_a_matcher_that_is_no_address_is_refused(orgs, body):
    problem(
        orgs("ops", "cloud", roles=["operator"]).http.post("/v1/cluster/matchers", json=body), 400
    )


def test_serve_scales_with_the_load(tmp_path):
    with Broker(tmp_path, "--matchers", "1:2", "--scale-after-s", "1") as broker:
        ops, desk = operator_of(broker), broker.caller("desk", "acme")
        costly = [{"filter": [rule("text", "contains", f"ab{i}")]} for i in range(200)]
        desk.ok("POST", "/v1/subscriptions:batch", {"subscriptions": costly})
        stream = desk.stream()
        wait_until(lambda: desk.publish([{"text": "ab" * 50_000}] * 5) and len(shares(ops)) == 2)
        stream.close()
        wait_until(lambda: shares(ops) == {"matcher-0": 256})


def test_on_sqlite_every_core_but_the_proxys_gets_a_matcher(tmp_path):
    with Broker(tmp_path, "--cores", "3") as broker:
        assert list(shares(operator_of(broker)).values()) == [256, 256]
