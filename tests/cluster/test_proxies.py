"""Proxies with the same keys and log are one broker."""

import itertools
import json
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psutil
import pytest

from pubsub_schemas.limits import KIB, MIB
from support.broker import COMMAND, WAIT_S, Broker, problem, wait_until
from support.logs import record_of
from support.metrics import Scrape
from support.nats import Nats
from support.taps import Tap
from support.throttles import throttled


@contextmanager
def proxies(folder, *urls, flags=()):
    """The first makes the keys. Each other one gets a copy of its folder."""
    with ExitStack() as stack:
        started = []
        for number, url in enumerate(urls):
            (folder / f"proxy-{number}").mkdir()
            broker = Broker(folder / f"proxy-{number}", "--log", url, *flags)
            if started:
                shutil.copytree(started[0].dir, broker.dir)
            started.append(stack.enter_context(broker))
        yield started


@pytest.fixture(scope="module")
def pair(cluster, tmp_path_factory):
    urls = [cluster.url_at(node.port) for node in cluster.nodes[:2]]
    with proxies(tmp_path_factory.mktemp("pair"), *urls) as started:
        yield started
        assert not any(cluster.password in each.output for each in started)
        assert not any((each.dir / "log.sqlite").exists() for each in started)


def callers(brokers, name, org):
    """One credential, at each proxy."""
    roles = "publish", "subscribe", "grant", "admin"
    return [each.caller_with(brokers[0].issue(name, org, roles=roles)) for each in brokers]


def standby(caller):
    socket = caller.stream(consumer="worker", standby=True)
    assert socket.frame() == {"type": "standby"}
    return socket


def test_a_change_through_one_is_seen_at_once_through_the_other(pair):
    ann = callers(pair, "ann", "changes")
    for round_number in range(20):
        here, there = ann[round_number % 2], ann[1 - round_number % 2]
        constraints = [{"key": "round", "op": "eq", "val": round_number}]
        here.subscribe(constraints, "mine")
        assert there.ok("GET", "/v1/subscriptions/mine")["filter"] == constraints

    bob = callers(pair, "bob", "changes")
    ann[0].ok("PUT", "/v1/blocks/bob")
    problem(bob[1].http.post("/v1/events", json={}), 401)
    problem(bob[1].http.get("/v1/subscriptions"), 401)


def test_throttled_streams_agree_and_one_record_ends_their_window(single, tmp_path):
    # On a log of its own, since the leases of other tests' consumers would add records.
    with proxies(tmp_path, single.url, single.url) as pair:
        ann = callers(pair, "ann", "throttles")
        ann[0].subscribe()
        streams = [each.stream(every_s=1, by="id") for each in ann]
        for n in range(40):
            ann[n % 2].publish([{"id": n % 3, "n": n}, {"id": n % 7, "n": n}])
            time.sleep(0.03)
        end = ann[0].publish({"end": True})["cursor"]
        expected = throttled(ann[1].stream().until(end), 1, "id")
        assert [each.until(end) for each in streams] == [expected] * 2
        assert record_of(pair[0], ann[1].publish({})["cursor"]) == record_of(pair[0], end) + 2


def test_streams_agree_on_order_and_cursors(pair):
    ann = callers(pair, "ann", "order")
    ann[0].subscribe(subscription_id="all")
    streams = [each.stream() for each in ann]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: ann[n % 2].publish({"n": n}), range(100)))
    seen = streams[0].take(100)
    assert streams[1].take(100) == seen
    assert sorted(event["data"]["n"] for event in seen) == list(range(100))
    assert ann[1].stream(after=seen[59]["cursor"]).take(40) == seen[60:]

    for n in range(10):  # A cursor is good elsewhere as soon as it is given.
        cursor = ann[0].publish({"n": n})["cursor"]
        stream = ann[1].stream(after=cursor)
        ann[0].publish({"next": n})
        assert stream.data(1) == [{"next": n}]
        stream.close()


