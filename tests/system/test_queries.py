"""`search`, `latest` and `from`, through real brokers."""

import csv
import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import pytest

from pubsub_policy.access import Context, Envelope, Erasure, Subscriber, view_of
from pubsub_policy.audience import parse_audience
from pubsub_policy.partners import Partner, read_partner, updated
from pubsub_policy.policies import parse_policy
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.log.cursors import Cursors
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB, MIB, UNLIMITED
from pubsub_schemas.times import SECOND_NS, format_time, parse_time
from support import sharing
from support.broker import Broker, problem, refused_stream, wait_until
from support.cases import rule, shared_file
from support.in_process import run
from support.logs import sql
from support.queries import data, index, items, pages, scanned

BULK = "x" * 100_000


class Mirror:
    """Does random things to a broker, and keeps what the plain rules need to know of them."""

    def __init__(self, broker, rng):
        self.rng, self.keys = rng, Folder(broker.dir).log_keys()
        readers = [each for each in sharing.READERS if not each.anonymous]
        self.callers = {who: broker.caller(who.name, who.org, who.groups) for who in readers}
        self.senders = {org: Identity(org, "x", frozenset(["ops"])) for org in ("acme", "shop")}
        self.operator, self.streams = broker.caller("ops", "ops", roles=["operator"]), {}
        for org, who in self.senders.items():
            own = self.callers[who].subscribe([rule("$publisher", "eq", org)])
            self.streams[org] = self.callers[who].stream(subscription=own)
        self.log, self.policies, self.partners, self.stored, self.erasures = [], {}, {}, {}, []

    def position(self, cursor):
        return Cursors(self.keys.cursor_key).decode(cursor, "").position

    def publish(self):
        rng, org = self.rng, self.rng.choice(["acme", "acme", "shop"])
        groups = [sharing.group(rng)] if rng.random() < 0.15 else []
        events = [sharing.event(rng) for _ in range(rng.choice([1, 1, 3, 12]))]
        events[0]["bulk"] = BULK[: rng.choice([0, 0, 0, 40_000, 100_000])]
        post = partial(
            self.callers[self.senders[org]].http.post, json=events, params={"to": groups}
        )
        wait_until(lambda: post("/v1/events").is_success)  # It may be over its share for a moment.
        to = frozenset(parse_audience(each, org) for each in groups) or None
        for got, event in zip(self.streams[org].take(len(events)), events, strict=True):
            place = parse_time(got["time"]), to, self.position(got["cursor"])
            self.log.append((Envelope(self.senders[org].owner, *place), event))

    def change_rules(self):
        rng, org = self.rng, self.rng.choice(["acme", "acme", "acme", "shop"])
        owner, name = self.callers[self.senders[org]], f"p{rng.randrange(4)}"
        stored = owner.grant(name, **rng.choice([{}, {"since": None}]) | sharing.policy(rng))
        key = self.keys.pseudonym_key(org)
        self.policies[org, name] = parse_policy(stored, org, UNLIMITED, pseudonym_key=key)

        other = rng.choice([each for each in sharing.ORGS if each != org])
        entry = sharing.partner(rng) | {"since": rng.choice([None, self.some_time()])}
        owner.ok("PUT", f"/v1/partners/{other}", entry)
        request = read_partner(entry, UNLIMITED)
        self.stored[org, other] = updated(self.stored.get((org, other)), request, 0)
        self.partners[org, other] = Partner(org, self.stored[org, other], entry["suspended"])
        if rng.random() < 0.2:
            erased = [rule("truck", "eq", rng.choice(sharing.TRUCKS))]
            owner.ok("POST", "/v1/erasures", {"filter": erased})
            self.erasures.append(Erasure(org, parse_filter(erased), self.log[-1][0].position))

    def some_time(self):
        return format_time(self.rng.choice(self.log)[0].time_ns)

    def check_a_query(self):
        """Returns its number of items."""
        rng, who = self.rng, self.rng.choice(list(self.callers))
        rules = list(self.policies.values()), Subscriber(who)
        context = Context(self.partners, self.erasures, time.time_ns())

        def probe():
            envelope, event = rng.choice(self.log)
            view = view_of(*rules, envelope, event, context)
            sample = {**(view.cut(event) if view else event), "bulk": []}
            return rng.choice([[], sharing.probe_of(rng, sample)])

        query = {"filter": probe(), "limit": rng.choice([2, 7, 1000])}
        if rng.random() < 0.5:
            query |= {"by": rng.choice(["truck", "lat", "load.id", "$sender"]), "having": probe()}
        else:
            period = zip(
                ("from", "until"), sorted([self.some_time(), self.some_time()]), strict=True
            )
            query |= dict(rng.sample(list(period), rng.randrange(3)))
            query["order"] = rng.choice(["oldest", "newest"])
        while True:
            got = items(self.callers[who], "latest" if "by" in query else "search", **query)
            found = [(self.position(each["cursor"]), each["data"]) for each in got]
            if found == scanned(query, self.log, *rules, context):
                break
            wait_until(self.follow_trims)  # Only a trim that the mirror has yet to see may differ.
        assert all(("sender" in each) == (each["publisher"] == who.org) for each in got)
        return len(got)

    def check_a_replay(self):
        """Returns its number of events."""
        who = self.rng.choice(list(self.callers))
        rules = list(self.policies.values()), Subscriber(who)
        wanted = [rule("truck", "in", self.rng.sample(sharing.TRUCKS, 2))]
        context = Context(self.partners, self.erasures, time.time_ns())
        expected = scanned({"filter": wanted}, self.log, *rules, context)
        subscription = self.callers[who].subscribe(wanted, start="earliest")
        stream = self.callers[who].stream(subscription=subscription)
        got = stream.take(len(expected))
        stream.close()
        assert [(self.position(each["cursor"]), each["data"]) for each in got] == expected
        return len(got)

    def follow_trims(self):
        """Drops from the mirror what the store has dropped, and returns whether that was any."""
        before = len(self.log)
        while True:
            number = self.log[0][0].position >> 24
            if self.operator.http.get("/v1/log/records", params={"first": number}).is_success:
                return len(self.log) < before
            self.log = [each for each in self.log if each[0].position >> 24 > number]


