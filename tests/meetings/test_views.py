"""No way of reading shows what a view hides, or lets a filter or a key probe it."""

import pytest

from meetings.deal import END, on, payloads
from mqtt.receiving import subscribe, topic_filter
from support.cases import rule
from support.queries import data

pytestmark = [pytest.mark.processes, on("sqlite", long="cluster")]

TOPIC = "trucks/7"
OWN_LOADS = [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]
FIELDS = [
    "n",
    {"path": "lat", "round": 1},
    {"path": "truck", "pseudonym": "trucks"},
    {"path": "loads", "where": OWN_LOADS, "fields": ["id"]},
]
# Each of these holds for the event as it was published.
PROBES = {
    "digits": [rule("lat", "eq", 51.94)],
    "range": [rule("lat", "gt", 51.91)],
    "name": [rule("truck", "eq", "truck-7")],
    "prefix": [rule("truck", "prefix", "truck")],
    "element": [rule("loads.id", "eq", "theirs")],
    "member": [rule("loads.customer", "eq", "rival")],
    "field": [rule("driver", "eq", "Kim")],
    "negation": [{"not": [rule("driver", "eq", "Ada")]}],
    "branch": [{"or": [[rule("n", "eq", 0)], [rule("driver", "eq", "Kim")]]}],
    "sender": [rule("$sender", "prefix", "")],
}


def event(deal, n=0, lat=51.94, theirs="theirs"):
    loads = [{"id": theirs, "customer": "rival"}, {"id": "ours", "customer": deal.shop_org}]
    return {"n": n, "lat": lat, "truck": "truck-7", "driver": "Kim", "loads": loads}


def share(deal, shows_topic):
    deal.grant(fields=[*FIELDS, "$topic"] if shows_topic else FIELDS)
    deal.hauler.ok("PUT", "/v1/indexes/topic", {"path": "$topic"})
    deal.index("lat", "truck", "loads.id", "driver")


@pytest.mark.parametrize("shows_topic", [False, True], ids=["hidden topic", "shown topic"])
def test_every_way_of_reading_gives_the_view_and_lets_filters_test_only_that(deal, shows_topic):
    share(deal, shows_topic)
    deal.hauler.publish(event(deal))
    [view] = data(deal.shop, "search")
    assert view == {"n": 0, "lat": 51.9, "truck": view["truck"], "loads": [{"id": "ours"}]}
    assert "truck" not in view["truck"]
    deal.hauler.ok("POST", "/v1/erasures", {"filter": []})
    matching = {
        "rounded": [rule("lat", "eq", 51.9)],
        "pseudonym": [rule("truck", "eq", view["truck"])],
        "kept": [rule("loads.id", "eq", "ours")],
    }
    filters = PROBES | matching | {"topic": [rule("$topic", "eq", TOPIC)]}
    wanted = {*matching, *(["topic"] if shows_topic else [])}

    clients = {name: deal.reader() for name in filters}
    for name, constraints in filters.items():
        deal.shop.subscribe(constraints, name)
        subscribe(clients[name], "end")
        subscribe(clients[name], "$from/#", content=constraints)
    stored = deal.reader()
    subscribe(stored, "end", *(f"$subscription/{name}/#" for name in filters))
    deal.shop.subscribe([rule("end", "eq", True)], "end")
    (receiver := deal.receiver()).put(deal.shop)
    deal.retain((TOPIC, event(deal)), content_type="Kim", user_properties=[("driver", "Kim")])

    suffix = f"{deal.hauler_org}/{TOPIC}" if shows_topic else deal.hauler_org
    by_id, *live = deal.due(stored, *clients.values())
    assert {each.topic for each in by_id} == {f"$subscription/{n}/{suffix}" for n in wanted}
    for name, packets in zip(filters, live, strict=True):
        assert [each.topic for each in packets] == [f"$from/{suffix}"] * (name in wanted), name
    for packet in [*by_id, *(each for packets in live for each in packets)]:
        assert (payloads([packet]), packet.content_type) == ([view], None)
        assert not packet.user_properties

    [pushed, *_] = receiver.next().frame["events"]
    streams = [deal.shop.stream(), deal.shop.stream(every_s=1, by="n")]
    for got in pushed, *(each.take(1)[0] for each in streams):
        assert (got["data"], set(got["subscriptions"])) == (view, wanted)
        assert got.get("topic") == (TOPIC if shows_topic else None)

    of_hauler = [rule("$publisher", "eq", deal.hauler_org)]
    for name, constraints in filters.items():
        views = [view] * (name in wanted)
        assert data(deal.shop, "search", filter=of_hauler + constraints) == views, name
        assert data(deal.shop, "latest", by="n", filter=constraints) == views, name
        assert data(deal.shop, "latest", by="n", having=constraints) == views, name
        assert list(deal.retained(constraints).values()) == views * shows_topic, name


