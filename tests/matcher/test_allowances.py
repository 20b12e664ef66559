"""Whom a batch's work is charged to, and what becomes of an org that is costly."""

import math
import random

import pytest

from pubsub_matcher import allowances, subscriptions
from pubsub_policy.access import Subscriber, view_of
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import Run
from support import generators
from support.cases import rule
from support.world import READERS, World, envelope_of

SHOP, PORT = 2, 3  # readers
TEXT = {"text": "a" * 50_000}


def match(world, events, shared=True, **scope):
    return world.match([Run(len(events), 1, 0, "acme", "z", None)], events, shared=shared, **scope)


def readers_with_hits(answer):
    return {hits.reader for hits in answer.hits}


@pytest.fixture
def world():
    made = World()
    made.grant("acme", "p", {"group": "*"})
    made.subscribe(PORT, "modest", [rule("id", "exists", False)])
    return made


@pytest.fixture
def charges(monkeypatch):
    """The steps that each org has been charged."""
    charged, charge = {}, allowances.Account.charge

    def note(account, steps):
        charged[account.org] = charged.get(account.org, 0) + steps
        charge(account, steps)

    monkeypatch.setattr(allowances.Account, "charge", note)
    return charged


@pytest.mark.parametrize(("seed", "shared_steps"), [(0, 0), (1, math.inf)])
def test_what_an_org_may_not_see_never_changes_its_charge(seed, shared_steps, charges, monkeypatch):
    monkeypatch.setattr(subscriptions, "_SHARED_STEPS_MAX", shared_steps)
    rng, world = random.Random(seed), World()
    world.grant("acme", "all", {"group": "org:port"})
    some = {"group": "org:shop", "filter": [rule("open", "eq", True)], "fields": ["a", "b"]}
    world.grant("acme", "some", some)
    for i in range(300):
        world.subscribe(rng.choice([SHOP, PORT]), f"s{i}", generators.constraints(rng))
    world.subscribe(SHOP, "who", [rule("$sender", "eq", "z")])
    shown = [{"a": generators.value(rng), "b": generators.value(rng)} for _ in range(20)]
    seen = set()
    for sender in "zzyzx":
        events = [generators.event(rng) for _ in range(40)]
        for event, fields in zip(events[::2], shown):
            event.update(fields, open=True)
        run = Run(40, 1, 0, "acme", sender, None)
        views = [
            view_of(world.policies.values(), Subscriber(READERS[SHOP]), envelope_of(run), event)
            for event in events
        ]
        assert sum(view is not None for view in views) == 20
        for _ in range(20 if not seen else 1):  # The index finishes building as it is searched.
            charges.clear()
            assert world.match([run], events).events_done == 40
        seen.add((charges["shop"], charges["port"]))
    assert len({shop for shop, _ in seen}) == 1 < len({port for _, port in seen})


# Every edge runs from corner to corner, so the boxes around them rule out none.
RING = [[i % 2, i % 2 + i / 1e6] for i in range(3000)]
POLYGON = {"type": "Polygon", "coordinates": [[*RING, RING[0]]]}
OUTSIDE = {"type": "Point", "coordinates": [0.9, 0.1]}
COSTLY = {
    "many filters": ([[rule("text", "contains", f"b{i}")] for i in range(99)], TEXT),
    "many constraints": ([[{"or": [[rule("text", "contains", "b")]] * 99}]], TEXT),
    "any": ([[rule("l", "any", [rule("n", "exists", True)])]], {"l": [{}] * 20_000}),
    "fruitless walks": ([[rule("a.l.n", "exists", False)]], {"a": {"l": [[]] * 50_000}}),
    "a polygon": ([[rule("at", "within", POLYGON)]], {"at": [OUTSIDE] * 99}),
    "stars": (
        [[rule("l", "wildcard", "*a" * 2000 + "b*")]],
        {"l": ["a" * (2000 + i) for i in range(30)]},
    ),
    "many cheap filters": ([[rule("n", "exists", True)]] * 5000, {"n": 1}),
    "copies in the index": ([[rule("n", "eq", 1)]] * 9000, {"n": 1}),
    "paths into a list": ([[rule(f"l.p{i}", "eq", 1)] for i in range(99)], {"l": [{}] * 999}),
}


@pytest.mark.parametrize("kind", COSTLY)
def test_a_costly_org_is_left_out_of_a_shared_batch_and_served_alone(world, kind, charges):
    filters, event = COSTLY[kind]
    for i, document in enumerate(filters):
        world.subscribe(SHOP, f"s{i}", document)
    events, runs = [event] * 3, [Run(3, 1, 0, "acme", "z", None)]
    answer = match(world, events)
    assert (answer.events_done, answer.costly, readers_with_hits(answer)) == (3, ("shop",), {PORT})
    assert sorted(answer.left_out) == [n for n, each in enumerate(READERS) if each.org == "shop"]
    assert charges["shop"] < 2 * allowances.BATCH_STEPS

    alone = match(world, events, shared=False, readers=[SHOP])
    assert (alone.costly, alone.left_out) == (("shop",), ())
    wanted = {key: value for key, value in world.expected(runs, events).items() if key[1] == SHOP}
    assert world.answered(runs, events, only=[SHOP]) == wanted

    world.grant("acme", "p", {"group": "org:port"})
    charges.clear()
    assert match(world, events).costly == ()
    assert "shop" not in charges