INDEXED = ["truck", "lat", "load.id", "load.customer"]


@pytest.mark.parametrize("paths", [[], INDEXED], ids=["unindexed", "indexed"])
def test_every_query_equals_a_plain_scan(tmp_path, paths):
    flags = "--matchers", "2", "--retention-bytes", str(MIB), "--min-retention-s", "1"
    with Broker(tmp_path, *flags) as broker:
        mirror, found = Mirror(broker, random.Random(0)), 0
        for count in (12, 60):
            for _ in range(count):
                mirror.publish()
            index(mirror.callers[mirror.senders["acme"]], *paths)
            if count > 12:
                wait_until(mirror.follow_trims)
            for _ in range(8):
                mirror.change_rules()
                found += sum(mirror.check_a_query() for _ in range(10))
        assert found > 1000


def test_every_replay_by_an_index_equals_a_plain_scan(tmp_path):
    with Broker(tmp_path, "--matchers", "2") as broker:
        mirror, found = Mirror(broker, random.Random(1)), 0
        for _ in range(60):
            mirror.publish()
        for who in mirror.senders.values():
            index(mirror.callers[who], *INDEXED)
        for _ in range(8):
            mirror.change_rules()
            found += sum(mirror.check_a_replay() for _ in range(5))
        assert found > 200


@pytest.mark.parametrize("paths", [[], ["id"]], ids=["unindexed", "indexed"])
def test_the_latest_of_each_vessel_and_one_vessels_track(orgs, paths):
    with shared_file("data/ais_nyharbor_2020-06-30.csv").open(newline="") as file:
        rows = [
            {"id": row["MMSI"], "at": row["BaseDateTime"], "lat": float(row["LAT"])}
            for row in csv.DictReader(file)
        ]
    port, pilot = orgs("feed", "port"), orgs("app", "pilot")
    port.grant("p", group=f"org:{orgs.name('pilot')}")
    for start in range(0, len(rows), 50):
        port.publish(rows[start : start + 50])
    index(port, *paths)
    last = [rows[n] for n in sorted({row["id"]: n for n, row in enumerate(rows)}.values())]
    assert data(pilot, "latest", by="id") == last
    assert len(last) == 295
    north = [rule("lat", "gt", 40.7)]
    assert data(pilot, "latest", by="id", having=north) == [r for r in last if r["lat"] > 40.7]
    track = [row for row in rows if row["id"] == rows[0]["id"]]
    vessel = [rule("id", "eq", rows[0]["id"])]
    assert data(pilot, "search", filter=vessel, order="newest", limit=7) == track[::-1]


