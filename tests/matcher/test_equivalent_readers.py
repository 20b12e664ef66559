"""Readers that get the same from a batch are verified once, and each still gets what it should."""

import itertools
import random

import pytest

from pubsub_matcher import allowances, answers, equivalent_readers, scheduler, work
from pubsub_schemas.identity import ANONYMOUS, Identity
from pubsub_schemas.link import Run, Scope, encode_answer
from support import generators
from support.cases import rule
from support.world import (
    World,
    answer_of,
    change_request,
    match_request,
    random_policy,
    random_run,
    received,
)

ONE = [Run(1, 1, 0, "acme", "z", None)]


@pytest.fixture
def copied(monkeypatch):
    """The number of readers that each answer had copies of hits for."""
    counts, finish = [], answers.AnswerBuilder.finish

    def counted(builder, events_done):
        counts.append(sum(len(each.copies.readers) for each in builder._hits if each.copies))
        return finish(builder, events_done)

    monkeypatch.setattr(answers.AnswerBuilder, "finish", counted)
    return counts


def crowd(rng, **options):
    """Most of its readers take everything. Some share an identity, and some are senders."""
    names = ["x", "y", "z", *(f"n{n}" for n in range(12))]
    groups = [frozenset(generators.GROUPS[:n]) for n in range(3)]
    readers = [ANONYMOUS] * 3 + [
        Identity(rng.choice(generators.ORGS), rng.choice(names), rng.choice(groups))
        for _ in range(60)
    ]
    world = World(readers=readers, by={10: "a", 11: "$sender"}, **options)
    for number, identity in enumerate(readers):
        world.subscribe(number, f"all-{identity.name}", [], rng.choice([0, 0, 0, 12]))
    return world


def change_something(rng, world, numbers):
    org, number = rng.choice(generators.ORGS[:2]), rng.choice(list(world.readers))
    kind = rng.randrange(6)
    if kind == 0:
        world.grant(org, f"p{rng.randrange(3)}", random_policy(rng))
    elif kind == 1:
        world.grant(org, f"p{rng.randrange(3, 6)}", {**random_policy(rng), "filter": []})
    elif kind == 2:
        world.revoke(org, f"p{rng.randrange(6)}")
    elif kind == 3:
        world.subscribe(number, "more", generators.constraints(rng)[: rng.randrange(2)])
    elif kind == 4:
        world.unsubscribe(*rng.choice(sorted(world.subscriptions)))
    else:
        identity, _ = world.readers[number]
        world.remove_reader(number)
        world.add_reader(next(numbers), identity)


def random_batch(rng):
    first = rng.choice([9, 12, 13, 13])
    runs = [random_run(rng, first + 4 * n) for n in range(rng.choice([1, 1, 3]))]
    return runs, [generators.event(rng) for _ in range(4 * len(runs))]


@pytest.mark.parametrize(("seed", "copies_max"), [(0, 2), (1, 512), (2, 512)])
def test_a_crowd_gets_what_the_plain_rules_give(seed, copies_max, copied, monkeypatch):
    monkeypatch.setattr(equivalent_readers, "_COPIES_MAX", copies_max)
    rng, numbers = random.Random(seed), itertools.count(100)
    world = crowd(rng)
    for _ in range(40):
        change_something(rng, world, numbers)
        for _ in range(3):
            runs, events = random_batch(rng)
            expected, some = world.expected(runs, events), rng.sample(list(world.readers), 30)
            among = {key: value for key, value in expected.items() if key[1] in some}
            others = {key: value for key, value in expected.items() if key[1] not in some}
            assert world.answered(runs, events) == expected
            assert world.answered(runs, events, only=some) == among
            assert world.answered(runs, events, without=some) == others
    assert sum(copied) > 500


