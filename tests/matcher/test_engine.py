import copy
import itertools
import math
import random

import pytest

from pubsub_matcher import answers, items, subscriptions, verifier
from pubsub_policy.access import Subscriber, view_of
from pubsub_schemas.filters import tested_keys as keys_of
from pubsub_schemas.link import Run
from support import generators
from support.cases import rule
from support.world import READERS, World, envelope_of, random_run, received


@pytest.fixture(params=[0, 1, 2])
def tenant_indexes(request, monkeypatch):
    """Gives a tenant index to every org, to some, or to none."""
    monkeypatch.setattr(subscriptions, "_SHARED_STEPS_MAX", [0, 150, math.inf][request.param])
    return request.param


@pytest.mark.parametrize("chunk_events", [7, 256])
def test_the_engine_equals_the_plain_rules(tenant_indexes, chunk_events, monkeypatch):
    monkeypatch.setattr(items, "CHUNK_EVENTS_MAX", chunk_events)
    rng, hits = random.Random(tenant_indexes + chunk_events), 0
    keys = ["a", "a.b", "c", "$sender", "$publisher"]
    world = World(by=dict(zip(rng.sample(range(len(READERS)), 3), rng.sample(keys, 3))))
    for _ in range(3):
        world.change_at_random(rng)
        runs = [random_run(rng, position) for position in range(1, 50, 5)]
        events = [generators.event(rng) for _ in range(40)]
        expected = world.expected(runs, events)
        assert world.answered(runs, events) == expected
        assert world.answered(runs, events, {2}) == {k: v for k, v in expected.items() if k[1] == 2}
        others = {k: v for k, v in expected.items() if k[1] not in (1, 5)}
        assert world.answered(runs, events, without={1, 5}) == others
        hits += len(expected)
    assert hits > 200


def change_hidden(rng, node, guarded, at=()):
    """Add, replace and remove whatever is neither at, under nor on the way to a guarded path."""
    if isinstance(node, list):
        for element in node:
            change_hidden(rng, element, guarded, at)
        if rng.random() < 0.5:
            node.insert(rng.randrange(len(node) + 1), rng.choice([7, {"extra": 1}, {}, []]))
    elif isinstance(node, dict):
        for name in [*generators.NAMES, "lat", "lon", "at", "extra"]:
            path = (*at, name)
            if path in guarded:
                continue
            if any(each[: len(path)] == path for each in guarded):
                change_hidden(rng, node.get(name), guarded, path)
            elif rng.random() < 0.3:
                node.pop(name, None)
            elif rng.random() < 0.7:
                node[name] = generators.value(rng)


def test_changing_a_hidden_field_changes_nothing_that_is_received():
    rng, compared = random.Random(0), 0
    run = Run(1, 20, 0, "acme", "z", None)
    for _ in range(20):
        world = World()
        for i in range(3):
            world.grant(
                "acme", f"p{i}", {**generators.policy(rng), "fields": [generators.path(rng)]}
            )
        world.grant("acme", "all", {"group": "*", "fields": ["a.b", generators.path(rng)]})
        reader = rng.randrange(len(READERS))
        for i in range(120):
            inner = generators.constraints(rng, depth=2)[:1]
            probing = rng.choice([inner, [{"not": inner}], [rule("a", "any", [{"not": inner}])]])
            world.subscribe(reader, f"s{i}", probing)
        policies = list(world.policies.values())
        tested = {key for p in policies for key in keys_of(p.filter) if isinstance(key, tuple)}
        for _ in range(10):
            event = generators.event(rng)
            view = view_of(policies, Subscriber(READERS[reader]), envelope_of(run), event)
            changed = copy.deepcopy(event)
            change_hidden(rng, changed, tested | view.fields)
            before = world.answered([run], [event], [reader])
            assert world.answered([run], [changed], [reader]) == before
            compared += len(before) * (changed != event)
    assert compared > 500


def test_a_costly_constraint_runs_only_after_the_grant(monkeypatch):
    world, evaluated, plain = World(), [], verifier.matches
    monkeypatch.setattr(verifier, "matches", lambda *a: evaluated.append(1) or plain(*a))
    world.subscribe(2, "unindexed", [rule("text", "contains", "x")])
    world.subscribe(2, "indexed", [rule("id", "eq", 1), rule("text", "contains", "x")])
    batch = [Run(1, 1, 0, "acme", "z", None)], [{"id": 1, "text": "x"}]
    world.grant("acme", "p", {"group": "org:port"})
    assert not world.answered(*batch)
    world.grant("acme", "p", {"group": "org:shop", "fields": ["id"]})
    assert not world.answered(*batch)
    assert not evaluated
    world.grant("acme", "p", {"group": "org:shop"})
    assert len(world.answered(*batch)) == len(evaluated) == 2