def test_keys_are_exact_and_each_publishers_own(orgs):
    acme, shop = orgs("truck", "acme"), orgs("app", "shop")
    long = "k" * 500
    keys = [4, 4.0, "4", True, 1, None, "None", long, long + "!", long, {"a": 1}, [], [1, "x"]]
    acme.publish(
        [{"n": n, "k": key} for n, key in enumerate(keys)],
        params={"to": f"org:{orgs.name('shop')}"},
    )
    shop.publish({"n": 13, "k": 4})
    assert [each["n"] for each in data(shop, "latest", by="k")] == [1, 2, 3, 5, 6, 8, 9, 12, 13]


def test_all_pages_of_latest_are_as_of_the_first(orgs):
    acme = orgs("truck", "acme")
    acme.publish([{"k": n} for n in range(4)])
    first = acme.ok("POST", "/v1/events:latest", {"by": "k", "limit": 2})
    acme.publish([{"k": n, "is_new": True} for n in range(5)])
    second = acme.ok("POST", "/v1/events:latest", {"by": "k", "limit": 2, "after": first["next"]})
    assert [each["data"] for each in first["items"] + second["items"]] == [
        {"k": n} for n in range(4)
    ]
    assert (second["cursor"], second["next"]) == (first["cursor"], None)


def test_a_snapshot_and_then_a_stream_miss_and_repeat_nothing_across_a_kill(tmp_path):
    with Broker(tmp_path) as broker, ThreadPoolExecutor(1) as pool:
        portal, truck = broker.caller("portal", "acme"), broker.caller("truck", "acme")
        truck.grant("p", group="org:acme")
        portal.subscribe()
        sent, stop = [], threading.Event()

        def publish():
            while not stop.is_set():
                events = [{"k": n % 7, "n": n} for n in range(len(sent), len(sent) + 3)]
                with suppress(httpx.TransportError):
                    truck.publish(events, headers={"Idempotency-Key": str(len(sent))})
                    sent.extend(events)

        publishing = pool.submit(publish)
        wait_until(lambda: len(sent) > 50)
        first = portal.ok("POST", "/v1/events:latest", {"by": "k", "limit": 4})
        broker.kill()
        broker.start()
        portal = broker.caller("portal", "acme")
        rest = portal.ok("POST", "/v1/events:latest", {"by": "k", "after": first["next"]})
        stream, count = portal.stream(after=rest["cursor"]), len(sent)
        wait_until(lambda: len(sent) > count + 50)
        stop.set()
        publishing.result()
        got = [each["data"] for each in first["items"] + rest["items"]]
        got += [each["data"] for each in stream.until(truck.publish({})["cursor"])]
        assert got == sent[got[0]["n"] :]
        assert len(first["items"] + rest["items"]) == 7


def test_a_page_obeys_an_erasure_that_came_after_its_events_were_found(tmp_path):
    """The first query scans. The second goes by an index, and so gets its views as it goes."""
    costly = [[rule("text", "contains", f"b{n}")] for n in range(100)]
    slow = [{"or": [*costly, [rule("k", "exists", True)]]}, rule("fleet", "eq", 1)]
    with Broker(tmp_path, "--max-query-s", "300") as broker, ThreadPoolExecutor(1) as pool:
        acme, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
        acme.grant("p", group="org:shop")
        acme.publish([{"k": k, "fleet": 1} for k in range(2)])
        for _ in range(4):
            acme.publish([{"text": "a" * 200, "fleet": 1}] * 5000)
        for k, paths in enumerate([(), ("fleet",)]):
            index(acme, *paths)
            asked = pool.submit(lambda: (data(shop, "search", filter=slow), time.monotonic()))
            time.sleep(0.1)
            acme.ok("POST", "/v1/erasures", {"filter": [rule("k", "eq", k)]})
            erased_s = time.monotonic()
            got, answered_s = asked.result()
            assert [each["k"] for each in got] == [1][k:] or answered_s < erased_s + 0.05
        assert data(shop, "latest", by="k") == []


