"""Named consumers and shards."""

import pytest

from support.broker import Broker, problem, refused_stream, wait_until
from support.cases import rule


def publish_numbers(publisher, numbers):
    return publisher.publish([{"n": n} for n in numbers])["cursor"]


def positions(caller):
    return {each["id"]: each["cursor"] for each in caller.ok("GET", "/v1/consumers")["items"]}


def test_what_was_not_acknowledged_comes_again(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe()
    publish_numbers(desk, range(5))
    first = desk.stream(consumer="work")
    events = first.take(5)
    first.ack(events[2]["cursor"])
    first.ack(events[0]["cursor"])
    first.close()
    second = desk.stream(consumer="work")
    assert second.data(2) == [{"n": 3}, {"n": 4}]
    second.ack(events[1]["cursor"])
    second.close()
    assert desk.stream(consumer="work").ready["cursor"] == events[2]["cursor"]
    assert desk.stream(consumer="other").data(1) == desk.stream().data(1) == [{"n": 0}]


def test_a_cursor_wins_over_the_last_ack(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe()
    early, late = publish_numbers(desk, [0]), publish_numbers(desk, [1, 2])
    stream = desk.stream(consumer="work")
    stream.ack(late)
    stream.close()
    assert desk.stream(consumer="work", after=early).data(2) == [{"n": 1}, {"n": 2}]


def test_standbys_take_over_in_turn_from_the_last_ack(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe()
    active = desk.stream(consumer="work")
    second, third = (desk.stream(consumer="work", standby=True) for _ in range(2))
    publish_numbers(desk, range(6))
    active.ack(active.take(6)[1]["cursor"])
    assert third.frame() == {"type": "standby"}
    active.close()
    events = second.when_ready().take(4)
    assert [event["data"]["n"] for event in events] == [2, 3, 4, 5]
    second.ack(events[2]["cursor"])
    second.close()
    assert third.when_ready().data(1) == [{"n": 5}]


def test_a_standby_is_closed_like_any_stream(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe([], "s")
    desk.stream(consumer="work")
    standby = desk.stream(consumer="work", subscription="s", standby=True)
    desk.ok("DELETE", "/v1/subscriptions/s")
    assert standby.close_code() == 4404


def test_a_name_is_its_identitys_own(orgs):
    desk, other = orgs("desk", "acme"), orgs("other", "acme")
    desk.stream(consumer="work").ack(cursor := publish_numbers(desk, [0]))
    other.stream(consumer="work")
    assert wait_until(lambda: positions(desk)) == {"work": cursor}
    assert positions(other) == {}
    problem(other.http.delete("/v1/consumers/work"), 404)


@pytest.mark.parametrize(
    "text",
    [
        '{"type":"ack"}',
        '{"type":"ack","cursor":"%s"}' % ("0" * 32),
        '{"type":"ack","cursor":"é"}',
        "[",
        b"\0",
    ],
)
def test_a_bad_ack_closes_the_stream(orgs, text):
    stream = orgs("desk", "acme").stream(consumer="work")
    stream.websocket.send(text)
    assert stream.close_code() == 4400


def test_an_ack_needs_a_consumer(orgs):
    stream = orgs("desk", "acme").stream()
    stream.ack(stream.ready["cursor"])
    assert stream.close_code() == 4400


def test_positions_outlive_sigkill_and_are_bounded(tmp_path):
    with Broker(tmp_path, "--max-consumers", "1", "--anonymous") as broker:
        desk, nobody = broker.caller("desk", "acme"), broker.caller_with(None)
        desk.subscribe()
        desk.stream(consumer="work").ack(publish_numbers(desk, [0]))
        wait_until(lambda: positions(desk))
        broker.kill()
        broker.start()
        publish_numbers(desk, [1])
        assert desk.stream(consumer="work").data(1) == [{"n": 1}]
        refused_stream(desk, 429, "over_quota", consumer="more")
        desk.ok("DELETE", "/v1/consumers/work")
        assert desk.stream(consumer="more").data(1) == [{"n": 0}]
        refused_stream(nobody, 401, subscription=nobody.subscribe(), consumer="work")


def test_shards_split_a_subscription_and_keep_each_key_in_order(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe([rule("n", "ge", 0)], "a")
    desk.subscribe([rule("n", "ge", 0)], "b")
    events = [{"n": n, "truck": {"id": f"t{n % 20}"}} for n in range(200)] + [{"n": 200}]
    desk.publish(events)
    live = [desk.stream(shard=f"{i}/3", by="truck.id") for i in range(3)]
    single = [desk.stream(shard=f"{i}/3", by="truck.id", subscription="a") for i in range(3)]
    desk.publish([{"n": 1000, "truck": {"id": f"t{k}"}} for k in range(20)])

    def before_the_end(stream):
        found = []
        while (event := stream.data(1)[0])["n"] < 1000:
            found.append(event)
        return found

    shares = list(map(before_the_end, live))
    assert shares == list(map(before_the_end, single))
    assert sorted((e for share in shares for e in share), key=lambda e: e["n"]) == events
    keys = [{str(event.get("truck")) for event in share} for share in shares]
    assert sum(map(len, keys)) == 21
    assert all(share == sorted(share, key=lambda e: e["n"]) for share in shares)


def test_a_shard_cannot_probe_a_hidden_field(orgs):
    truck, shop = orgs("truck", "acme"), orgs("app", "shop")
    truck.grant("p", group=f"org:{orgs.name('shop')}", fields=["n"])
    shop.subscribe()
    hidden, shown = shop.stream(shard="0/1", by="price"), shop.stream(shard="0/1", by="n")
    truck.publish({"n": 1, "price": 9})
    assert hidden.until(shop.publish({})["cursor"]) == []
    assert shown.data(1) == [{"n": 1}]


def test_each_shard_of_a_consumer_has_its_own_position(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe()
    end = publish_numbers(desk, range(20))
    shards = [{"consumer": "work", "shard": f"{i}/2", "by": "n"} for i in range(2)]
    done, pending = (desk.stream(**each) for each in shards)
    first = pending.data(1)
    done.ack(end)
    pending.close()
    assert desk.stream(**shards[1]).data(1) == first
    assert wait_until(lambda: positions(desk)) == {"work:0/2:n": end}
    desk.ok("DELETE", "/v1/consumers/work:0/2:n")
