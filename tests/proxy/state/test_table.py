import random
from operator import attrgetter
from typing import NamedTuple

from pubsub_proxy.state import table
from pubsub_proxy.state.model import Subscription
from pubsub_proxy.state.table import Tables, Usage, encoded_size, page_of
from pubsub_schemas.identity import Owner
from pubsub_schemas.meter import UNMETERED

OWNERS = [Owner("a", "x"), Owner("a", "y"), Owner("b", "x")]


def test_the_totals_follow_every_change():
    rng, tables = random.Random(0), Tables(attrgetter("filter"))
    for _ in range(300):
        owner, ids = rng.choice(OWNERS), rng.sample("abcdefgh", rng.randint(1, 4))
        if rng.random() < 0.5:
            texts = ("".join(rng.choices('é",*.1', k=rng.randrange(9))) for _ in ids)
            tables.put_all(
                owner, [Subscription(*each, 5, None) for each in zip(ids, texts, strict=True)]
            )
        elif present := tables.of(owner).among(ids):
            assert tables.pop_all(owner, present) == list(present.values())
        for org in "ab":
            own = [s for o, each in tables.items() if o.org == org for s in each.values()]
            assert tables.memory_bytes[org] == Usage.of([s.filter for s in own]).memory_bytes
        items = [item for _, each in tables.items() for item in each.values()]
        headings = sum(encoded_size(owner) + table._HEADING_BYTES for owner, _ in tables.items())
        assert tables.encoded_bytes == headings + sum(map(encoded_size, items))
        assert tables.count == len(items) == sum(each.usage.items for _, each in tables.items())


def test_pages_give_every_item_once_and_in_order(monkeypatch):
    monkeypatch.setattr(table, "_SCANNED_AT_ONCE", 7)
    items = [Subscription(str(n), "[]", 0, None) for n in random.Random(0).sample(range(999), 100)]
    for limit in (1, 10, 100, 101):
        listed, after = [], ""
        while after is not None:
            page, after = page_of(items, after, limit, UNMETERED)
            assert len(page) == min(limit, 100)
            listed += page
        assert listed == sorted(items)


def test_a_table_keeps_its_transient_items_apart():
    class Named(NamedTuple):
        id: str
        size: int

    tables = Tables()
    tables.put_all("acme", [Named(name, 0) for name in ("a", "selis:b", "selis:c", "d")])
    tables.put("acme", Named("selis:c", 1))
    tables.pop_all("acme", ["a", "selis:b"])
    assert tables.of("acme").transient() == [Named("selis:c", 1)]
