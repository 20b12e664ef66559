import gc
import random
from functools import partial

import pytest

from pubsub_matcher.index import (
    Catalog,
    Index,
    Probe,
    bitsets,
    grid,
    node,
    plan,
    postings,
    sharded_dict,
    tables,
)
from pubsub_matcher.index.terms import copies
from pubsub_policy.access import Envelope
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import UNMETERED
from support import generators
from support.cases import rule

PARTIES = Parties(Owner("acme", "x"), Owner("shop", "x"))


class Entry:
    def __init__(self, parsed, catalog):
        self.filter = parsed
        self.alternatives, self.residual = plan(parsed, catalog)


class Checked:
    """An index, and the list that a plain scan needs."""

    def __init__(self):
        self.catalog, self.index, self.entries = Catalog(UNMETERED), Index(), {}

    def add(self, document):
        entry = Entry(parse_filter(document), self.catalog)
        self.index.add(entry, entry.alternatives)
        self.entries[entry] = None
        return entry

    def remove(self, entry):
        self.index.remove(entry, entry.alternatives)
        del self.entries[entry]

    def search(self, events):
        found = {Probe(event, Envelope(PARTIES.sender, 0)): [] for event in events}
        for probe, entry in self.index.search(list(found)):
            found[probe].append(entry)
        return found

    def check(self, events):
        hits = 0
        for probe, entries in self.search(events).items():
            found = {each for each in entries if matches(each.residual, probe.event, PARTIES)}
            assert found == {e for e in self.entries if matches(e.filter, probe.event, PARTIES)}
            single = [each for each in entries if len(each.alternatives) == 1]
            assert probe.may_repeat or len(single) == len(set(single))
            hits += len(found)
        return hits


def churn(rng, make_filter, make_event, rounds, adds):
    checked, documents, hits = Checked(), [], 0
    for _ in range(rounds):
        for _ in range(rng.randrange(adds)):
            repeat = documents and rng.random() < 0.15
            documents.append(rng.choice(documents) if repeat else make_filter(rng))
            checked.add(documents[-1])
        hits += checked.check([make_event(rng) for _ in range(20)])
        share = rng.choice([0, 0.05, 0.3, 0.8])
        for entry in [each for each in checked.entries if rng.random() < share]:
            checked.remove(entry)
        hits += sum(checked.check([make_event(rng)]) for _ in range(5))
    for entry in list(checked.entries):
        checked.remove(entry)
    assert checked.index.is_empty()
    assert hits > 100


@pytest.mark.parametrize("seed", range(3))
def test_the_index_equals_the_plain_evaluator(seed):
    churn(random.Random(seed), generators.constraints, generators.event, rounds=6, adds=300)


def numbers(rng):
    return {
        name: rng.choice([rng.randrange(50), rng.uniform(0, 50), [rng.randrange(50), 25], None])
        if rng.random() < 0.3
        else rng.uniform(0, 50)
        for name in "wxyz"
    }


def thresholds(rng):
    ops = ["lt", "le", "gt", "ge"]
    return [rule(rng.choice("wxyz"), rng.choice(ops), rng.randrange(50)) for _ in range(3)]


def boxes(rng):
    made = []
    for name in rng.choice(["xy", "xy", "yx", "x", "xyz"]):
        low = rng.choice([20, rng.randrange(50), rng.uniform(0, 50)])
        made += [rule(name, "ge", low), rule(name, "le", low + rng.choice([0, 1, 4, 16, 40]))]
    return made


def many_equalities(rng):
    names = rng.sample(range(12), 11)
    return [
        rule(f"k{n}", "in", [0, 1 if n % 2 else 0, *range(2, rng.choice([2, 2, 9]))]) for n in names
    ]


@pytest.mark.parametrize("make_filter", [thresholds, boxes])
def test_many_overlapping_ranges_equal_the_plain_evaluator(make_filter):
    churn(random.Random(1), make_filter, numbers, rounds=5, adds=1200)


def test_filters_deeper_than_the_tree_equal_the_plain_evaluator():
    def event(rng):
        return {f"k{n}": int(rng.random() < 0.1) for n in range(12)}

    churn(random.Random(1), many_equalities, event, rounds=4, adds=150)