def test_classes_follow_each_batchs_snapshot_while_changes_interleave(copied, monkeypatch):
    monkeypatch.setattr(work, "PAUSE_STEPS", 8)
    monkeypatch.setattr(scheduler, "SLICE_PAUSES", 1)
    rng, numbers, ids = random.Random(0), itertools.count(100), itertools.count(1000)
    clock_s = itertools.accumulate(iter(lambda: rng.random() ** 8 * 1e-7, None)).__next__
    world = crowd(rng, clock_s=clock_s)
    world.grant("acme", "all", {"group": "*", "fields": ["a"]})
    session, changing, wanted = world.session, set(), {}

    def send_change(org, *rows):
        changing.add(request_id := next(ids))
        session.receive(*change_request(request_id, org, rows))

    def exchange():
        for request_id, answer in map(answer_of, session.take_answers()):
            changing.discard(request_id)
            if request_id in wanted:
                events, expected = wanted.pop(request_id)
                assert received(answer, events) == expected
        if not changing and len(wanted) < 4 and len(copied) < 80:
            request_id, (runs, events) = next(ids), random_batch(rng)
            wanted[request_id] = events, world.expected(runs, events)
            session.receive(*match_request(request_id, runs, events, f"q{request_id}"))
            if rng.random() < 0.5:
                change_something(rng, world, numbers)

    monkeypatch.setattr(world, "change", send_change)
    exchange()
    session.run(exchange)
    assert not wanted
    assert sum(copied) > 500


def screens(count):
    world = World(readers=[Identity("shop", f"screen{n}") for n in range(count)])
    world.grant("acme", "p", {"group": "*"})
    for number in range(count):
        world.subscribe(number, f"s{number}", [])
    return world


@pytest.mark.parametrize("named", range(3))
def test_readers_that_a_ref_tells_apart_are_not_equivalent(named):
    world, naming = screens(3), {"key": "to", "op": "eq", "ref": "subscriber.id"}
    world.grant("acme", "p", {"group": "*", "fields": ["to"]})
    world.grant("acme", "more", {"group": "org:shop", "filter": [naming]})
    events = [{"to": f"shop/screen{named}", "secret": 1}]
    assert world.answered(ONE, events) == world.expected(ONE, events)


def test_a_batch_that_arrived_before_a_subscription_neither_copies_to_it_nor_hides_it():
    world = screens(3)
    world.add_reader(3, Identity("shop", "late"))
    earlier, snapshot = world.expected(ONE, [{}]), world.engine.versions.open()
    world.subscribe(3, "all", [])
    for _ in range(2):
        assert world.answered(ONE, [{}]) == world.expected(ONE, [{}]) != earlier
        frame = encode_answer(0, world.engine.match(snapshot, ONE, b"[{}]", Scope()))
        assert received(answer_of(frame)[1], [{}]) == earlier


def test_a_repeated_fan_out_takes_under_a_step_for_each_reader():
    world = screens(2000)
    for _ in range(2):
        assert len(world.match(ONE, [{}]).hits) == 2000
    assert world.steps() < 2000


def test_an_org_is_left_with_the_same_allowance_as_if_each_reader_were_verified(monkeypatch):
    left, make = [], allowances.Account.__init__
    monkeypatch.setattr(
        allowances.Account, "__init__", lambda self, *a: left.append(self) or make(self, *a)
    )
    batch = [Run(3, 1, 0, "acme", "z", None)], [{}] * 3
    screens(20).match(*batch)
    monkeypatch.setattr(equivalent_readers, "_sole_match_all", lambda *_: None)
    screens(20).match(*batch)
    assert left[0].steps_left == left[1].steps_left > allowances.BATCH_STEPS


def test_a_class_is_dropped_with_its_org_and_no_other():
    world = screens(5)
    for number in (5, 6, 7):
        world.add_reader(number, Identity("port", f"screen{number}"))
        world.subscribe(number, "all", [])
    for n in range(99):
        world.subscribe(4, f"costly{n}", [rule("text", "contains", f"b{n}")])
    answer = world.match(ONE, [{"text": "a" * 50_000}], shared=True)
    assert sorted(answer.left_out) == [0, 1, 2, 3, 4]
    assert sorted(hits.reader for hits in answer.hits) == [5, 6, 7]


def test_a_class_without_room_is_left_out_whole(monkeypatch):
    monkeypatch.setattr(equivalent_readers, "_COPIES_MAX", 9)
    monkeypatch.setattr(answers, "ANSWER_BYTES_MAX", 300)
    answer = screens(50).match([Run(2, 1, 0, "acme", "z", None)], [{}] * 2)
    assert (answer.events_done, len(answer.hits)) == (1, 20)
    assert sorted([*answer.left_out, *(hits.reader for hits in answer.hits)]) == list(range(50))
