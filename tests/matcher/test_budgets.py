import itertools
import math
import random

import pytest

from pubsub_matcher import stopwatch, subscriptions
from pubsub_matcher.stopwatch import Budget
from pubsub_policy.access import Subscriber, view_of
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import Run
from support import generators
from support.cases import rule
from support.world import READERS, World, envelope_of, random_run, received

SHOP, PORT = 2, 3  # readers
TICK_S = 1 / 1024
TIGHT = Budget(share_s=5 * TICK_S, limit_s=5 * TICK_S)
TEXT = {"text": "a" * 50_000}


def ticking():
    """A clock that moves on whenever it is read."""
    return itertools.count(step=TICK_S).__next__


def match(world, events, budget=TIGHT, **options):
    runs = [Run(len(events), 1, 0, "acme", "z", None)]
    return world.engine.match(runs, events, budget=budget, **options)


def charges(world):
    accounts = world.engine._stopwatch._subscribers
    return {org: a.in_batch.counted_s for org, a in accounts.items() if a.in_batch.counted_s}


@pytest.fixture
def world():
    made = World(ticking())
    made.grant("acme", "p", {"group": "*"})
    made.subscribe(PORT, "modest", [rule("id", "exists", False)])
    return made


@pytest.fixture
def eager(monkeypatch):
    """Every step is timed, and only budgets end an answer."""
    for name in ("_FREE_STEPS", "_FREE_PUBLISHER_STEPS", "_STEPS_PER_SAMPLE"):
        monkeypatch.setattr(stopwatch, name, 0)
    monkeypatch.setattr(stopwatch, "ANSWER_SECONDS_MAX", math.inf)


def from_event(runs, done):
    places = [(run, n) for run in runs for n in range(run.length)][done:]
    return [run._replace(length=1, position=run.position + n) for run, n in places]


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(("seed", "shared_steps"), [(0, 0), (1, 150), (2, math.inf)])
def test_an_answer_that_ends_early_is_right_for_the_events_it_covers(
    seed, shared_steps, monkeypatch
):
    monkeypatch.setattr(subscriptions, "_SHARED_STEPS_MAX", shared_steps)
    rng, world, endings = random.Random(seed), World(ticking(), by={SHOP: "a", 4: "b"}), set()
    budgets = itertools.cycle(itertools.product([0, 0.01, 0.1, math.inf], [0.01, 0, 1]))
    for attempt_s in (math.inf, 2, 0.02):
        monkeypatch.setattr(stopwatch, "_ATTEMPT_S", attempt_s)
        world.change_at_random(rng)
        runs = [random_run(rng, position) for position in range(1, 50, 5)]
        events = [generators.event(rng) for _ in range(40)]
        got, done = {}, 0
        while done < len(events):
            budget = Budget(*next(budgets))
            answer = world.engine.match(from_event(runs, done), events[done:], budget=budget)
            assert answer.events_done or answer.overran
            for (i, *rest), shown in received(answer, events[done:]).items():
                got[(done + i, *rest)] = shown
            endings |= {name for name in ("costly", "overran", "policy_s") if getattr(answer, name)}
            done += answer.events_done
        assert got == world.expected(runs, events)
    assert endings == {"costly", "overran", "policy_s"}


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(("seed", "shared_steps"), [(0, 0), (1, math.inf)])
def test_what_an_org_may_not_see_never_changes_its_charge(seed, shared_steps, monkeypatch):
    monkeypatch.setattr(subscriptions, "_SHARED_STEPS_MAX", shared_steps)
    monkeypatch.setattr(stopwatch, "_ATTEMPT_S", math.inf)
    rng, world = random.Random(seed), World(ticking())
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
            world.engine.match([run], events)
        seen.add((charges(world)["shop"], charges(world)["port"]))
    assert len({shop for shop, _ in seen}) == 1 < len({port for _, port in seen})


# Every edge runs from corner to corner, so the boxes around them rule out none.
RING = [[i % 2, i % 2 + i / 1e6] for i in range(3000)]
POLYGON = {"type": "Polygon", "coordinates": [[*RING, RING[0]]]}
OUTSIDE = {"type": "Point", "coordinates": [0.9, 0.1]}
COSTLY = {
    "many filters": ([[rule("text", "contains", f"b{i}")] for i in range(99)], TEXT),
    "many constraints": ([[{"or": [[rule("text", "contains", "b")]] * 99}]], TEXT),
    "any": ([[rule("l", "any", [rule("n", "exists", True)])]], {"l": [{}] * 20_000}),
    "fruitless walks": ([[rule("a.l.n", "exists", False)] * 99], {"a": {"l": [[]] * 999}}),
    "a polygon": ([[rule("at", "within", POLYGON)]], {"at": [OUTSIDE] * 99}),
    "stars": ([[rule("l", "wildcard", "*" * 2000 + "b*")]], {"l": ["a"] * 99}),
    "many cheap filters": ([[rule("n", "exists", True)]] * 5000, {"n": 1}),
    "copies in the index": ([[rule("n", "eq", 1)]] * 9000, {"n": 1}),
    "paths into a list": ([[rule(f"l.p{i}", "eq", 1)] for i in range(99)], {"l": [{}] * 999}),
}