def test_a_delayed_query_sees_delayed_policies_and_no_recent_event(orgs):
    acme, shop = orgs("truck", "acme"), orgs("app", "shop")
    acme.grant("p", group=f"org:{orgs.name('shop')}", delay_s=3)
    acme.publish([{"k": 1, "n": 0}, {"k": 2, "n": 1}])
    time.sleep(3)
    shop.publish([{"k": 1}, {"k": 2}])
    acme.publish({"k": 1, "n": 2})
    undelayed = shop.ok("POST", "/v1/events:latest", {"by": "k", "limit": 1})
    assert data(shop, "search") == [{"k": 1}, {"k": 2}]
    old = [{"k": 1, "n": 0}, {"k": 2, "n": 1}]
    assert data(shop, "search", delay_s=3) == data(shop, "latest", by="k", delay_s=3) == old
    assert data(shop, "latest", by="k", delay_s=3, after=undelayed["next"]) == []


def test_a_stream_starts_from_a_time_unless_something_else_says_where(orgs):
    acme = orgs("truck", "acme")
    acme.subscribe()
    for n in range(4):
        acme.publish({"n": n})
    events = items(acme, "search")
    start = {"from": events[2]["time"]}
    assert acme.stream(**start).data(2) == [{"n": 2}, {"n": 3}]
    assert acme.stream(**start, after=events[0]["cursor"]).data(1) == [{"n": 1}]
    first = acme.stream(**start, consumer="c")
    first.ack(first.take(1)[0]["cursor"])
    wait_until(lambda: acme.ok("GET", "/v1/consumers")["items"])
    first.close()
    assert acme.stream(**start, consumer="c").data(1) == [{"n": 3}]
    assert refused_stream(acme, 400, **{"from": "Tuesday"})["field"] == "from"


def test_a_stream_from_a_time_to_come_gets_nothing_earlier(orgs):
    acme, start_ns = orgs("truck", "acme"), time.time_ns() + 2 * SECOND_NS
    acme.subscribe()
    stream = acme.stream(**{"from": format_time(start_ns)})
    while time.time_ns() < start_ns + SECOND_NS // 2:
        acme.publish({})
        time.sleep(0.1)
    [expected] = acme.ok("POST", "/v1/events:search", {"from": format_time(start_ns), "limit": 1})[
        "items"
    ]
    assert stream.take(1)[0]["cursor"] == expected["cursor"]


def test_a_time_or_a_page_that_retention_has_passed_gives_a_gap(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB), "--checkpoint-bytes", str(KIB)) as broker:
        acme = broker.caller("truck", "acme")
        acme.publish([{"n": -2}, {"n": -1}])
        [page, *_] = pages(acme, "search", limit=1, **{"from": "2000-01-01"})
        assert "gap" not in page
        for n in range(30):
            acme.publish({"n": n, "bulk": BULK})
        wait_until(lambda: data(acme, "search")[0]["n"] == 19)
        acme.subscribe(start="earliest")
        for _ in range(2):
            oldest = items(acme, "search")[0]
            for query in ({"from": "2000-01-01"}, {"after": page["next"]}):
                answer = acme.ok("POST", "/v1/events:search", {**query, "limit": 1})
                assert (answer["gap"], answer["items"]) == (True, [oldest])
            just_before = format_time(parse_time(oldest["time"]) - 1000)
            assert "gap" not in acme.ok("POST", "/v1/events:search", {"from": just_before})
            assert acme.stream(**{"from": just_before}).take(1)[0]["cursor"] == oldest["cursor"]
            stream = acme.stream(**{"from": "2000-01-01"})
            assert stream.gap()["reason"] == "retention"
            assert stream.take(1)[0]["cursor"] == oldest["cursor"]
            broker.stop()
            broker.start()
            acme = broker.caller("truck", "acme")


