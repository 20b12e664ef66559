"""No request can run for long without offering the matcher to another.

Work is counted in lines of Python, which is independent of the steps that the code itself reports.
"""

import json
import random
import sys

import pytest

from pubsub_matcher import json_pieces, scheduler
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import Run
from pubsub_schemas.meter import UNMETERED
from support import generators
from support.cases import rule
from support.world import World

LINES_MAX = 75_000  # Between two pauses.
SHOP = Identity("shop", "app")


def publish(world, *events):
    world.match([Run(len(events), 1, 0, "acme", "z", None)], events)


def long_lists(world):
    ids = [f"id-{i}" for i in range(10_000)]
    world.subscribe(0, "s", [rule("id", "in", ids), rule("other", "nin", ids)])
    publish(world, {"id": ids, "other": [*ids[::2], 0]})
    world.unsubscribe(SHOP.owner, "s")


def a_large_polygon(world):
    ring = [[i % 2, i % 2 + i / 1e6] for i in range(5000)]
    shape = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    world.subscribe(0, "s", [rule("at", "within", shape)])
    publish(world, {"at": [{"type": "Point", "coordinates": [0.9, 0.1]}] * 20})


def lists_that_meet_every_range(world):
    ranges = [[rule("x", "ge", i), rule("x", "le", i + 1), rule("y", "gt", i)] for i in range(900)]
    world.change("shop", *(["subscription", "app", f"s{i}", 0, f] for i, f in enumerate(ranges)))
    publish(world, *[{"x": [0, 999], "y": [0, 999]}] * 30)


def filters_of_many_thresholds(world):
    filters = [[rule(f"a{n}", "gt", i) for n in range(64)] for i in range(510)]
    world.change("shop", *(["subscription", "app", f"s{i}", 0, f] for i, f in enumerate(filters)))
    publish(world, {f"a{n}": 100 for n in range(64)})


def a_crowd_that_takes_everything(world):
    numbers = range(1, 3000)
    world.change("shop", *(["reader", n, f"screen{n}", [], None] for n in numbers))
    world.change("shop", *(["subscription", f"screen{n}", "all", 0, []] for n in numbers))
    publish(world, *[{}] * 10)


def a_long_list_for_unindexed_filters(world):
    for i in range(10):
        world.subscribe(0, f"s{i}", [rule("goods", "contains", f"b{i}", "lowercase")])
    publish(world, {"goods": [f"a{i}" for i in range(10_000)]})


def a_view_for_each_partner(world):
    for i in range(1, 100):
        world.add_reader(i, Identity(f"partner{i}", "app"))
        world.subscribe(i, "all", [])
        world.grant("acme", f"p{i}", {"group": f"org:partner{i}", "fields": ["n", f"f{i}"]})
    publish(world, *[{"n": n, **{f"f{i}": i for i in range(20)}} for n in range(50)])


def many_policies_for_one_partner(world):
    policy = {"group": "org:shop", "filter": []}
    world.revoke("acme", "p")
    world.change(
        "acme", *(["policy", str(i), {**policy, "fields": [f"f{i}"]}] for i in range(3000))
    )
    world.subscribe(0, "all", [])
    publish(world, {"f1": 1})
    assert world.steps() < 30 * 3000


def a_large_event_to_project_and_shard(world):
    world.grant("acme", "p", {"group": "*", "fields": ["l.a"]})
    world.add_reader(1, SHOP, by="l.a")
    world.subscribe(0, "all", [])
    publish(world, {"l": [{"a": i, "b": i} for i in range(8000)]})


def a_large_event_to_transform(world):
    own = {"key": "c", "op": "eq", "ref": "subscriber.org"}
    inner = [{"path": "a", "round": 1}, {"path": "c", "pseudonym": "n"}]
    fields = [{"path": "l", "where": [own], "fields": inner}] * 3
    world.grant("acme", "p", {"group": "*", "fields": fields})
    world.subscribe(0, "some", [rule("l.a", "gt", 5)])
    publish(world, {"l": [{"a": i / 7, "c": "shop"} for i in range(3000)]})


def many_fields_beside_one_that_is_rounded(world):
    world.grant("acme", "p", {"group": "*", "fields": [{"path": "lat", "round": 1}]})
    for i in range(30):
        world.grant("acme", f"p{i}", {"group": "*", "fields": [f"f{i}.{n}" for n in range(1000)]})
    for i in range(100):  # So many copies get a tenant index.
        world.subscribe(0, f"s{i}", [rule("lat", "eq", 1)])
    assert world.engine.subscriptions.index.is_empty()
    publish(world, {"lat": 1.04})


def many_partners_with_long_lists(world):
    listed = {"key": "id", "op": "eq", "ref": "partner.ids", "as": "lowercase"}
    world.grant("acme", "p", {"group": "partner:*", "filter": [listed]})
    world.register("acme", "shop", {"values": {"ids": [f"P{i}" for i in range(10_000)]}})
    world.subscribe(0, "s", [rule("id", "prefix", "P")])
    for i in range(1, 500):
        world.add_reader(i, Identity(f"partner{i}", "app"))
        world.subscribe(i, "s", [rule("id", "prefix", "P")])
        world.register("acme", f"partner{i}", {"values": {"ids": ["P1"]}})
    publish(world, {"id": "P1"}, {"id": [f"Q{i}" for i in range(100)]})
    world.deregister("acme", "shop")


def many_erasures(world):
    filters = ([rule("name", "contains", f"x{i}")] for i in range(3000))
    world.change("acme", *(["erasure", str(i), 99, each] for i, each in enumerate(filters)))
    world.subscribe(0, "all", [])
    publish(world, *[{"name": "Kim"}] * 5)


@pytest.mark.parametrize(
    "scenario",
    [
        long_lists,
        a_large_polygon,
        lists_that_meet_every_range,
        filters_of_many_thresholds,
        a_crowd_that_takes_everything,
        a_long_list_for_unindexed_filters,
        a_view_for_each_partner,
        many_policies_for_one_partner,
        a_large_event_to_project_and_shard,
        a_large_event_to_transform,
        many_partners_with_long_lists,
        many_erasures,
        many_fields_beside_one_that_is_rounded,
    ],
)
def test_the_work_between_two_pauses_is_bounded(scenario, monkeypatch):
    stretches, pause, execute = [0], scheduler.Scheduler.pause, scheduler.Scheduler._execute

    def count_line(frame, event, _):
        stretches[-1] += event == "line"
        return count_line

    def counted_execute(self, job):
        stretches.append(0)
        tracer = sys.gettrace()
        sys.settrace(count_line)
        try:
            execute(self, job)
        finally:
            sys.settrace(tracer)

    monkeypatch.setattr(
        scheduler.Scheduler, "pause", lambda self: stretches.append(0) or pause(self)
    )
    monkeypatch.setattr(scheduler.Scheduler, "_execute", counted_execute)
    world = World(readers=[SHOP])
    world.grant("acme", "p", {"group": "*"})
    scenario(world)
    assert max(stretches) < LINES_MAX < sum(stretches) / 5


def test_json_parsed_in_pieces_is_the_same(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(json_pieces, "LINE_BYTES", 0)
    for piece_bytes in (1, 10, 40, 200):
        monkeypatch.setattr(json_pieces, "_PIECE_BYTES", piece_bytes)
        for _ in range(100):
            value = [generators.event(rng) for _ in range(8)] + [{'k"],{\\': ['\\"[', {}, [[]]]}]
            for separators in ((",", ":"), (", ", " : ")):
                text = json.dumps(value, separators=separators).encode()
                assert json.dumps(json_pieces.loads(text, UNMETERED)) == json.dumps(value)
