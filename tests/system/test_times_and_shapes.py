"""Times as systems write them, and GeoJSON as mapping tools do, through a running broker."""

import json

import pytest

from support.cases import rule, shared_file
from support.in_process import run
from support.shapes import coastline, collection, feature, point, polygon, square
from support.tenant import Tenant

END = {"the end": True}


def received(subscriber, publish):
    """The events that the subscriber's filters get of what `publish` sends."""
    subscriber.subscribe([rule("the end", "eq", True)])
    stream = subscriber.stream()
    publish()
    return stream.until(subscriber.publish(END)["cursor"])


def outside_input(name):
    return shared_file(f"cases/inputs/{name}")


@pytest.mark.parametrize(
    ("name", "count"),
    [("dates.csv", 2), ("minutes.csv", 2), ("offsets.ndjson", 3), ("replay_minutes.ndjson", 1)],
)
def test_times_from_a_file_are_replayed_and_compared(orgs, name, count):
    result = run("publish", outside_input(name), "--replay", "at", "--dry-run")
    assert (len(result.lines), result.stderr) == (count, "")
    caller = orgs("app", "acme")
    caller.subscribe([rule("at", "gt", "2026-01-01T00:00:00Z", "time")])
    events = received(caller, lambda: caller.publish(result.lines))
    assert [event["data"] for event in events] == result.lines


def test_a_policy_takes_the_same_times(orgs):
    acme, shop = orgs("app", "acme"), orgs("app", "shop")
    group = f"org:{orgs.name('shop')}"
    acme.grant("past", group=group, fields=["a"], since="2020-01-01", until="20200102T0000+01")
    acme.grant("open", group=group, fields=["b"], since="2020-01-01 10:30", until="2999-01-01")
    shop.subscribe([])
    events = received(shop, lambda: acme.publish({"a": 1, "b": 2}))
    assert [event["data"] for event in events] == [{"b": 2}]


def test_a_feature_as_a_fence_and_as_a_position(orgs):
    caller = orgs("app", "acme")
    question = json.loads(outside_input("event_feature.json").read_bytes())
    assert caller.ok("POST", "/v1/explain", question)["matches"] is True
    caller.subscribe(json.loads(outside_input("fence_feature.json").read_bytes()))
    sent = [{"p": feature(point(5.5, 51.5))}, question["event"]]
    assert [event["data"] for event in received(caller, lambda: caller.publish(sent))] == sent[1:]


@pytest.mark.parametrize(
    ("fields", "matching"),
    [
        (["p"], {"feature", "negated", "geometry"}),
        (["p.geometry"], {"geometry"}),
        (["p.type", "p.geometry"], {"geometry"}),
        (["p.type", "p.properties", "p.geometry.type"], set()),
    ],
)
def test_a_fence_tells_nothing_of_a_feature_that_is_not_in_view(orgs, fields, matching):
    acme, shop = orgs("app", "acme"), orgs("app", "shop")
    acme.grant("some", group=f"org:{orgs.name('shop')}", fields=fields)
    here, elsewhere = polygon(square(0, 0, 2)), polygon(square(5, 5, 2))
    shop.subscribe([], "all")
    shop.subscribe([rule("p", "within", here)], "feature")
    shop.subscribe([rule("p.geometry", "within", here)], "geometry")
    shop.subscribe([{"not": [rule("p", "within", elsewhere)]}], "negated")
    [event] = received(shop, lambda: acme.publish({"p": feature(point(1, 1))}))
    assert set(event["subscriptions"]) == {"all", *matching}


def test_the_largest_outline_at_full_precision_goes_through_the_command_line(common, tmp_path):
    halves = [polygon(coastline(50_000, lon, -45)) for lon in (-140, -115)]
    path = tmp_path / "country.geojson"
    path.write_text(json.dumps(collection(*halves)))
    events = [{"at": point(lon, -45)} for lon in (-127.5, -140, -115)]
    with Tenant(common) as tenant:
        tenant.client().publish(events)
        fence = f"at within @{path}"
        assert tenant.run("subscribe", fence, "--start=earliest", "--count=2").lines == events[1:]
