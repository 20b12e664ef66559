import itertools
from collections import Counter
from random import Random
from types import SimpleNamespace

import orjson
import pytest

from pubsub_loadgen.broker.errors import Refused
from pubsub_loadgen.broker.isolation import steps
from pubsub_loadgen.broker.isolation.generator import generate
from pubsub_loadgen.broker.isolation.outcome import Outcome
from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.search import search, worst
from pubsub_loadgen.broker.isolation.shapes.connections import CONNECTIONS
from pubsub_loadgen.broker.isolation.shapes.events import EVENTS
from pubsub_loadgen.broker.isolation.shapes.filters import FILTERS
from pubsub_loadgen.broker.isolation.shapes.policies import POLICIES
from pubsub_loadgen.broker.isolation.shapes.requests import REQUESTS
from pubsub_loadgen.broker.isolation.shapes.shape import LIMITS
from pubsub_loadgen.broker.isolation.tenants import Incident
from pubsub_loadgen.broker.probe import Latencies
from pubsub_schemas.filter_parser import parse_filter


def unwrapped(scenario):
    return [getattr(step, "step", step) for step in scenario.setup + scenario.load]


def test_a_seed_gives_the_same_tenant_and_the_same_bytes():
    assert generate("7.30.2") == generate("7.30.2")
    assert len({generate(seed).load for seed in ("7", "8", "9")}) == 3
    one, other = (list(steps.Subscribe("in_ids", 3, 5)._requests()) for _ in range(2))
    assert one == other


def test_a_mutation_keeps_the_victims_and_puts_grants_before_events():
    for first, mutation in itertools.product(range(20), range(20)):
        parent, child = generate(str(first)), generate(f"{first}.{mutation}")
        assert child.victims == parent.victims
        assert unwrapped(child) != unwrapped(parent) or child.load != parent.load
        is_grant = [isinstance(step, steps.Grant) for step in unwrapped(child)]
        assert is_grant == sorted(is_grant, reverse=True)


def test_the_generator_draws_every_shape():
    drawn = {
        (type(step), getattr(step, "shape", None))
        for seed in range(1500)
        for step in unwrapped(generate(str(seed)))
    }
    tables = {
        steps.Subscribe: FILTERS,
        steps.Grant: POLICIES,
        steps.Call: REQUESTS,
        steps.Hold: CONNECTIONS,
        steps.Publish: EVENTS.keys() - {"for_quiet_org"},
    }
    assert {(kind, name) for kind, table in tables.items() for name in table} <= drawn
    assert {
        (each, None)
        for each in (steps.Expire, steps.Seek, steps.Index, steps.Reindex, steps.Webhooks)
    } <= drawn


@pytest.mark.parametrize("name", FILTERS)
def test_the_largest_filter_of_a_shape_is_within_the_limits(name):
    made = orjson.dumps(FILTERS[name].make(Random(1), FILTERS[name].size_max))
    assert len(made) < LIMITS.max_request_bytes
    parse_filter(orjson.loads(made), limits=LIMITS)


@pytest.mark.parametrize("name", EVENTS)
def test_the_largest_event_of_a_shape_is_within_the_limits(name):
    event = {"n": 10**12, **EVENTS[name].make(Random(1), EVENTS[name].size_max)}
    assert len(orjson.dumps(event)) <= LIMITS.max_event_bytes


def test_a_search_stops_in_time_and_builds_on_the_worst():
    clock = itertools.count()

    def try_seed(seed):
        return SimpleNamespace(
            scenario=SimpleNamespace(name=seed), harm=sum(map(int, seed.split(".")))
        )

    found = list(search(1, 60, try_seed, lambda: next(clock)))
    assert len(found) == 59
    assert not any("." in each.scenario.name for each in found[:30])
    best = worst(found, 5)
    assert best[0].harm == max(each.harm for each in found) > max(e.harm for e in found[:30])
    assert len({each.scenario.name.partition(".")[0] for each in best}) == 5


@pytest.mark.parametrize(
    ("alone_p99", "p99", "longest", "org", "status", "met"),
    [
        (5, 49, 240, "costly", 429, True),
        (5, 51, 240, "costly", 429, False),
        (20, 99, 240, "costly", 4429, True),
        (5, 49, 260, "costly", 429, False),
        (5, 49, 240, "costly", 500, False),
        (5, 49, 240, "shop", 4429, False),
    ],
)
def test_the_targets(alone_p99, p99, longest, org, status, met):
    refusal = Refused(status)
    incidents = Counter([Incident(org, refusal.summary, refusal.has_cause)])
    alone, setup, load = (
        Latencies(1, alone_p99, 30),
        Latencies(1, 1, longest),
        Latencies(1, p99, p99),
    )
    outcome = Outcome(Scenario("case"), alone, setup, load, incidents, 0, 0, 0, None, {})
    assert (outcome.harm <= 1) == met
