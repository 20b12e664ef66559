"""Indexes through real brokers. test_queries.py compares their answers with a plain scan."""

import pytest

from pubsub_proxy.indexes.indexer import RECENT_MAX, UNSAVED_BYTES_MAX
from pubsub_schemas.limits import MIB
from support.broker import Broker, problem, wait_until
from support.cases import rule
from support.in_process import run
from support.logs import record_of, sql
from support.queries import data, index

TRUCKS = 250
REQUESTS = 2 * RECENT_MAX // TRUCKS
RARE = [rule("truck", "eq", "rare")]
OWN_GOODS = [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]


def fill(publisher, name="rare"):
    """The rare truck, which is shop's, reports first and last. Returns a cursor in between."""
    cursors = []
    publisher.publish({"truck": name, "customer": "shop", "n": 0})
    for n in range(REQUESTS):
        events = [{"truck": each, "customer": "mart", "n": n} for each in range(TRUCKS)]
        cursors.append(publisher.publish(events)["cursor"])
    publisher.publish({"truck": name, "customer": "shop", "n": 1})
    return cursors[REQUESTS // 4]


def numbers(events):
    return [each["n"] for each in events]


def segments(broker):
    return set(broker.dir.glob("indexes/*/*"))


def test_an_index_is_put_read_listed_and_deleted_by_its_own_org_alone(orgs):
    acme, shop = orgs("desk", "acme"), orgs("desk", "shop")
    made = acme.http.put(route := "/v1/indexes/trucks", json={"path": "truck"})
    assert (made.status_code, made.headers["Location"]) == (201, route)
    wait_until(lambda: acme.ok("GET", route)["ready"])
    stored = acme.ok("GET", route)
    assert stored == {"name": "trucks", "path": "truck", "ready": True}
    assert acme.http.put(route, json=stored).headers["ETag"] == made.headers["ETag"]
    assert acme.ok("GET", "/v1/indexes")["items"] == [stored]
    assert shop.ok("GET", "/v1/indexes")["items"] == []
    problem(shop.http.delete(route), 404)

    assert acme.ok("PUT", route, {"path": "units[0]"})["warnings"][0]["code"] == "odd_path"
    problem(acme.http.delete(route, headers={"If-Match": made.headers["ETag"]}), 412)
    acme.ok("DELETE", route)
    problem(acme.http.get(route), 404)


@pytest.mark.parametrize("body", [{}, {"path": 7}, {"path": "a..b"}, {"path": "$sender"}, []])
def test_a_bad_definition_is_refused(orgs, body):
    problem(orgs("desk", "acme").http.put("/v1/indexes/x", json=body), 400)


def test_an_org_may_have_only_max_indexes(orgs):
    acme = orgs("desk", "acme")
    index(acme, *"abcdefgh")
    problem(acme.http.put("/v1/indexes/i", json={"path": "i"}), 429)
    acme.ok("PUT", "/v1/indexes/a", {"path": "i"})
    for name in "abcdefgh":
        acme.ok("DELETE", f"/v1/indexes/{name}")


def test_after_a_crash_queries_and_replays_read_only_what_indexes_propose(tmp_path):
    """A damaged record that none of them needs shows whether they read it."""
    with Broker(tmp_path, "--checkpoint-bytes", "1") as broker:
        acme = broker.caller("truck", "acme")
        acme.grant("p", group="*", filter=OWN_GOODS)
        index(acme, "truck", "customer")
        damaged = record_of(broker, fill(acme))
        other = broker.caller("truck", "other")
        for _ in range(UNSAVED_BYTES_MAX // MIB + 4):  # So that every index saves what it has.
            other.publish([{"bulk": "x" * (MIB // 8)}] * 8)
        broker.kill()
        # A start reads only what follows the checkpoint, so one is needed.
        while True:
            index(broker.start().caller("truck", "acme"), "truck", "customer")
            broker.stop()
            whole = "SELECT 1 FROM checkpoints WHERE part = 0 AND number > ?"
            if sql(broker.dir, whole, damaged + 1):
                break
        sql(broker.dir, "UPDATE records SET sealed = zeroblob(100) WHERE number = ?", damaged)
        broker.start()

        acme, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
        index(acme, "truck", "customer")
        assert numbers(data(acme, "search", filter=RARE)) == [0, 1]
        assert numbers(data(shop, "search", order="newest")) == [1, 0]
        assert numbers(data(shop, "latest", by="truck")) == [1]
        for caller, wanted in (acme, RARE), (shop, []):
            stream = caller.stream(subscription=caller.subscribe(wanted, start="earliest"))
            assert numbers(stream.data(2)) == [0, 1]
        acme.publish({"truck": "rare", "customer": "shop", "n": 2})
        assert numbers(stream.data(1)) == [2]

        acme.ok("DELETE", "/v1/indexes/truck")
        problem(acme.http.post("/v1/events:search", json={"filter": RARE}), 503, "log_damaged")


def test_a_restored_log_gets_an_index_of_its_own_history(tmp_path):
    with Broker(tmp_path) as broker:
        index(acme := broker.caller("truck", "acme"), "truck")
        backup = run("backup", tmp_path / "copy", "--dir", broker.dir, "--url", broker.url)
        assert backup.status == 0
        fill(acme, "undone")
        wait_until(lambda: len(segments(broker)) >= 1)
        broker.stop()
        stale = {file: file.read_bytes() for file in segments(broker)}
        (broker.dir / "log.sqlite").unlink()
        assert run("restore", tmp_path / "copy", "--dir", broker.dir).status == 0
        fill(broker.start().caller("truck", "acme"))
        broker.stop()
        for file in segments(broker):  # The host puts back the files of the undone history.
            file.unlink()
        for file, content in stale.items():
            file.write_bytes(content)

        index(acme := broker.start().caller("truck", "acme"), "truck")
        assert numbers(data(acme, "search", filter=RARE)) == [0, 1]
        assert not segments(broker) & stale.keys()
