"""Streams with `every_s`, through a real broker."""

import random
import threading
import time

import pytest

from pubsub_schemas.times import SECOND_NS, format_time, parse_time
from support.broker import Broker, refused_stream, wait_until
from support.cases import rule
from support.clock import DAY_S, Clock
from support.contracts import ROLES, in_days
from support.logs import record_of
from support.small_disk import broker_on_small_disk, publish_until_full
from support.sse import EventStream
from support.throttles import start_of_window, throttled

END = {"end": True}  # It has no key, so it always comes.
KEYS = ["a", "b", "1", 1, 1.0, 2.5, True, None, "tab\tand\nline", "é", {"x": 1}, 2**60, 2**60 + 1]


@pytest.fixture
def acme(orgs):
    return orgs("truck", "acme")


@pytest.fixture
def shop(orgs):
    made = orgs("app", "shop")
    made.org = orgs.name("shop")
    made.subscribe(start="earliest")
    return made


def random_event(rng, keys):
    ids = rng.choice([rng.choice(keys)] * 8 + [rng.sample(keys, 3), []])
    return {"n": rng.randrange(10), **({} if rng.random() < 0.03 else {"id": ids})}


def publish_for(seconds, publishers, rng, keys=KEYS, most=30):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        events = [random_event(rng, keys) for _ in range(rng.randint(1, most))]
        rng.choice(publishers).publish(events)
        time.sleep(rng.random() * 0.05)


def data_until(stream, cursor):
    return [each["data"] for each in stream.until(cursor)]


def test_streams_of_every_kind_get_what_the_plain_definition_gives(orgs, acme):
    shop, rival = orgs("app", "shop"), orgs("truck", "rival")
    for each in (acme, rival):
        each.grant("p", group=f"org:{orgs.name('shop')}")
    for n in range(8):  # These are spread over both matchers.
        shop.subscribe([rule("n", "in", [n, n + 1])], f"s{n}")
    kinds = [{}, {"subscription": "s3"}, {"consumer": "c"}, {"delay_s": 1}]
    kinds += [{"shard": f"{n}/2", "by": "id"} for n in range(2)]
    cases = [(1, kind) for kind in kinds] + [(2, {}), (2, {"subscription": "s3"})]
    live = [shop.stream(**{**kind, "every_s": every_s, "by": "id"}) for every_s, kind in cases]
    events = EventStream(shop, every_s=1, by="id")
    publish_for(2.5, [acme, rival, shop], random.Random(1))
    ends = {shop.publish({"n": 3, "id": f"end{n}"})["cursor"] for n in range(2)}  # One a shard.

    def so_far(stream):
        got = stream.take(1)
        while got[-1]["cursor"] not in ends:
            got += stream.take(1)
        return [{**each, "subscriptions": sorted(each["subscriptions"])} for each in got]

    for (every_s, kind), stream in zip([*cases, cases[0]], [*live, events], strict=True):
        plain = {name: value for name, value in kind.items() if name != "consumer"}
        matches = so_far(shop.stream(**plain))
        expected = throttled(matches, every_s, "id")
        assert 5 < len(expected) < len(matches)
        assert so_far(stream) == expected, (every_s, kind)
        assert so_far(shop.stream(**{**plain, "every_s": every_s, "by": "id"})) == expected


def test_a_stream_that_is_cut_anywhere_resumes_as_if_unbroken(shop):
    publish_for(1.1, [shop], random.Random(2), keys=list("abcdef"), most=2)
    end = shop.publish(END)["cursor"]
    matches, unbroken = shop.stream().until(end), shop.stream(every_s=1, by="id").until(end)
    assert unbroken == throttled(matches, 1, "id")
    for n, event in enumerate(matches):  # Any cursor will do, even that of a superseded event.
        resumed = shop.stream(every_s=1, by="id", after=event["cursor"])
        assert resumed.until(end) == [each for each in unbroken if each in matches[n + 1 :]]