def test_keys_are_those_of_the_view(deal):
    share(deal, shows_topic=False)
    deal.shop.subscribe([rule("n", "ge", 0)])
    # They differ only in what the view hides, and one request gives them all one time.
    events = [event(deal, n, 51.86 + n / 100, f"theirs-{n}") for n in range(8)]
    deal.hauler.publish(events, params={"topic": TOPIC})
    marker = {"n": 8, "lat": 0, "truck": "", "loads": {"id": ""}, "driver": "", **END}
    shown, hidden = ["lat", "truck", "loads.id"], ["driver", "$topic"]

    def numbers(stream, last):
        return [each["data"]["n"] for each in stream.until(last) if "end" not in each["data"]]

    last = deal.shop.publish(marker, params={"topic": "end"})["cursor"]
    for by in shown + hidden:
        expected = [7] if by in shown else []
        assert [each["n"] for each in data(deal.shop, "latest", by=by)] == [*expected, 8], by
        assert numbers(deal.shop.stream(every_s=1, by=by), last) == expected, by

    # These have so many keys that each shard gets one.
    with deal.reader() as own:
        for n in range(40):
            keys = {**dict.fromkeys(["lat", "truck", "driver"], n), "loads": {"id": n}}
            own.send(own.message(f"end/{n}", marker | keys, qos=0))
        own.ping()
    for by in shown + hidden:
        shards = [deal.shop.stream(shard=f"{n}/2", by=by) for n in range(2)]
        got = [[], []]
        for seen, stream in zip(got, shards, strict=True):
            while "end" not in (found := stream.data(1)[0]):
                seen.append(found["n"])
        assert sorted(got) == [[], list(range(8)) if by in shown else []], by


def test_a_topic_filter_cannot_find_a_hidden_topic(deal):
    deal.grant(fields=["n"])
    deal.retain((TOPIC, {"n": 0}))
    org = deal.hauler_org
    blind = [f"$from/{org}/{TOPIC}", f"$from/{org}/+/+", "$from/+/+/#", "$from/+/trucks/#", "#"]
    guessing, other = deal.reader(), deal.reader()
    subscribe(guessing, *blind)
    subscribe(other, "end", topic_filter("$from/#", retain_as_published=True))
    (truck := deal.truck()).publish(TOPIC, {"n": 1}, qos=0, retain=True)
    truck.ping()
    deal.retain((TOPIC, b""))

    guessed, got = deal.due(guessing, other)
    assert guessed == []
    assert payloads(got) == [{"n": 1}, {}]
    assert {(each.topic, each.retain, int(each.qos)) for each in got} == {
        (f"$from/{org}", False, 1)
    }


def test_a_retained_message_that_a_view_hides_changes_nothing_for_its_reader(deal):
    deal.grant(filter=[rule("open", "eq", True)], fields=["$topic", "n"])
    deal.retain(*((topic, {"n": 0, "open": True}) for topic in ("replaced", "cleared", "erased")))
    deal.retain(("replaced", {"n": 1}), ("cleared", b""), ("erased", {"n": 2}), ("new", {"n": 3}))
    deal.hauler.ok("POST", "/v1/erasures", {"filter": [rule("n", "eq", 2)]})
    assert deal.retained() == {topic: {"n": 0} for topic in ("replaced", "cleared", "erased")}