def test_a_long_list_is_read_once_for_all_filters(world):
    for i in range(300):
        world.subscribe(SHOP, f"s{i}", [rule("goods", "contains", f"b{i}")])
    match(world, [{"goods": ["a"] * 20_000}], shared=False)
    assert world.steps() < 10 * 20_000


def test_many_readers_with_a_small_filter_each_are_not_costly():
    world = World(readers=[Identity("shop", f"app{n}") for n in range(1000)])
    world.grant("acme", "p", {"group": "*"})
    for reader in world.readers:
        world.subscribe(reader, "s", [rule("n", "exists", True)])
    answer = match(world, [{"n": 1}] * 10)
    assert (answer.costly, len(answer.hits)) == ((), 1000)


def test_what_only_a_colleague_may_see_costs_an_identitys_filters_nothing(world, charges):
    world.add_reader(intern := len(READERS), Identity("shop", "intern"))
    for i in range(9000):
        world.subscribe(intern, f"s{i}", [rule("price", "gt", 100)])
    world.subscribe(SHOP, "bids", [rule("kind", "eq", "bid")])
    world.grant("acme", "p", {"group": f"user:shop/{READERS[SHOP].name}"})
    seen = set()
    for price in (50, 150):
        charges.clear()
        answer = match(world, [{"kind": "bid", "price": price}])
        assert [hits.ids for hits in answer.hits] == [[b"bids"]]
        seen.add(charges.get("shop"))
    assert len(seen) == 1
    world.grant("acme", "p", {"group": "org:shop"})
    assert match(world, [{"price": 150}]).costly == ("shop",)


@pytest.mark.parametrize(
    "policies",
    [
        [[rule("text", "contains", "b")]] * 50 + [[rule("text", "contains", "a")]],
        [[rule(f"l.p{i}", "eq", 1)] for i in range(50)] + [[rule("text", "prefix", "a")]],
    ],
)
def test_a_publishers_policies_make_no_subscriber_costly(world, policies):
    world.revoke("acme", "p")
    for i, document in enumerate(policies):
        world.grant("acme", f"p{i}", {"group": "*", "filter": document})
    answer = match(world, [{**TEXT, "l": [{}] * 999}] * 3)
    assert world.steps() > 2 * allowances.BATCH_STEPS
    assert (answer.events_done, answer.costly, answer.left_out) == (3, (), ())
    assert [hits.ids for hits in answer.hits] == [[b"modest"] * 3]


def test_the_cost_of_a_batch_follows_the_readers_that_it_can_reach(world):
    """Lists of coordinates meet every range in the shared index."""
    world.revoke("acme", "p")
    world.subscribe(1, "own", [rule("x", "eq", 0)])
    events, steps = [{"x": [0, 99], "y": [0, 99]}] * 100, []
    for boxes in (0, 2500):
        for i in range(boxes):
            world.subscribe(
                SHOP, f"s{i}", span("x", i % 50, i % 50 + 1) + span("y", i // 50, i // 50 + 1)
            )
        assert readers_with_hits(world.match([Run(100, 1, 0, "acme", "x", None)], events))
        steps.append(world.steps())
    assert world.engine.subscriptions.index.size > 2500
    assert steps[1] < 3 * steps[0]


def span(key, low, high):
    return [rule(key, "ge", low), rule(key, "le", high)]


@pytest.mark.parametrize(
    ("make", "isolated"),
    [
        (lambda i: [rule("type", "eq", "position"), rule("id", "eq", i)], False),
        (lambda i: [rule("id", "in", [i, -i]), rule("n", "gt", 0)], False),
        (lambda i: [rule("id", "prefix", f"t{i}")], False),
        (lambda i: span("x", i % 20, i % 20 + 1) + span("y", i // 20, i // 20 + 1), False),
        (lambda i: [rule("type", "eq", "position")], True),
        (lambda i: [rule("id", "in", [i, "common"])], True),
        (lambda i: [rule("n", "gt", i)], True),
        (lambda i: [rule(f"p{i}", "eq", 1)], True),
        (lambda i: [rule(f"p{i % 9}", "eq", i, "number")], True),
        (lambda i: [rule("id", "prefix", "t" * (i + 1))], True),
        (lambda i: span("x", -(2.0**i), 2.0**i), True),
        (lambda i: span("x", -i, 5000), True),
        (lambda i: [*(rule(key, "eq", 1) for key in "abcdefgh"), rule("id", "eq", i)], True),
    ],
)
def test_only_an_org_that_could_slow_the_shared_index_leaves_it(world, make, isolated):
    held = world.engine.subscriptions
    for i in range(400):
        world.subscribe(SHOP, f"s{i}", make(i))
    assert (len(held.directory.by_tenant_index), held.index.is_empty()) == (isolated, isolated)
    for i in range(400):
        world.unsubscribe(READERS[SHOP].owner, f"s{i}")
    assert (held.directory.by_tenant_index, held.index.is_empty()) == ({}, True)
    assert held.orgs["shop"].footprint.steps == 0