def test_no_cursor_passes_an_event_that_is_held(shop):
    every_s = next(each for each in range(3600, 7200) if -time.time() % each > 600)
    hour = {"every_s": every_s, "by": "id"}
    stream = shop.stream(**hour)
    shop.publish([{"id": "a", "n": 1}, {"id": "a", "n": 2}])
    late = shop.stream(**hour)
    frames = [stream.ready, late.ready, stream.frame(), late.frame()]
    assert [frame["type"] for frame in frames[2:]] == ["position"] * 2
    for frame in frames:
        assert [each["n"] for each in shop.stream(after=frame["cursor"]).data(2)] == [1, 2]


def test_a_consumer_goes_on_from_its_ack(shop):
    shop.publish([{"id": each, "n": n} for n in range(2) for each in "abc"])
    first = shop.stream(consumer="c", every_s=1, by="id")
    first.ack(first.take(1)[0]["cursor"])
    wait_until(lambda: [each["id"] for each in shop.ok("GET", "/v1/consumers")["items"]] == ["c"])
    first.close()
    second = shop.stream(consumer="c", every_s=1, by="id")
    assert second.data(2) == [{"id": "b", "n": 1}, {"id": "c", "n": 1}]


def test_a_change_of_rules_within_a_window_applies_to_all_of_it(orgs, shop):
    names = ["kept", "revoked", "erased", "expired", "suspended"]
    owners = {name: orgs("truck", name) for name in names}
    stream = shop.stream(every_s=3, by="id")
    end_s = start_of_window(3)
    for name, owner in owners.items():
        expires = format_time(int((end_s - 0.5) * SECOND_NS)) if name == "expired" else None
        owner.grant("first", group=f"org:{shop.org}", filter=[rule("n", "eq", 1)])
        owner.grant("second", group=f"org:{shop.org}", filter=[rule("n", "eq", 2)], expires=expires)
        owner.publish([{"id": "a", "n": n, "of": name} for n in (1, 2)])
    owners["revoked"].ok("DELETE", "/v1/policies/second")
    owners["erased"].ok("POST", "/v1/erasures", {"filter": [rule("n", "eq", 2)]})
    owners["suspended"].ok("PUT", f"/v1/partners/{shop.org}", {"suspended": True})
    got = data_until(stream, shop.publish(END)["cursor"])
    lasts = [("kept", 2), ("revoked", 1), ("erased", 1), ("expired", 1)]
    assert [(each["of"], each["n"]) for each in got] == lasts


def test_a_window_that_is_being_sent_is_decided_again_after_an_erasure(acme, shop):
    acme.grant("p", group=f"org:{shop.org}")
    start_of_window(2)
    for n in range(30):  # These are more than the socket and the outbox take.
        acme.publish([{"bulk": "x" * 100_000, "n": n}] * 8)
    acme.publish([{"id": "a", "n": 1}, {"id": "a", "n": 2}])
    end = shop.publish(END)["cursor"]
    stream = shop.stream(every_s=2, by="id")
    stream.take(1)
    acme.ok("POST", "/v1/erasures", {"filter": [rule("id", "eq", "a"), rule("n", "eq", 2)]})
    got = data_until(stream, end)
    assert (len(got), got[-1]) == (240, {"id": "a", "n": 1})


def test_a_run_of_rule_changes_does_not_keep_a_stream_from_sending(acme, shop):
    acme.grant("p", group=f"org:{shop.org}")
    for start in range(0, 20_000, 1000):
        acme.publish([{"id": n % 50, "n": n} for n in range(start, start + 1000)])
    end, done = shop.publish(END)["cursor"], threading.Event()
    expected = throttled(shop.stream().until(end), 2, "id")

    def rewrite():
        while not done.is_set():
            since = format_time(time.time_ns())
            acme.grant("q", group=f"org:{shop.org}", filter=[rule("x", "eq", 1)], since=since)

    (rewriting := threading.Thread(target=rewrite)).start()
    try:
        assert shop.stream(every_s=2, by="id").until(end) == expected
    finally:
        done.set()
        rewriting.join()


