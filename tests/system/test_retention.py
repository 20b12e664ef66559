"""Checkpoints, trimming and gaps."""

import sqlite3
from contextlib import closing

from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.cursors import Cursors
from pubsub_schemas.limits import KIB, MIB
from support.broker import Broker, problem, refused_stream, wait_until
from support.cases import rule
from support.metrics import Scrape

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
        for start in ({}, {"after": cursors[3]}, {"after": cursors[17]}, {"every_s": 1, "by": "n"}):
            stream = desk.stream(**start)
            gap = stream.gap()
            assert (gap["reason"], stream.unread) == ("retention", [])
            assert [each["n"] for each in stream.data(11)] == list(range(19, 30))
        for cursor in (gap["cursor"], cursors[18]):
            assert desk.stream(after=cursor).data(1)[0]["n"] == 19
        resumed = probe.stream(subscription=probe.subscribe(start="earliest"), after=cursors[3])
        assert (resumed.gap()["reason"], resumed.data(1)[0]["n"]) == ("retention", 19)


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


def test_an_erasure_goes_with_its_last_event_and_no_reader_gets_one_meanwhile(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(12 * MIB), "--max-erasures", "1") as broker:
        desk, probe = broker.caller("desk", "acme"), broker.caller("probe", "acme")
        operator = broker.caller("olga", "cloud", roles=["operator"])
        desk.grant("p", group="org:acme")
        desk.subscribe()
        probe.subscribe()
        paused = desk.stream()  # It fills its socket and its outbox with events that will go.
        flood(desk, range(100))
        wait_until(lambda: Scrape(operator).total("streams", state="catching_up"))
        erasure = {"filter": [rule("n", "lt", 100)]}
        desk.ok("POST", "/v1/erasures", erasure)
        written = int(Scrape(operator).total("delivered_events_total"))
        assert 0 < written < 100

        def replay_meanwhile(n):
            flood(desk, range(n, n + 4))
            replay = probe.stream()
            while "events" not in (frame := replay.frame()):
                pass
            replay.close()
            assert frame["events"][0]["data"]["n"] >= 100
            return desk.http.post("/v1/erasures", json={"filter": [rule("n", "lt", 0)]})

        problem(replay_meanwhile(100), 429, "over_quota")
        last = next(n for n in range(104, 1000, 4) if replay_meanwhile(n).is_success)
        assert last >= 200, "it was dropped while some of its events were retained"
        paused.gap()
        assert [each["n"] for each in paused.data(len(paused.unread))] == list(range(written))
        assert paused.data(1)[0]["n"] >= 100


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
                whole = "SELECT max(number) FROM checkpoints WHERE part = 0"  # It is written last.
                (number,) = database.execute(whole).fetchone()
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


def test_nor_can_its_rewritten_filters_and_it_can_still_revoke(tmp_path):
    def rewrite(n):
        body = {"filter": [rule("id", "in", [f"{n}-{i:0>96}" for i in range(1000)])]}
        return loud.http.put("/v1/subscriptions/large", json=body)

    with Broker(
        tmp_path, "--retention-bytes", str(4 * MIB), "--checkpoint-bytes", "65536"
    ) as broker:
        quiet, loud = broker.caller("desk", "acme"), broker.caller("hose", "loud")
        quiet.subscribe()
        quiet.publish({"n": 0})
        answers = [rewrite(n) for n in range(60)]
        assert all(answer.is_success for answer in answers[:30])
        problem(answers[-1], 429, "over_log_share")
        loud.ok("PUT", "/v1/blocks/driver")
        broker.stop()
        broker.start()
        problem([rewrite(n) for n in range(60, 64)][-1], 429, "over_log_share")
        quiet.publish({"n": 1})
        assert quiet.stream().data(2) == [{"n": 0}, {"n": 1}]


def test_a_consumer_that_resumes_on_a_new_subscription_gets_a_gap(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB)) as broker:
        desk = broker.caller("desk", "acme")
        first = desk.subscribe()
        stream = desk.stream(consumer="c")
        stream.ack(acked := desk.publish({"n": -1})["cursor"])
        wait_until(lambda: desk.ok("GET", "/v1/consumers")["items"])
        stream.close()
        desk.ok("DELETE", f"/v1/subscriptions/{first}")
        flood(desk, range(30))
        wait_until(lambda: earliest(desk) == 19)
        resumed = desk.stream(consumer="c", subscription=desk.subscribe(start="earliest"))
        decode = Cursors(Folder(broker.dir).log_keys().cursor_key).decode
        assert decode(resumed.ready["cursor"], "").position == decode(acked, "").position
        assert (resumed.gap()["reason"], resumed.data(1)[0]["n"]) == ("retention", 19)