def test_an_idempotency_key_holds_across_proxies_and_only_for_its_identity(pair):
    ann, bob = callers(pair, "ann", "keys"), callers(pair, "bob", "keys")
    ann[0].subscribe()
    for n in range(10):
        headers = {"Idempotency-Key": f"key-{n}"}
        with ThreadPoolExecutor(2) as threads:
            sent = [threads.submit(each.publish, {"n": n}, headers=headers) for each in ann]
        first, second = (each.result() for each in sent)
        assert first["cursor"] == second["cursor"]
        assert {first["duplicate"], second["duplicate"]} == {False, True}
        assert not bob[n % 2].publish({"n": n}, headers=headers)["duplicate"]
    problem(ann[1].http.post("/v1/events", json={"other": 1}, headers=headers), 422)
    stored = ann[1].stream().until(ann[0].publish({})["cursor"])
    assert [event["data"] for event in stored] == [{"n": n} for n in range(10)]


def test_a_request_of_4_mib_arrives_whole_through_the_other(pair):
    ann = callers(pair, "ann", "large")
    ann[0].subscribe()
    events = [{"n": n, "pad": "x" * (256 * KIB - 30)} for n in range(16)]
    assert 4 * MIB - KIB < len(json.dumps(events)) <= 4 * MIB
    assert ann[0].publish(events)["accepted"] == 16
    assert ann[1].stream().data(16) == events


def test_a_policy_deleted_through_one_stops_a_backlog_on_the_other(pair):
    carrier, shipper = callers(pair, "ann", "carrier")[0], callers(pair, "bob", "shipper")[1]
    operator = pair[1].caller("olga", "cloud", roles=["operator"])
    sent_before = Scrape(operator).total("delivered_events_total")
    carrier.grant("share", group="org:shipper")
    shipper.subscribe()
    stream, total = shipper.stream(), 100
    for start in range(0, total, 10):
        carrier.publish([{"n": start + n, "pad": "x" * 200_000} for n in range(10)])
    wait_until(lambda: Scrape(operator).total("streams", state="catching_up"))

    # A batch that is stuck with the matcher keeps that proxy from settling the change at once.
    shipper.subscribe([{"key": "n", "op": "eq", "val": "none"}], "idle")
    shipper.stream(subscription="idle", after="now")
    [matcher] = map(psutil.Process, pair[1].matcher_pids().values())
    matcher.suspend()
    try:
        carrier.publish({"n": "stuck"})
        carrier.ok("DELETE", "/v1/policies/share")
        on_socket = int(Scrape(operator).total("delivered_events_total") - sent_before)
        assert [event["n"] for event in stream.data(on_socket)] == list(range(on_socket))
    finally:
        matcher.resume()
    carrier.publish({"n": "after"})
    assert stream.until(shipper.publish({})["cursor"]) == []
    assert 0 < on_socket < total


def test_a_run_of_changes_that_do_not_concern_its_events_starves_no_stream(single, tmp_path):
    def change(ann, stranger):
        for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            stranger.grant("p", group="*", fields=[f"f{n}"], since=None)
            ann.subscribe([{"key": "other", "op": "eq", "val": n}], "changing")

    with (
        Tap(single.nodes[0].port) as link,
        proxies(tmp_path, single.url, single.url_at(link.own_port)) as both,
        ThreadPoolExecutor(1) as thread,
    ):
        near, far = callers(both, "ann", "acme")
        near.subscribe([], "all")
        stream, done = far.stream(), threading.Event()
        link.latency_s = 0.05  # So that some change comes during every confirmation.
        changes = thread.submit(change, near, callers(both, "eve", "restless")[0])
        try:
            for n in range(3):
                near.publish({"n": n})
                assert stream.data(1) == [{"n": n}]
        finally:
            done.set()
        changes.result()


def test_a_subscription_streamed_on_one_is_not_expired_by_the_other(pair):
    ann = callers(pair, "ann", "expiry")

    def exists(name):
        return ann[0].http.get(f"/v1/subscriptions/{name}").status_code == 200

    ann[0].subscribe(subscription_id="streamed", ttl_s=2)
    stream = ann[1].stream(subscription="streamed")
    ann[0].subscribe(subscription_id="idle", ttl_s=4)
    wait_until(lambda: not exists("idle"))
    assert exists("streamed")
    ann[0].publish({"still": "here"})
    assert stream.data(1) == [{"still": "here"}]
    stream.close()
    wait_until(lambda: not exists("streamed"))