def test_keys_are_what_the_view_shows(acme, shop):
    fields = ["n", {"path": "lat", "round": 0}, {"path": "truck", "pseudonym": "trucks"}]
    acme.grant("p", group=f"org:{shop.org}", fields=fields)
    rows = [(51.1, "x"), (51.2, "y"), (52.9, "x"), (53.1, "x")]
    acme.publish([{"n": n, "lat": lat, "truck": t, "driver": n} for n, (lat, t) in enumerate(rows)])
    end = shop.publish(END)["cursor"]
    for by, lasts in [("lat", [1, 3]), ("truck", [1, 3]), ("n", [0, 1, 2, 3]), ("driver", [])]:
        assert [each["n"] for each in data_until(shop.stream(every_s=1, by=by), end)] == lasts


def test_with_a_delay_a_window_comes_that_long_after_its_end(shop):
    stream = shop.stream(every_s=1, by="id", delay_s=1.5)
    shop.publish([{"id": "a", "n": 1}, {"id": "a", "n": 2}])
    [event] = stream.take(1)
    assert event["data"]["n"] == 2
    assert time.time() >= parse_time(event["time"]) // SECOND_NS + 1 + 1.5


@pytest.mark.parametrize(
    ("query", "field"),
    [
        *[({"every_s": each, "by": "id"}, "every_s") for each in ("0", "-1", "0.5", "x", "")],
        ({"every_s": 10**9, "by": "id"}, "every_s"),
        ({"every_s": 1}, "by"),
        ({"every_s": 1, "by": ""}, "by"),
        ({"every_s": 1, "by": "id", "shard": "2/2"}, "shard"),
    ],
)
def test_a_bad_throttle_is_refused(shop, query, field):
    assert refused_stream(shop, 400, **query)["field"] == field


def test_more_keys_than_fit_in_memory_and_a_kill_change_nothing(tmp_path):
    with Broker(tmp_path, "--max-throttle-bytes", "8192") as broker:
        desk = broker.caller("desk", "acme")
        desk.subscribe()
        publish_for(1.2, [desk], random.Random(3), keys=list(range(150)), most=60)
        first = desk.stream(every_s=1, by="id").take(50)
        start_of_window(1)
        end = desk.publish([{"id": 1}, {"id": 1}, END])["cursor"]
        broker.kill()  # That window has no record after it.
        broker.start()
        rest = desk.stream(every_s=1, by="id", after=first[-1]["cursor"]).until(end)
        assert first + rest == throttled(desk.stream().until(end), 1, "id")


def test_one_record_ends_a_window_and_only_if_a_stream_holds_something(tmp_path):
    with Broker(tmp_path) as broker:
        desks = [broker.caller("desk", f"org{n}") for n in range(3)]
        for desk in desks:
            desk.subscribe([rule("id", "exists", True)])
        streams = [desk.stream(every_s=1, by="id") for desk in desks for _ in range(3)]
        desks[0].grant("p", group="*")

        def publish(event):
            return record_of(broker, desks[0].publish(event)["cursor"])

        unmatched = publish({})
        time.sleep(2.2)
        assert publish({"id": "a"}) == unmatched + 1
        assert [stream.data(1) for stream in streams] == [[{"id": "a"}]] * 9
        assert publish({}) == unmatched + 3


def test_a_window_that_a_wrong_clock_dated_ends_after_a_rewind(tmp_path):
    clock = Clock(tmp_path)
    with Broker(tmp_path, "--clock-settle-s", "1", env=clock.env) as broker:
        desk = broker.caller("desk", "acme", roles=ROLES, valid_for_s=10 * DAY_S)
        desk.subscribe()
        with clock.shifted(DAY_S):
            broker.stop()
            broker.start()
            desk.grant("ahead", group="org:shop")
        desk.publish([{"id": "a", "n": 1}, {"id": "a", "n": 2}])
        stream = desk.stream(every_s=1, by="id")
        time.sleep(1.2)
        desk.publish({"id": "a", "n": 3})  # The log's time stands still, so the window is open.
        desk.ok("POST", "/v1/cluster/time:rewind", {"now": in_days(0)})
        assert stream.data(1) == [{"id": "a", "n": 3}]


def test_a_window_ends_although_the_disk_is_full(tmp_path):
    with broker_on_small_disk(tmp_path, 16) as broker:
        desk = broker.caller("desk", "acme")
        desk.subscribe()
        count = publish_until_full(desk)
        assert desk.stream(every_s=1, by="n").data(count)[-1]["n"] == count - 1