def test_a_query_past_a_limit_is_refused_and_names_no_path(tmp_path):
    limits = {
        "query-s": 2,
        "query-keys": 5,
        "query-page-bytes": 150_000,
        "query-bytes": 20_000,
        "org-queries": 1,
    }
    with Broker(tmp_path, *(f"--max-{name}={value}" for name, value in limits.items())) as broker:
        acme, other = broker.caller("truck", "acme"), broker.caller("truck", "other")
        acme.publish([{"truck": n, "bulk": BULK} for n in range(6)])
        for kind, query in ("latest", {"by": "truck", "limit": 1}), ("search", {"limit": 2}):
            answer = acme.http.post(f"/v1/events:{kind}", json=query)
            assert "truck" not in problem(answer, 413, "query_too_costly")["detail"]
        assert len(data(acme, "search", limit=1)) == 6
        problem(
            acme.http.post("/v1/events:search", json={"filter": [rule("a", "eq", BULK)]}),
            413,
            "too_large",
        )

        for _ in range(3):
            acme.publish([{"words": [f"w{n}" for n in range(20_000)]}] * 20)
        slow = {"filter": [{"or": [[rule("words", "contains", f"b{n}")] for n in range(200)]}]}
        with ThreadPoolExecutor(4) as pool:
            asked = [pool.submit(acme.http.post, "/v1/events:search", json=slow) for _ in range(4)]
            assert data(other, "search") == []
            codes = {each.result().json()["code"] for each in asked}
        assert codes == {"query_too_costly", "too_many_queries"}
        assert acme.ok("POST", "/v1/events:search", {"limit": 1})["items"]


@pytest.mark.parametrize(
    ("kind", "query", "field"),
    [
        ("search", [], "body"),
        ("search", {"by": "a"}, "by"),
        ("search", {"order": "random"}, "order"),
        ("search", {"from": "Tuesday"}, "from"),
        ("search", {"from": "2026-03-02", "until": "2026-03-01"}, "until"),
        *(("search", {"limit": limit}, "limit") for limit in (0, 1001, "5", True)),
        *(("search", {"after": after}, "after") for after in ("", "now", 5)),
        ("search", {"delay_s": 10**6}, "delay_s"),
        (
            "search",
            {"filter": [{"key": "a", "op": "eq", "ref": "subscriber.org"}]},
            "filter[0].ref",
        ),
        ("latest", {}, "by"),
        ("latest", {"by": "a..b"}, "by"),
        ("latest", {"by": "a", "having": {}}, "having"),
        ("latest", {"by": "a", "from": "2026-03-01"}, "from"),
    ],
)
def test_a_bad_query_is_refused_at_its_place(orgs, kind, query, field):
    answer = orgs("app", "acme").http.post(f"/v1/events:{kind}", json=query)
    assert problem(answer, 400)["field"] == field


def test_a_query_gets_warnings_and_a_foreign_cursor_is_refused(orgs):
    acme = orgs("app", "acme")
    [warning] = acme.ok("POST", "/v1/events:latest", {"by": "units[0]"})["warnings"]
    assert (warning["code"], warning["field"]) == ("odd_path", "by")
    answer = acme.http.post("/v1/events:search", content=json.dumps({"after": "0" * 32}))
    problem(answer, 409, "foreign_cursor")


def test_a_search_stops_reading_once_its_page_is_full(tmp_path):
    """Other orgs' events lie on both sides of a damaged record, which shows how far it reads."""
    with Broker(tmp_path, "--checkpoint-bytes", "1") as broker:
        acme, other = broker.caller("truck", "acme"), broker.caller("truck", "other")
        acme.publish({"n": 0})
        for _ in range(40):
            other.publish([{"bulk": BULK}] * 3)
        acme.publish({"n": 1})
        broker.stop()
        while not sql(broker.dir, "SELECT 1 FROM checkpoints WHERE part = 0 AND number > 30"):
            broker.start()  # A start reads only what follows the checkpoint, so one is needed.
            time.sleep(1.5)
            broker.stop()
        middle = "(SELECT max(number) / 2 FROM records)"
        sql(broker.dir, f"UPDATE records SET sealed = zeroblob(300000) WHERE number = {middle}")
        broker.start()
        acme = broker.caller("truck", "acme")
        for n, order in enumerate(["oldest", "newest"]):
            [item] = acme.ok("POST", "/v1/events:search", {"limit": 1, "order": order})["items"]
            assert item["data"] == {"n": n}
        problem(acme.http.post("/v1/events:search", json={"limit": 2}), 503, "log_damaged")