@pytest.mark.usefixtures("tenant_indexes")
@pytest.mark.parametrize("document", [[], [rule("n", "prefix", "é")]])
@pytest.mark.parametrize("conversion", [{}, {"as": "lowercase"}])
@pytest.mark.parametrize("ref", ["subscriber.org", "subscriber.id"])
def test_an_event_reaches_the_readers_that_it_names(ref, conversion, document):
    world = World()
    naming = {"key": "to", "op": "eq", "ref": ref, **conversion}
    world.grant("acme", "p", {"group": "*/customers", "filter": [naming], "fields": ["n"]})
    for reader in range(len(READERS)):
        world.subscribe(reader, "all", document)
    names = ["shop", "SHOP", "shop/y", "shop/x", "port", "acme/y", "", "/", 5, "org:shop"]
    events = [{"n": "é", "to": to} for to in (*names, names, names * 2)]
    batch = [Run(len(events), 1, 0, "acme", "z", None)], events
    assert world.answered(*batch) == world.expected(*batch) != {}


def test_an_event_is_projected_once_for_all_who_share_a_view():
    world = World()
    for reader in range(len(READERS)):
        world.grant("acme", f"p{reader}", {"group": "*", "fields": ["id"]})
        world.subscribe(reader, "all", [])
    answer = world.match([Run(1, 1, 0, "acme", "z", None)], [{"id": 1, "x": 2}])
    assert (len(answer.hits), answer.cuts) == (len(READERS), [b'{"id":1}'])


def test_a_large_answer_ends_early_on_a_whole_event(monkeypatch):
    monkeypatch.setattr(answers, "ANSWER_BYTES", 1000)
    world = World()
    for i in range(100):
        world.subscribe(1, f"s{i}", [])
    answer = world.match([Run(50, 1, 0, "acme", "x", None)], [{}] * 50)
    assert 0 < answer.events_done < 50
    assert [len(ids.split()) for ids in answer.hits[0].ids] == [100] * answer.events_done


def test_readers_without_room_are_left_out_whole_and_one_always_stays(monkeypatch):
    monkeypatch.setattr(answers, "ANSWER_BYTES_MAX", 300)
    world = World()
    world.grant("acme", "p", {"group": "*", "fields": ["n"]})
    for reader, i in itertools.product(range(len(READERS)), range(100)):
        world.subscribe(reader, f"s{i}", [rule("n", "eq", 1)] if i % 2 else [])
    runs, events = [Run(2, 1, 0, "acme", "z", None)], [{"n": 1}] * 2
    got, readers = {}, list(world.readers)
    while readers:
        answer = world.match(runs, events, readers=readers)
        assert answer.events_done == 1
        assert sorted([*answer.left_out, *(hits.reader for hits in answer.hits)]) == readers
        assert answer.hits
        got.update(received(answer, events))
        readers = sorted(answer.left_out)
    assert got == {k: v for k, v in world.expected(runs, events).items() if k[0] == 0}


def test_a_later_event_without_room_is_left_for_the_next_answer(monkeypatch):
    monkeypatch.setattr(answers, "ANSWER_BYTES_MAX", 300)
    world = World(by={2: "n"})
    world.grant("acme", "p", {"group": "*", "fields": ["n"]})
    for i in range(100):
        world.subscribe(2, f"s{i}", [rule("n", "ge", i)])
    answer = world.match([Run(2, 1, 0, "acme", "z", None)], [{"n": 0}, {"n": 99}])
    assert (answer.events_done, answer.left_out, answer.cuts) == (1, (), [b'{"n":0}'])
    assert [(hits.events, hits.ids, len(hits.keys)) for hits in answer.hits] == [([0], [b"s0"], 1)]


def test_a_slow_answer_ends_early():
    world = World(clock_s=itertools.count(step=0.01).__next__)
    world.subscribe(1, "costly", [rule("text", "contains", "x")])
    answer = world.match([Run(500, 1, 0, "acme", "x", None)], [{"text": "x"}] * 500)
    assert 0 < answer.events_done < 500
    assert answer.hits[0].events == list(range(answer.events_done))
