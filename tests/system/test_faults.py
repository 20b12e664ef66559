"""Processes that die, and what is left on the disk."""

import itertools
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.link import MATCHER_NAME
from support.broker import (
    Broker,
    is_gone,
    lone_matcher,
    problem,
    refused_stream,
    wait_until,
)
from support.cases import rule

MARK = "zq7marked"


def test_sigkill_loses_nothing_acknowledged_and_nothing_is_in_clear(tmp_path):
    with Broker(tmp_path, "--matchers", "2") as broker:
        token = broker.issue(f"{MARK}-app", f"{MARK}-shop", token=True)
        shop = broker.caller_with(token)
        truck = broker.caller(f"{MARK}-truck", f"{MARK}-acme", token=True)
        policy = truck.grant(MARK, group=f"org:{MARK}-shop", fields=["n", MARK])
        shop.subscribe([rule(MARK, "eq", MARK)], MARK)
        subscriptions = shop.ok("GET", "/v1/subscriptions")
        shop.stream(ticket=(ticket := shop.ok("POST", "/v1/tickets")["ticket"]))
        errors = [
            truck.http.post("/v1/events", content=f'{{"{MARK}":1,"{MARK}":"{MARK}"}}'),
            shop.http.post("/v1/subscriptions", json=[rule(f"${MARK}", MARK, MARK)]),
            shop.http.get("/v1/whoami", headers={"Authorization": f"Bearer {token}x"}),
        ]
        counter, acknowledged, unanswered = itertools.count(), {}, []

        def send(n):
            events = [{"n": [n, i], MARK: MARK, "hidden": MARK} for i in range(5)]
            return truck.publish(events, headers={"Idempotency-Key": f"{MARK}{n}"})

        def publish_until_it_dies():
            for n in itertools.islice(counter, 10_000):
                try:
                    acknowledged[n] = send(n)
                except httpx.TransportError:
                    return unanswered.append(n)
            raise AssertionError("the broker outlived SIGKILL")

        for enough in (60, 120):
            with ThreadPoolExecutor(4) as pool:
                publishers = [pool.submit(publish_until_it_dies) for _ in range(4)]
                wait_until(lambda enough=enough: len(acknowledged) > enough)
                matchers = broker.matcher_pids().values()
                broker.kill()
            assert [each.result() for each in publishers] == [None] * 4
            wait_until(lambda matchers=matchers: all(map(is_gone, matchers)))
            files = [path for path in broker.dir.rglob("*") if path.is_file()]
            assert sum(path.stat().st_size for path in files if "sqlite" in path.name) > 10_000
            assert [path for path in files if MARK.encode() in path.read_bytes()] == []
            broker.start()

        assert truck.ok("GET", "/v1/policies")["items"] == [policy]
        assert shop.ok("GET", "/v1/subscriptions") == subscriptions
        assert send(0) == {**acknowledged[0], "duplicate": True}
        acknowledged |= {n: send(n) for n in unanswered}
        events = shop.stream().until(shop.publish({MARK: MARK})["cursor"])
        assert sorted(e["data"]["n"] for e in events) == [
            [n, i] for n in sorted(acknowledged) for i in range(5)
        ]
        assert {e["data"]["n"][0]: e["cursor"] for e in events} == {
            n: answer["cursor"] for n, answer in acknowledged.items()
        }
    said = broker.output + "".join(answer.text for answer in errors)
    assert [secret for secret in (MARK, token, ticket) if secret in said] == []


