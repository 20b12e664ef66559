"""A wrong clock, a full store and lost records, on JetStream."""

import asyncio
import os
import shutil
import signal

import pytest

from cluster.test_proxies import proxies
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.jetstream.layout import Names
from support.broker import Broker, problem, wait_until
from support.cases import rule
from support.clock import DAY_S, Clock
from support.contracts import Contracts, in_days, lasting_caller
from support.in_process import run
from support.metrics import Scrape
from support.nats import CONFIGS, Nats
from support.small_disk import BULK, publish_until_full
from support.stores import NatsLog


def test_lag_is_measured_past_a_record_without_entries(tmp_path, single):
    with Broker(tmp_path, "--log", single.url) as broker:
        desk, matcher = lasting_caller(broker, "desk", "acme"), broker.matcher_pids()["matcher-0"]
        desk.subscribe()
        stream = desk.stream()
        assert stream.until(desk.publish({})["cursor"]) == []
        os.kill(matcher, signal.SIGSTOP)
        try:
            desk.subscribe([], "second")  # The stream now waits for the matcher.
            waiting = desk.stream(subscription="second", standby=True)
            problem(desk.http.delete("/v1/policies/none"), 404)
            assert Scrape(desk).total("stream_lag_seconds") >= 0
            desk.publish({"n": 1})
            assert Scrape(desk).total("stream_lag_seconds") > 0
        finally:
            os.kill(matcher, signal.SIGCONT)
        assert waiting.when_ready().data(1) == [{"n": 1}]


def test_a_rewind_through_one_proxy_undoes_what_the_clock_of_another_did(tmp_path, single):
    clock = Clock(tmp_path)
    with proxies(tmp_path, single.url, single.url) as (first, second):
        contracts = Contracts(first)
        wrong = Broker(tmp_path, "--log", single.url, env=clock.env)
        shutil.copytree(first.dir, wrong.dir)
        with clock.shifted(60 * DAY_S), wrong:
            lasting_caller(wrong, "truck", "acme").publish({"n": 1})
        problem(contracts.desk.http.post("/v1/events", json={"n": 0}), 503, "time_in_doubt")
        operator = lasting_caller(second, "me", "ops")
        operator.ok("POST", "/v1/cluster/time:rewind", {"now": in_days(0)})
        contracts.desk.publish({"n": 2})
        assert contracts.replayed_to(contracts.future) == []
        assert contracts.replayed_to(contracts.present) == [1, 2]


def test_no_tenant_can_use_up_what_nats_has_left(tmp_path):
    config = (CONFIGS / "single.conf").read_text()
    config = config.replace("jetstream: enabled", "jetstream {max_file: 4MB}")
    with Nats(tmp_path, config=config) as nats, Broker(tmp_path, "--log", nats.url) as broker:
        desk, hostile = broker.caller("desk", "acme"), broker.caller("app", "rival")
        desk.grant("p", group="*")
        publish_until_full(desk)
        for size in (100_000, 10_000):
            filters = ([rule("k", "eq", f"{n}" + "x" * size)] for n in range(100))
            answers = (hostile.http.put("/v1/subscriptions/s", json=each) for each in filters)
            problem(next(each for each in answers if not each.is_success), 503, "log_full")
        desk.ok("DELETE", "/v1/policies/p")
        problem(desk.http.delete("/v1/policies/p"), 404)
        desk.ok("PUT", "/v1/blocks/thief")
        assert desk.ok("GET", "/readyz")["problems"] == ["log_full"]


def test_a_consumer_is_served_while_only_the_reserve_is_left(tmp_path, single):
    async def leave_little_room():
        async with NatsLog(single) as log:
            jetstream = (await log.client()).jetstream()
            info = await jetstream.stream_info(Names(keys.log_id).log_stream)
            await jetstream.update_stream(info.config.evolve(max_bytes=info.state.bytes * 11 // 10))

    with Broker(tmp_path, "--log", single.url) as broker:
        desk, keys = broker.caller("desk", "acme"), Folder(broker.dir).log_keys()
        desk.subscribe()
        desk.publish({"bulk": BULK})
        asyncio.run(leave_little_room())
        wait_until(lambda: desk.ok("GET", "/readyz")["status"] == "degraded")
        problem(desk.http.post("/v1/subscriptions", json=[]), 503, "log_full")
        assert desk.stream(consumer="work").data(1) == [{"bulk": BULK}]


def test_a_proxy_does_not_start_on_streams_that_were_lost_but_does_on_restored_ones(
    tmp_path, single
):
    async def delete_streams():
        async with NatsLog(single) as log:
            jetstream, names = (await log.client()).jetstream(), Names(keys.log_id)
            for name in (names.log_stream, names.chunk_stream):
                await jetstream.delete_stream(name)

    with Broker(tmp_path, "--log", single.url) as broker:
        desk, keys = broker.caller("desk", "acme"), Folder(broker.dir).log_keys()
        desk.grant("p", group="*")
        assert run("backup", tmp_path / "old", "--dir", broker.dir, "--log", single.url).status == 0
        [mark] = wait_until(lambda: list(broker.dir.glob(".log-*-mark")))
        wait_until(mark.read_bytes)
        before = mark.read_bytes()
        desk.publish({})
        wait_until(lambda: mark.read_bytes() != before)
        broker.stop()

        asyncio.run(delete_streams())
        with pytest.raises(AssertionError, match="record 1 of the log is gone"):
            broker.start()
        restore = "restore", tmp_path / "old", "--dir", tmp_path / "new", "--log", single.url
        assert run(*restore).status == 0
        broker.start()
        assert desk.ok("GET", "/v1/policies/p")