def test_a_publisher_that_keeps_changing_its_policy_does_not_stall_a_page(orgs):
    shop, rival, stop = orgs("app", "shop"), orgs("app", "rival"), threading.Event()
    policy = {"group": f"org:{orgs.name('shop')}", "since": None}
    rival.grant("p", **policy)
    rival.publish({"n": -1})
    for n in range(20):  # Matching these again takes longer than a change of the policy.
        shop.publish({"n": n, "words": [f"w{i}" for i in range(1000)]})
    tests = [[rule("words", "contains", f"b{n}")] for n in range(200)]
    slow = [{"or": [*tests, [rule("n", "exists", True)]]}]

    def keep_changing():
        while not stop.wait(0.01):
            rival.grant("p", **policy, fields=["n", "words", f"absent{time.time_ns()}"])

    with ThreadPoolExecutor(1) as pool:
        changing = pool.submit(keep_changing)
        try:
            assert [each["n"] for each in data(shop, "search", filter=slow)] == list(range(-1, 20))
        finally:
            stop.set()
        changing.result()


def test_a_query_whose_matcher_is_killed_fails_whole_and_its_repeat_is_right(tmp_path):
    with Broker(tmp_path) as broker, ThreadPoolExecutor(1) as pool:
        acme, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
        acme.grant("p", group="org:shop", fields=["k"])
        acme.publish([{"k": n, "secret": n} for n in range(3)])
        acme.ok("POST", "/v1/erasures", {"filter": [rule("k", "eq", 1)]})
        ask = partial(shop.http.post, "/v1/events:latest", json={"by": "k"})
        before = ask().json()["items"]
        assert [each["data"] for each in before] == [{"k": 0}, {"k": 2}]

        [pid] = broker.matcher_pids().values()
        os.kill(pid, signal.SIGSTOP)
        asked = pool.submit(ask)
        time.sleep(0.3)
        assert not asked.done()
        os.kill(pid, signal.SIGKILL)
        problem(asked.result(), 503, "no_matcher")
        while not (answer := ask()).is_success:  # No answer may come from a half-loaded matcher.
            problem(answer, 503, "no_matcher")
        assert answer.json()["items"] == before


def test_a_restored_log_answers_as_its_backup_did_and_refuses_later_pages(tmp_path):
    with Broker(tmp_path) as broker:
        acme, shop = broker.caller("truck", "acme"), broker.caller("app", "shop")
        acme.grant("p", group="org:shop", fields=["k", {"path": "driver", "pseudonym": "drivers"}])
        acme.publish([{"k": n % 4, "driver": f"d{n}"} for n in range(6)])
        acme.ok("POST", "/v1/erasures", {"filter": [rule("driver", "eq", "d5")]})
        queries = [("search", {"limit": 2}), ("latest", {"by": "k", "limit": 2})]
        before = [items(shop, kind, **query) for kind, query in queries]
        assert [each["data"]["k"] for each in before[1]] == [1, 2, 3, 0]
        kept = [pages(shop, kind, **query)[0]["next"] for kind, query in queries]
        assert (
            run("backup", tmp_path / "copy", "--dir", broker.dir, "--url", broker.url).status == 0
        )
        acme.publish([{"k": 8}, {"k": 9}])
        undone = [pages(shop, kind, **query)[-2]["next"] for kind, query in queries]
        broker.stop()
        (broker.dir / "log.sqlite").unlink()
        assert run("restore", tmp_path / "copy", "--dir", broker.dir).status == 0
        broker.start()
        shop = broker.caller("app", "shop")
        assert [items(shop, kind, **query) for kind, query in queries] == before
        broker.caller("truck", "other").publish([{}, {}])  # It takes the place of what was undone.
        for (kind, query), all_items, good, bad in zip(queries, before, kept, undone, strict=True):
            assert items(shop, kind, **query, after=good) == all_items[2:]
            answer = shop.http.post(f"/v1/events:{kind}", json={**query, "after": bad})
            problem(answer, 409, "foreign_cursor")