def test_short_streams_on_one_keep_a_subscription_from_expiring_on_the_other(pair):
    ann = callers(pair, "ann", "polling")[0]
    ann.subscribe([], "polled", ttl_s=1.5)
    for _ in range(7):
        ann.stream(subscription="polled").close()
        time.sleep(0.55)
    wait_until(lambda: ann.http.get("/v1/subscriptions/polled").status_code == 404)


def test_a_put_that_timed_out_cannot_land_after_its_delete_was_answered(single, tmp_path):
    with (
        Tap(single.nodes[0].port) as link,
        proxies(tmp_path, single.url_at(link.own_port), single.url) as both,
    ):
        slow, quick = callers(both, "ann", "acme")
        slow.publish({})
        link.delay_from = b"Nats-Expected-Last-Sequence"
        problem(slow.http.put("/v1/policies/open", json={"group": "*"}), 503)
        problem(quick.http.delete("/v1/policies/open"), 404)
        link.resumed.set()
        wait_until(lambda: slow.http.get("/v1/policies").is_success)  # After the late append.
        assert quick.ok("GET", "/v1/policies")["items"] == []


def test_a_standby_on_the_other_takes_over_after_a_close(pair):
    ann = callers(pair, "ann", "handover")
    ann[0].subscribe()
    active = ann[0].stream(consumer="worker")
    waiting = standby(ann[1])
    ann[1].publish([{"n": n} for n in range(3)])
    active.ack(active.take(3)[1]["cursor"])
    active.close()
    assert waiting.when_ready().data(1) == [{"n": 2}]


def test_a_standby_takes_over_from_a_proxy_that_died(single, tmp_path):
    with proxies(tmp_path, single.url, single.url) as started:
        ann = callers(started, "ann", "acme")
        ann[0].subscribe()
        active = ann[0].stream(consumer="worker")
        waiting = standby(ann[1])
        ann[0].publish([{"n": n} for n in range(3)])
        active.ack(handled := active.take(3)[0]["cursor"])
        stored = [{"id": "worker", "cursor": handled}]
        wait_until(lambda: ann[1].ok("GET", "/v1/consumers")["items"] == stored)
        started[0].kill()
        assert waiting.when_ready().data(2) == [{"n": 1}, {"n": 2}]


def publish_once(caller, n):
    def attempt():
        answer = caller.http.post("/v1/events", json={"n": n}, headers={"Idempotency-Key": str(n)})
        if not answer.is_success:
            problem(answer, 503)
            assert "Retry-After" in answer.headers
        return answer.is_success

    wait_until(attempt)


def test_killing_the_leader_loses_and_repeats_nothing(tmp_path):
    def keep_publishing(caller, numbers):
        for n in numbers:
            publish_once(caller, n)
            acknowledged.append(n)

    acknowledged = []
    with Nats(tmp_path, 3) as servers, proxies(tmp_path, servers.url, servers.url) as started:
        ann = callers(started, "ann", "acme")
        ann[0].subscribe()
        leader = servers.leader()
        with ThreadPoolExecutor(4) as threads:
            jobs = [threads.submit(keep_publishing, ann[i % 2], range(i, 400, 4)) for i in range(4)]
            wait_until(lambda: len(acknowledged) >= 40)
            leader.kill()
            assert len(acknowledged) < 400
        for job in jobs:
            job.result()
        end = ann[0].publish({})["cursor"]
        first, second = (each.stream().until(end) for each in ann)
        assert first == second
        assert sorted(event["data"]["n"] for event in first) == list(range(400))


def test_a_proxy_without_the_log_closes_its_streams_and_recovers(tmp_path):
    with Nats(tmp_path) as servers, proxies(tmp_path, servers.url) as [broker]:
        ann = broker.caller("ann", "acme")
        ann.subscribe()
        stream = ann.stream()
        ann.publish({"n": 0})
        [seen] = stream.take(1)

        paused_s = time.monotonic()
        servers.nodes[0].pause()
        problem(ann.http.get("/v1/subscriptions"), 503, "log_unavailable")
        assert stream.close_code() == 1012
        assert time.monotonic() - paused_s > 8, "it must outlast an election"
        assert ann.http.get("/readyz").status_code == 503

        servers.nodes[0].resume()
        publish_once(ann, 1)
        assert ann.stream(after=seen["cursor"]).data(1) == [{"n": 1}]
        assert servers.password not in broker.output