@pytest.mark.parametrize("kind", COSTLY)
def test_costly_work_is_charged_and_can_be_stopped(world, kind):
    filters, event = COSTLY[kind]
    for i, document in enumerate(filters):
        world.subscribe(SHOP, f"s{i}", document)
    answer = match(world, [event] * 3, Budget(share_s=TIGHT.share_s))
    assert (answer.events_done, answer.costly, answer.overran) == (1, ("shop",), ())
    answer = match(world, [event] * 3, Budget(limit_s=TIGHT.limit_s))
    assert (answer.events_done, answer.costly, answer.overran) == (0, (), ("shop",))
    assert match(world, [event] * 3, without={SHOP}).events_done == 3
    world.grant("acme", "p", {"group": "org:port"})
    answer = match(world, [event] * 3)
    assert (answer.events_done, answer.policy_s, charges(world)) == (3, {}, {})


def test_a_tenant_index_overruns_on_its_own_event_not_on_those_before(world):
    world.grant("acme", "p", {"group": "*", "filter": [rule("n", "eq", 1)]})
    for i in range(9000):
        world.subscribe(SHOP, f"s{i}", [rule("n", "eq", 1)])
    answer = match(world, [{}, {}, {"n": 1}], Budget(limit_s=TIGHT.limit_s))
    assert (answer.events_done, answer.overran) == (2, ("shop",))


def test_what_only_a_colleague_may_see_costs_an_identitys_filters_nothing(world):
    intern = len(READERS)
    held = world.engine.subscriptions
    held.add_reader(intern, Identity("shop", "intern", frozenset()))
    probe = parse_filter([rule("price", "gt", 100)])
    for i in range(9000):
        held.put(intern, f"s{i}", 0, probe)
    world.subscribe(SHOP, "bids", [rule("kind", "eq", "bid")])
    world.grant("acme", "p", {"group": f"user:shop/{READERS[SHOP].name}"})
    for price in (50, 150):
        answer = match(world, [{"kind": "bid", "price": price}])
        assert ([hits.ids for hits in answer.hits], charges(world)) == ([[b"bids"]], {})
    world.grant("acme", "p", {"group": "org:shop"})
    assert match(world, [{"price": 150}]).overran == ("shop",)


@pytest.mark.usefixtures("eager")
def test_policies_searched_for_many_events_at_once_are_not_charged_to_the_first(world, monkeypatch):
    monkeypatch.setattr(stopwatch, "_ATTEMPT_S", math.inf)
    world.grant("acme", "p", {"group": "*", "filter": [rule("n", "eq", 1), rule("m", "gt", 0)]})
    answer = match(world, [{"n": 1}] * 200, Budget(share_s=0))
    assert answer.events_done == 1
    assert 0 < answer.policy_s["acme"] < 5 * TICK_S  # The search read the clock 200 times.


def test_one_long_pause_is_charged_to_nobody():
    for pause_at in range(30):
        reads = itertools.count()
        world = World(lambda: 60 * (next(reads) >= pause_at))  # noqa: B023
        world.grant("acme", "p", {"group": "*", "filter": [rule("text", "contains", "a")] * 3})
        for i in range(5):
            world.subscribe(SHOP, f"s{i}", [rule("text", "contains", "b")])
        answer = match(world, [TEXT] * 3)
        assert answer.events_done
        assert (answer.costly, answer.overran, answer.policy_s) == ((), (), {})


@pytest.mark.parametrize(
    "policies",
    [
        [[rule("text", "contains", "a")]] * 50,
        [[rule(f"l.p{i}", "eq", 1)] for i in range(50)] + [[rule("text", "prefix", "a")]],
    ],
)
def test_policies_are_charged_to_the_publisher_and_never_stopped(world, policies):
    world.engine.grants.remove("acme", "p")
    for i, document in enumerate(policies):
        world.grant("acme", f"p{i}", {"group": "*", "filter": document})
    answer = match(world, [{**TEXT, "l": [{}]}] * 3)
    assert (answer.events_done, answer.costly, answer.overran) == (1, (), ())
    assert [hits.ids for hits in answer.hits] == [[b"modest"]]
    assert list(answer.policy_s) == ["acme"]
    assert answer.policy_s["acme"] > TIGHT.share_s


def test_more_readers_do_not_raise_what_a_publisher_is_charged(world):
    world.grant("acme", "p", {"group": "*", "filter": [rule("text", "contains", "a")] * 9})
    charged = match(world, [TEXT], Budget(share_s=0)).policy_s
    for reader in range(len(READERS)):
        world.subscribe(reader, "all", [])
    assert match(world, [TEXT], Budget(share_s=0)).policy_s == charged != {}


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
    assert ([tenant.org for tenant in held.isolated_tenants], not held.index.size) == (
        ["shop"] * isolated,
        isolated,
    )
    [org] = {
        reader.org_tenant for reader in held._readers.values() if reader.org_tenant.org == "shop"
    }
    held.remove_reader(SHOP)
    assert (list(held.isolated_tenants), held.index.is_empty(), org.footprint.steps) == (
        [],
        True,
        0,
    )
