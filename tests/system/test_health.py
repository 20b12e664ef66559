"""/readyz and the metrics tell the truth about a log that fails."""

import resource
import sqlite3
from contextlib import closing

import psutil
import pytest

from pubsub_schemas.limits import KIB
from support.broker import Broker, problem, wait_until
from support.in_process import run
from support.logs import record_of
from support.metrics import Scrape
from support.small_disk import BULK

# An event counts twice its size, so no checkpoint is due until after the records that get damaged.
CHECKPOINT_BYTES = str(13 * len(BULK))


def test_a_broker_whose_writes_fail_is_not_ready_until_they_work(tmp_path):
    if not hasattr(psutil.Process, "rlimit"):
        pytest.skip("only Linux can limit another process's files")
    with Broker(tmp_path) as broker:
        desk, nobody = broker.caller("desk", "acme"), broker.caller_with(None)
        operator = broker.caller("prometheus", "ops", roles=["operator"])
        desk.publish({"bulk": BULK})
        process, unlimited = psutil.Process(broker.process.pid), resource.RLIM_INFINITY
        process.rlimit(psutil.RLIMIT_FSIZE, (64 * KIB, unlimited))
        problem(desk.http.post("/v1/events", json={}), 503, "log_unavailable")
        assert desk.ok("GET", "/v1/policies")["items"] == []
        problem(nobody.http.get("/readyz"), 503, "log_unavailable")
        assert Scrape(operator).total("log_up") == 0

        process.rlimit(psutil.RLIMIT_FSIZE, (unlimited, unlimited))
        # It must recover with no client writing, since a load balancer would send it none.
        wait_until(lambda: nobody.http.get("/readyz").is_success)
        assert Scrape(operator).total("log_up") == 1


def alter_a_record(log, number):
    with closing(sqlite3.connect(log)) as database, database:
        database.execute("UPDATE records SET sealed = zeroblob(200) WHERE number = ?", [number])


def wipe_a_page(log, number):
    with closing(sqlite3.connect(log)) as database:
        [[sealed]] = database.execute("SELECT sealed FROM records WHERE number = ?", [number])
        [[page_bytes]] = database.execute("PRAGMA page_size")
    with log.open("r+b") as file:
        # Each page of a large value starts with the number of the next.
        middle = file.read().index(sealed[50_000:50_016])
        file.seek(middle - middle % page_bytes)
        file.write(b"\xff" * page_bytes)


@pytest.mark.parametrize("damage", [alter_a_record, wipe_a_page])
def test_a_damaged_old_record_ends_replays_for_good_and_is_reported(tmp_path, damage):
    with Broker(tmp_path, "--checkpoint-bytes", CHECKPOINT_BYTES) as broker:
        desk, nobody = broker.caller("desk", "acme"), broker.caller_with(None)
        operator = broker.caller("prometheus", "ops", roles=["operator"])
        desk.subscribe()
        cursors = [desk.publish({"n": n, "bulk": BULK})["cursor"] for n in range(8)]
        wait_until(lambda: operator.ok("GET", "/v1/log/checkpoint")["items"])
        broker.stop()
        damage(broker.dir / "log.sqlite", record_of(broker, cursors[3]))
        broker.start()

        stream = desk.stream()
        assert stream.close_code() == 4500
        # Only the next record proves one to be in the chain, so the last sound ones stay unsent.
        assert [event["data"]["n"] for event in stream.unread] in ([0], [0, 1], [0, 1, 2])
        assert nobody.ok("GET", "/readyz") == {"status": "degraded", "problems": ["log_damaged"]}
        problem(nobody.http.get("/readyz?strict=true"), 503)
        assert [Scrape(operator).total(name) for name in ("log_up", "log_damaged")] == [0, 1]
        wait_until(lambda: "log_damaged: streams cannot replay, as record" in broker.output)
        assert desk.stream(after=cursors[6]).data(1)[0]["n"] == 7


def test_a_page_that_cannot_be_trimmed_is_reported_and_retention_goes_on(tmp_path):
    with Broker(tmp_path, "--checkpoint-bytes", CHECKPOINT_BYTES) as broker:
        desk = broker.caller("desk", "acme", roles=["publish", "subscribe", "operator"])
        desk.subscribe()
        cursors = [desk.publish({"bulk": BULK})["cursor"] for _ in range(8)]
        wait_until(lambda: desk.ok("GET", "/v1/log/checkpoint")["items"])
        broker.stop()
        wipe_a_page(broker.dir / "log.sqlite", record_of(broker, cursors[1]))
        broker.flags += ["--retention-s", "1"]
        broker.start()
        wait_until(lambda: "retention_failing" in desk.ok("GET", "/readyz").get("problems", ()))
        after = desk.publish({})["cursor"]
        desk.publish({})
        wait_until(lambda: desk.stream(after=after).frame()["type"] == "gap")
    assert run("backup", tmp_path / "backup", "--dir", broker.dir).status == 0


def test_a_probe_that_is_misspelt_is_refused(common):
    problem(common.caller_with(None).http.get("/readyz?strict=yes"), 400)