def test_an_answer_waits_for_the_disk(tmp_path):
    if shutil.which("strace") is None:
        pytest.skip("strace is not installed")
    with Broker(tmp_path) as broker:
        truck, trace = broker.caller("truck", "acme"), tmp_path / "trace"
        truck.publish({})
        calls = "trace=fsync,fdatasync,write,writev"
        command = ["strace", "-f", "-y", "-e", calls, "-o", trace, "-p", str(broker.process.pid)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
            if "attached" not in strace.stderr.readline():
                pytest.skip("strace may not attach here")
            for _ in range(5):
                truck.publish({})
            strace.terminate()
    steps = re.findall(r"(sync)\(\d+<[^>]*-wal>|writev?\(\d+<(?:socket|TCP)", trace.read_text())
    assert [step for step, _ in itertools.groupby(steps)] == ["sync", ""] * 5


def test_a_dead_matcher_is_replaced_and_nothing_is_lost_or_repeated(tmp_path):
    with Broker(tmp_path, "--matchers", "2") as broker:
        truck, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
        truck.grant("p", group="org:shop", fields=["n", "k"])
        for k in range(20):
            shop.subscribe([rule("k", "eq", k)], f"s{k}")
        stream = shop.stream()
        for n in range(90):
            if n % 30 == 10:
                victim = broker.matcher_pids()[f"matcher-{n // 30 % 2}"]
                os.kill(victim, signal.SIGSTOP)  # Batches pile up in flight.
            if n % 30 == 20:
                os.kill(victim, signal.SIGKILL)
                wait_until(lambda victim=victim: victim not in broker.matcher_pids().values())
            truck.publish([{"n": n, "k": k, "hidden": 1} for k in range(20)])
        got = [(event["data"], event["subscriptions"]) for event in stream.take(1800)]
        assert got == [({"n": n, "k": k}, [f"s{k}"]) for n in range(90) for k in range(20)]
        assert stream.until(shop.publish({"k": 0})["cursor"]) == []


def test_a_stalled_matcher_cannot_deliver_under_a_deleted_policy(broker):
    truck, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
    truck.grant("p", group="org:shop")
    shop.subscribe()
    stream, matcher = shop.stream(), broker.matcher_pids()["matcher-0"]
    os.kill(matcher, signal.SIGSTOP)
    truck.publish({"n": 1})
    own = shop.publish({"n": 2})["cursor"]
    truck.ok("DELETE", "/v1/policies/p")
    os.kill(matcher, signal.SIGCONT)
    assert stream.until(own) == []


def test_a_frozen_matcher_is_replaced_even_without_a_stream(tmp_path):
    with Broker(tmp_path, "--matcher-timeout-s", "1") as broker:
        nobody, matcher = broker.caller_with(None), broker.matcher_pids()["matcher-0"]
        os.kill(matcher, signal.SIGSTOP)
        wait_until(lambda: broker.matcher_pids()["matcher-0"] != matcher)
        assert is_gone(matcher)
        wait_until(lambda: nobody.http.get("/readyz").status_code == 200)


def test_sigterm_tells_streams_to_come_back_and_leaves_no_process(broker):
    desk = broker.caller("desk", "acme")
    desk.subscribe()
    stream, cursor = desk.stream(), desk.publish({"n": 1})["cursor"]
    broker.stop()
    assert stream.close_code() == 1012
    assert all(map(is_gone, broker.matcher_pids().values()))
    broker.start()
    desk.publish({"n": 2})
    assert desk.stream(after=cursor).data(1) == [{"n": 2}]


def test_a_cursor_exposes_a_restore(broker, tmp_path):
    desk, log = broker.caller("desk", "acme"), broker.dir / "log.sqlite"
    kept = desk.publish({"n": 1})["cursor"]
    broker.stop()
    copy = log.read_bytes()
    broker.start()
    undone = desk.publish({"n": 2})["cursor"]
    broker.stop()
    log.write_bytes(copy)
    (broker.dir / "log.sqlite-mark").unlink()
    broker.start()
    desk.publish({"n": 3})
    assert desk.stream(after=kept).ready["cursor"] == kept
    refused_stream(desk, 409, after=undone)


def test_proxy_and_matcher_run_apart_and_the_link_admits_no_tenant(tmp_path):
    folder = Folder(tmp_path / "broker")
    folder.fill()
    apart = Folder(tmp_path / "matcher")
    apart.link_trust.parent.mkdir(parents=True)
    for name in ("link_trust", "link_matcher"):
        shutil.copy(getattr(folder, name), getattr(apart, name))

    with ExitStack() as stack:

        def start_matcher(port):
            process, address = stack.enter_context(lone_matcher(apart.path, port))
            return process, int(address.partition(":")[2])

        def hello(certificate):
            context = ssl.create_default_context(cafile=folder.link_trust)
            if certificate:
                context.load_cert_chain(certificate)
            plain = socket.create_connection(("127.0.0.1", port), timeout=30)
            with (
                suppress(ssl.SSLError, ConnectionError),
                context.wrap_socket(plain, server_hostname=MATCHER_NAME) as tls,
            ):
                return tls.recv(1000)
            return b""

        matcher, port = start_matcher(0)
        flags = "--matcher-addresses", f"127.0.0.1:{port}"
        broker = stack.enter_context(Broker(tmp_path, *flags, command="proxy"))
        assert b"hello" in hello(folder.link_proxy)
        assert [hello(c) for c in (None, broker.issue("proxy", "acme"), folder.link_matcher)] == [
            b""
        ] * 3

        desk = broker.caller("desk", "acme")
        desk.subscribe()
        stream = desk.stream()
        matcher.terminate()
        assert matcher.wait() == 0
        wait_until(lambda: not desk.http.get("/readyz").is_success)
        problem(desk.http.get("/readyz"), 503)
        desk.publish({"n": 1})
        start_matcher(port)
        assert stream.data(1) == [{"n": 1}]
