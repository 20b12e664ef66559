"""A batch for one org applies no policy to events that its filters cannot match."""

import random

import pytest

from pubsub_matcher.first_pass import FirstPass
from pubsub_schemas.link import Run
from support import sharing
from support.cases import rule
from support.world import World

SHOP = 2
ITEMS = [{"sku": f"s{n}"} for n in range(50)]


def steps_to_pass_over(policies, event):
    world = World()
    for i, policy in enumerate(policies):
        world.grant("acme", f"p{i}", {"group": "*", **policy})
    world.subscribe(SHOP, "s", [rule("kind", "eq", "wanted")])
    assert not world.answered([Run(1, 1, 0, "acme", "z", None)], [event], [SHOP])
    return world.steps()


def with_wheres(count):
    wheres = ({"path": "items", "where": [rule("sku", "ne", f"x{n}")]} for n in range(count))
    return [{"fields": ["kind", *wheres]}]


def with_filters(count):
    fields = ["kind", {"path": "lat", "round": 1}]
    filters = ([rule("items.sku", "contains", f"x{n}")] for n in range(count))
    return [{"filter": each, "fields": fields} for each in filters]


@pytest.mark.parametrize("policies", [with_wheres, with_filters])
def test_an_unwanted_event_costs_the_same_however_costly_the_policies(policies):
    event = {"kind": "other", "lat": 1.25, "items": ITEMS}
    assert steps_to_pass_over(policies(200), event) == steps_to_pass_over(policies(1), event)


def compare_with_the_plain_rules(seed):
    """Readers have few filters, so that one which is found does not let all events through."""
    rng, hits = random.Random(seed), 0
    world = World(readers=sharing.READERS)
    for _ in range(4):
        sharing.change_contracts(world, rng)
        runs, events = sharing.batch(rng, 6)
        for key in list(world.subscriptions):
            world.unsubscribe(*key)
        sharing.subscribe_to_probes(world, rng, runs, events, 15)
        expected = world.expected(runs, events)
        for reader in world.readers:
            own = {key: got for key, got in expected.items() if key[1] == reader}
            assert world.answered(runs, events, [reader]) == own
        hits += len(expected)
    return hits


def test_no_wanted_event_is_passed_over():
    assert sum(map(compare_with_the_plain_rules, range(8))) > 200


def test_the_comparison_catches_a_pass_that_trusts_transformed_fields(monkeypatch):
    monkeypatch.setattr(FirstPass, "_tested_among_transformed", lambda *_: set())
    with pytest.raises(AssertionError):
        list(map(compare_with_the_plain_rules, range(8)))