def test_a_proxy_starts_from_the_checkpoint_of_a_trimmed_log(single, tmp_path):
    flags = "--retention-bytes", str(MIB), "--checkpoint-bytes", str(256 * KIB)
    with proxies(tmp_path, single.url, single.url, flags=flags) as started:
        ann = callers(started, "ann", "acme")
        ann[0].subscribe(subscription_id="all")
        started[1].stop()
        for _ in range(8):
            ann[0].publish([{"pad": "x" * 400_000}] * 3)

        def is_trimmed():
            with closing(ann[0].stream()) as stream:
                return stream.frame()["type"] == "gap"

        wait_until(is_trimmed)
        started[1].start()
        stream = ann[1].stream(subscription="all")
        assert stream.frame()["reason"] == "retention"
        stream.until(ann[0].publish({})["cursor"])


def test_a_proxy_outwaits_a_log_that_goes_away_while_it_starts(single, tmp_path):
    def interrupt():
        wait_until(lambda: not link.resumed.is_set())
        wait_until(lambda: "waiting for the log" in broker.output)
        link.delay_from = b"Nats-Expected-Last-Sequence"  # Its first append.
        link.resumed.set()
        wait_until(lambda: "cannot use the log" in broker.output)
        link.resumed.set()

    with Tap(single.nodes[0].port) as link, ThreadPoolExecutor(1) as thread:
        link.delay_from = b'.manifest.*","offset"'  # Its request for the checkpoint.
        broker = Broker(tmp_path, "--log", single.url_at(link.own_port))
        interrupting = thread.submit(interrupt)
        with broker:
            interrupting.result()
            publish_once(broker.caller("ann", "acme"), 0)


def test_a_proxy_that_waits_for_its_log_stops_when_told(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(WAIT_S)
        log = f"nats://127.0.0.1:{silent.getsockname()[1]}"
        command = [*COMMAND, "serve", "--dir", tmp_path / "broker", "--port", "0", "--log", log]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process, silent.accept()[0]:
            process.terminate()
            assert (process.wait(WAIT_S), process.stdout.read()) == (0, b"")


def test_serve_warns_at_start_of_a_server_that_may_not_sync(tmp_path):
    config = "listen: $NATS_LISTEN\njetstream {store_dir: $NATS_STORE_DIR}"
    with Nats(tmp_path, config=config) as servers, proxies(tmp_path, servers.url) as [broker]:
        assert "WARNING cannot confirm that NATS syncs each write" in broker.output


@pytest.fixture
def own_pair(single, tmp_path):
    with proxies(tmp_path, *[single.url_at(single.nodes[0].port)] * 2) as started:
        yield started


def test_events_that_pile_up_on_one_proxy_slow_their_publisher_on_the_other(own_pair):
    pair = own_pair
    [noisy, _], [other, _] = callers(pair, "app", "piling"), callers(pair, "app", "bystander")
    partner = callers(pair, "app", "piled-on")[1]
    branches = [[{"key": "l", "op": "contains", "val": f"b{k}"}] for k in range(200)]
    for i in range(40):  # Billions of comparisons, so the events stay unmatched.
        noisy.grant(f"p{i}", group="org:piled-on", filter=[{"or": branches}])
    partner.subscribe()
    stream = partner.stream()
    noisy.publish([{"l": [f"a{n}" for n in range(50_000)]}] * 6)
    answers = (noisy.http.post("/v1/events", json={}) for _ in range(1000))
    problem(next(each for each in answers if not each.is_success), 429, "over_matching_budget")
    other.publish({})
    stream.close()
    noisy.publish({})


def test_events_sent_by_id_through_both_at_once_are_stored_once(pair):
    ann = callers(pair, "ann", "ids")
    ann[0].subscribe()
    stream = ann[0].stream()

    def send(caller):
        batches = ([{"n": n} for n in range(start, start + 5)] for start in range(0, 96, 3))
        return sum(caller.publish(each, params={"id": "n"})["accepted"] for each in batches)

    with ThreadPoolExecutor() as threads:
        assert sum(threads.map(send, ann * 2)) == 98
    events = stream.until(ann[1].publish({})["cursor"])
    assert [each["data"]["n"] for each in events] == list(range(98))
    ann[0].ok("DELETE", "/v1/id-windows/ann")
    assert ann[1].publish({"n": 0}, params={"id": "n"})["accepted"] == 1
