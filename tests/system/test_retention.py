"""Checkpoints, trimming, gaps, and a disk that fills."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from pubsub_proxy.folder import Folder
from pubsub_schemas.limits import KIB, MIB
from support.broker import Broker, problem, refused_stream, wait_until

BULK = "x" * 100_000


def flood(publisher, numbers):
    return [publisher.publish({"n": n, "bulk": BULK})["cursor"] for n in numbers]


def earliest(caller):
    """The number of the oldest event that is retained. The log must end with one."""
    stream = caller.stream(subscription=caller.subscribe(start="earliest"))
    frame = stream.frame()
    stream.close()
    return frame["events"][0]["data"]["n"] if frame["type"] == "events" else -1


def test_size_drops_the_oldest_and_says_so_once(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB)) as broker:
        desk, probe = broker.caller("desk", "acme"), broker.caller("probe", "acme")
        desk.grant("p", group="org:acme")
        desk.subscribe()
        cursors = flood(desk, range(30))
        wait_until(lambda: earliest(probe) == 19)
        for start in ({}, {"after": cursors[3]}, {"after": cursors[17]}):
            stream = desk.stream(**start)
            gap = stream.gap()
            assert (gap["reason"], stream.unread) == ("retention", [])
            assert [each["n"] for each in stream.data(11)] == list(range(19, 30))
        for cursor in (gap["cursor"], cursors[18]):
            assert desk.stream(after=cursor).data(1)[0]["n"] == 19


def test_a_reader_that_pauses_past_retention_gets_a_gap_in_its_place(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB)) as broker:
        desk, probe = broker.caller("desk", "acme"), broker.caller("probe", "acme")
        desk.grant("p", group="org:acme")
        desk.subscribe()
        stream = desk.stream()
        flood(desk, range(300))
        wait_until(lambda: earliest(probe) == 289)
        stream.gap()
        before = [each["n"] for each in stream.data(len(stream.unread))]
        assert before == list(range(len(before)))
        assert [each["n"] for each in stream.data(11)] == list(range(289, 300))


def test_age_drops_events_and_nothing_else(tmp_path):
    with Broker(tmp_path, "--retention-s", "1") as broker:
        desk, gone = broker.caller("desk", "acme"), broker.caller("gone", "acme")
        desk.grant("p", group="org:shop", fields=["n"])
        desk.subscribe([], "s")
        desk.ok("PUT", "/v1/blocks/gone")
        keyed = {"headers": {"Idempotency-Key": "k"}}
        unread, read = desk.publish({"n": 0})["cursor"], desk.publish({"n": 1}, **keyed)["cursor"]
        desk.stream(consumer="work").ack(read)
        paths = [
            "/v1/" + each for each in ("policies", "subscriptions", "blocks", "audit", "consumers")
        ]
        wait_until(lambda: desk.ok("GET", "/v1/consumers")["items"])
        before = [desk.ok("GET", path) for path in paths]
        wait_until(lambda: desk.stream(after=unread).frame()["type"] == "gap")
        wait_until(
            lambda: desk.stream(after=desk.stream().gap()["cursor"]).frame()["type"] != "events"
        )
        broker.kill()
        broker.start()
        assert [desk.ok("GET", path) for path in paths] == before
        assert desk.publish({"n": 1}, **keyed) == {"accepted": 1, "cursor": read, "duplicate": True}
        problem(gone.http.get("/v1/whoami"), 401, "blocked")
        up_to_date = [desk.stream(after=read), desk.stream(consumer="work")]
        desk.publish({"n": 2})
        assert [stream.data(1) for stream in up_to_date] == [[{"n": 2}]] * 2


def test_a_start_reads_nothing_from_before_the_checkpoint(tmp_path):
    with Broker(tmp_path, "--checkpoint-bytes", str(64 * KIB)) as broker:
        desk = broker.caller("desk", "acme")
        desk.subscribe([], "s")
        cursors = flood(desk, range(5))

        def has_checkpoint():
            broker.stop()
            with closing(sqlite3.connect(broker.dir / "log.sqlite")) as database, database:
                (number,) = database.execute("SELECT max(number) FROM checkpoints").fetchone()
                if found := (number or 0) >= 3:
                    database.execute("DELETE FROM records WHERE number <= 2")
            broker.start()
            return found

        wait_until(has_checkpoint)
        assert desk.stream(after=cursors[3]).data(1)[0]["n"] == 4
        # No trim record covers what the host dropped, so it is a fault, and not a gap.
        assert desk.stream(standby=True).close_code() == 4500
        refusal = refused_stream(desk, 503, "log_damaged", after=cursors[0])
        assert "record 2 of the log is missing" in refusal["detail"]


def test_one_orgs_flood_cannot_push_out_anothers_recent_events(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB)) as broker:
        quiet, loud = broker.caller("desk", "acme"), broker.caller("hose", "loud")
        quiet.subscribe()
        quiet.publish({"n": 0})
        answers = [loud.http.post("/v1/events", json={"bulk": BULK}) for _ in range(15)]
        assert [answer.status_code for answer in answers] == [200] * 10 + [429] * 5
        problem(answers[-1], 429, "over_log_share")
        quiet.publish({"n": 1})
        assert quiet.stream().data(2) == [{"n": 0}, {"n": 1}]


@pytest.fixture
def on_small_disk(tmp_path):
    """Gives a broker whose folder is a file system of 16 MiB, and the path to that from outside."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    mount = "mount -t tmpfs -o size=16m small"
    if (
        not shutil.which("unshare")
        or subprocess.run([*unshare, *mount.split(), tmp_path]).returncode
    ):
        pytest.skip("a small disk needs Linux's mount namespaces")
    Folder(keys := tmp_path / "keys").fill()
    shutil.copytree(keys, folder := tmp_path / "broker")
    script = f'{mount} "$1" && cp -a "$0"/. "$1" && shift && exec "$@"'
    return lambda *flags: Broker(
        tmp_path, *flags, under=[*unshare, "sh", "-c", script, keys, folder]
    )


def publish_until_refused(publisher):
    for n in range(1000):
        if not (
            answer := publisher.http.post("/v1/events", json={"n": n, "bulk": BULK})
        ).is_success:
            assert answer.headers["Retry-After"]
            return n, problem(answer, 503)["code"]
    raise AssertionError("the disk never filled")


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(on_small_disk):
    with on_small_disk() as broker:
        desk = broker.caller("desk", "acme")
        desk.subscribe([], "s")
        desk.publish({"n": -1})
        filler = Path(f"/proc/{broker.process.pid}/root{broker.dir}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(16 * MIB))
        stored, _ = publish_until_refused(desk)
        assert desk.ok("GET", "/v1/subscriptions/s")["id"] == "s"
        stream = desk.stream(consumer="work")
        assert [each["n"] for each in stream.data(1 + stored)] == list(range(-1, stored))
        filler.unlink()
        wait_until(lambda: desk.http.post("/v1/events", json={"n": "again"}).is_success)
        assert stream.data(1) == [{"n": "again"}]


def test_a_log_that_fills_its_disk_leaves_room_to_revoke_and_to_trim(on_small_disk):
    with on_small_disk("--retention-s", "6") as broker:
        desk = broker.caller("desk", "acme")
        desk.grant("p", group="*")
        assert publish_until_refused(desk)[1] == "log_full"
        desk.ok("DELETE", "/v1/policies/p")
        wait_until(lambda: desk.http.post("/v1/events", json={"bulk": BULK}).is_success)
