import gc
import random

import pytest

from pubsub_matcher.index import Catalog, Entry, Index
from pubsub_matcher.index.terms import Posting
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.identity import Owner
from support import generators
from support.cases import rule

PARTIES = Parties(Owner("acme", "x"), Owner("shop", "x"))


class Checked:
    """An index, and the list that a plain scan needs."""

    def __init__(self):
        self.catalog, self.index, self.filters = Catalog(), Index(), {}

    def add(self, document):
        parsed = parse_filter(document)
        entry = Entry(parsed, self.catalog)
        self.index.add(entry)
        self.filters[entry] = parsed
        return entry

    def remove(self, entry):
        self.index.remove(entry)
        del self.filters[entry]

    def search(self, event):
        return self.index.search(self.catalog.probe(event, PARTIES.sender))

    def check(self, event):
        found = [each for each in self.search(event) if matches(each.residual, event, PARTIES)]
        assert len(found) == len(set(found))
        assert set(found) == {e for e, f in self.filters.items() if matches(f, event, PARTIES)}
        return len(found)


def churn(rng, make_filter, make_event, rounds, adds):
    checked, documents, hits = Checked(), [], 0
    for _ in range(rounds):
        for _ in range(rng.randrange(adds)):
            repeat = documents and rng.random() < 0.15
            documents.append(rng.choice(documents) if repeat else make_filter(rng))
            checked.add(documents[-1])
        hits += sum(checked.check(make_event(rng)) for _ in range(20))
        share = rng.choice([0, 0.05, 0.3, 0.8])
        for entry in [each for each in checked.filters if rng.random() < share]:
            checked.remove(entry)
        hits += sum(checked.check(make_event(rng)) for _ in range(5))
    for entry in list(checked.filters):
        checked.remove(entry)
    assert checked.index.is_empty()
    assert hits > 100


@pytest.mark.parametrize("seed", range(8))
def test_the_index_equals_the_plain_evaluator(seed):
    churn(random.Random(seed), generators.constraints, generators.event, rounds=8, adds=300)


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


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make_filter", [thresholds, boxes])
def test_so_do_crowds_of_ranges(make_filter, seed):
    churn(random.Random(seed), make_filter, numbers, rounds=5, adds=1200)


def test_so_do_filters_deeper_than_the_tree():
    def event(rng):
        return {f"k{n}": int(rng.random() < 0.1) for n in range(12)}

    churn(random.Random(1), many_equalities, event, rounds=4, adds=150)


@pytest.mark.parametrize("copies", [2, 100])
@pytest.mark.parametrize(
    "document",
    [[], [rule("x", "eq", 1)], [rule("x", "gt", 0)], [rule("x", "gt", 0), rule("x", "lt", 2)]],
)
def test_deleting_one_of_equal_filters_leaves_the_others(document, copies):
    checked = Checked()
    entries = [checked.add(document) for _ in range(copies)]
    while entries:
        checked.remove(entries.pop(len(entries) // 2))
        assert set(checked.search({"x": 1})) == set(entries)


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
    for i in range(2000):
        checked.add([rule("type", "eq", "position"), *selective(i)])
    at = {"type": "Point", "coordinates": square(777)[0]}
    event = {"type": "position", "id": "t777-", "n": 777, "m": 777, "items": [{"n": 777}], "at": at}
    for _ in range(20):
        checked.search(event)

    looked_at, holds = [], Posting.holds
    monkeypatch.setattr(Posting, "holds", lambda *args: looked_at.append(1) or holds(*args))
    assert len(checked.search(event)) == checked.check(event) == 1
    assert len(looked_at) < 100


def test_paths_are_forgotten_with_their_filters():
    checked = Checked()
    for i in range(100):
        checked.add([rule(f"a{i}", "eq", 1), rule(f"b{i}", "gt", 1)])
    while checked.filters:
        checked.remove(next(iter(checked.filters)))
    gc.collect()
    assert len(checked.catalog) == 0