@pytest.mark.parametrize("count", [2, 150])
@pytest.mark.parametrize(
    "document",
    [[], [rule("x", "eq", 1)], [rule("x", "gt", 0)], [rule("x", "gt", 0), rule("x", "lt", 2)]],
)
def test_deleting_one_of_equal_filters_leaves_the_others(document, count):
    checked = Checked()
    entries = [checked.add(document) for _ in range(count)]
    while entries:
        checked.remove(entries.pop(len(entries) // 2))
        assert checked.check([{"x": 1}]) == len(entries)


def square(i):
    x, y = i % 50, i // 50
    return [[x, y], [x + 0.9, y], [x + 0.9, y + 0.9], [x, y + 0.9], [x, y]]


@pytest.mark.parametrize(
    "selective",
    [
        lambda i: [rule("id", "eq", f"t{i}-")],
        lambda i: [rule("id", "in", [f"t{i}-", i])],
        lambda i: [rule("id", "prefix", f"t{i}-")],
        lambda i: [rule("id", "wildcard", f"t{i}-*")],
        lambda i: [rule("items", "any", [rule("n", "eq", i)])],
        lambda i: [{"or": [[rule("id", "eq", f"t{i}-")], [rule("other", "eq", i)]]}],
        lambda i: [rule("n", "ge", i), rule("n", "lt", i + 1)],
        lambda i: [rule("n", "ge", i), rule("m", "le", i)],
        lambda i: [rule("at", "within", {"type": "Polygon", "coordinates": [square(i)]})],
        lambda i: [rule("at", "within", {"center": square(i)[0], "radius_m": 1000})],
    ],
)
def test_a_search_looks_at_few_filters(selective, monkeypatch):
    checked = Checked()
    for i in range(800):
        checked.add([rule("type", "eq", "position"), *selective(i)])
    at = {"type": "Point", "coordinates": square(777)[0]}
    event = {"type": "position", "id": "t777-", "n": 777, "m": 777, "items": [{"n": 777}], "at": at}
    checked.search([event] * 20)

    looked_at = []
    for module in (bitsets, grid, node, tables):
        monkeypatch.setattr(module, "scan", partial(counting_scan, looked_at))
    assert checked.check([event]) == 1
    assert len(looked_at) < 20


def counting_scan(looked_at, chains, found, meter):
    looked_at += [posting for _, chain in chains for posting in postings.links(chain)]
    postings.scan(chains, found, meter)


def test_a_long_list_is_not_multiplied_by_the_branches_of_an_or():
    ports = [[rule("at", "within", {"center": [i, 0], "radius_m": 9})] for i in range(100)]
    checked = Checked()
    entry = checked.add([{"or": ports}, rule("id", "in", list(range(3000)))])
    assert sum(map(copies, entry.alternatives)) == 3000
    assert len(checked.add([{"or": ports}, rule("id", "eq", 7)]).alternatives) == 100
    at = {"type": "Point", "coordinates": [5, 0]}
    assert checked.check([{"id": 7, "at": at}, {"id": -1, "at": at}, {"id": 7}]) == 2


def test_many_ors_do_not_multiply_without_end():
    checked = Checked()
    either = [{"or": [[rule(f"a{i}", "eq", 1)], [rule(f"b{i}", "eq", 1)]]} for i in range(80)]
    assert len(checked.add(either).alternatives) <= 4 * 80
    assert checked.check([{f"{'ab'[i % 2]}{i}": 1 for i in range(n)} for n in (79, 80)]) == 1


@pytest.mark.parametrize(("count", "lists"), [(30, [rule("id", "in", [1, 2])]), (70, [])])
def test_terms_that_the_index_leaves_out_are_still_checked(count, lists):
    checked = Checked()
    assert checked.add([*lists, *(rule(f"a{i}", "eq", 1) for i in range(count))]).residual
    events = [{f"a{i}": 1 for i in range(count) if i != n} for n in range(count + 1)]
    assert checked.check([{"id": 1, **event} for event in events]) == 1


def test_filters_of_dozens_of_thresholds_need_no_residual_and_equal_the_plain_evaluator():
    def loose(rng):
        return [rule(f"a{i}", "gt", rng.randrange(5)) for i in range(rng.randrange(20, 70))]

    def event(rng):
        return {f"a{i}": rng.randrange(100) for i in range(70)}

    assert not Checked().add([rule(f"a{i}", "gt", 0) for i in range(64)]).residual
    churn(random.Random(1), loose, event, rounds=3, adds=400)


def test_bit_vectors_may_change_and_be_searched_while_they_are_being_built():
    rng, checked, removed = random.Random(0), Checked(), set()

    class Meddling:
        def spend(self, steps):
            if rng.random() < 0.05:
                removed.add(entry := rng.choice(list(checked.entries)))
                checked.remove(entry)
                checked.add(thresholds(rng))
            if rng.random() < 0.0005:
                checked.search([numbers(rng) for _ in range(20)])

    for _ in range(6):
        for _ in range(200):
            checked.add(thresholds(rng))
        before, probe = set(checked.entries), Probe(numbers(rng), Envelope(PARTIES.sender, 0))
        found = {entry for _, entry in checked.index.search([probe], Meddling())}
        hits = {each for each in before | found if matches(each.filter, probe.event, PARTIES)}
        assert hits - removed <= found <= hits
        checked.check([numbers(rng)])
    assert len(removed) > 50


def test_paths_are_forgotten_with_their_filters():
    checked = Checked()
    for i in range(100):
        checked.add([rule(f"a{i}", "prefix", "x"), rule(f"b{i}", "gt", 1)])
    while checked.entries:
        checked.remove(next(iter(checked.entries)))
    gc.collect()
    assert len(checked.catalog) == 0


def test_a_sharded_dict_behaves_as_a_plain_one():
    rng, plain = random.Random(0), {1: "one"}
    sharded = sharded_dict.ShardedDict(dict(plain))
    for step in range(3000):
        key = rng.choice([str, int, float])(rng.randrange(400))
        assert (key in sharded, sharded.get(key)) == (key in plain, plain.get(key))
        if key in plain and rng.random() < 0.5:
            del sharded[key], plain[key]
        else:
            sharded[key] = plain[key] = step
        assert len(sharded) == len(plain)
    assert dict(sharded) == plain
