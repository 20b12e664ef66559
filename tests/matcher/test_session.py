import itertools
import json

import pytest

from pubsub_matcher.session import Session
from pubsub_schemas import link
from pubsub_schemas.shards import shard_key
from support.cases import rule

LONG = {"text": "a" * 50_000}


def lines(rows):
    return "\n".join(map(json.dumps, rows)).encode()


class Proxy:
    """Its matcher's clock moves on by a millisecond whenever it is read."""

    def __init__(self):
        self.clock = itertools.count()
        self.session = Session(lambda: next(self.clock) / 1000)
        self.tell("grant", [["acme", "p", {"group": "*", "filter": []}]])

    def tell(self, kind, rows=(), **header):
        return self.session.handle({"type": kind, **header}, lines(rows))

    def reader(self, number, org, filters, by=None):
        self.tell("reader", reader=number, org=org, name="app", groups=[], by=by)
        self.tell("subscribe", [[f"s{i}", 0, f] for i, f in enumerate(filters)], reader=number)

    def match(self, events, **options):
        runs = [[len(events), 1, 0, "acme", "truck", None]] if events else []
        frame = self.tell("match", [events], runs=runs, **options)
        end = link.PREFIX.size + link.decode_prefix(frame[: link.PREFIX.size])[0]
        return link.decode_answer(link.decode_header(frame[link.PREFIX.size : end]), frame[end:])


@pytest.fixture
def proxy():
    return Proxy()


def costly(count):
    return [[rule("text", "contains", f"b{i}")] for i in range(count)]


def test_only_a_sharded_reader_gets_keys(proxy):
    for number, by in enumerate([None, "id", "$publisher", "$sender"]):
        proxy.reader(number, "shop", [[]], by)
    keys = {hits.reader: hits.keys for hits in proxy.match([{"id": 4.0}, {}]).hits}
    assert keys == {0: [], 1: [shard_key([4]), shard_key([])], 2: [shard_key(["acme"])] * 2}


def test_many_are_unsubscribed_at_once(proxy):
    proxy.reader(0, "shop", [[], [], []])
    proxy.tell("unsubscribe", ["s0", "unknown", "s2"], reader=0)
    assert proxy.match([{}]).hits[0].ids == [b"s1"]


def test_without_applies_only_to_a_live_batch(proxy):
    for number in range(2):
        proxy.reader(number, "shop", [[]])
    assert [hits.reader for hits in proxy.match([{}], readers=None, without=[0]).hits] == [1]
    assert [hits.reader for hits in proxy.match([{}], readers=[0], without=[0]).hits] == [0]


def test_a_batch_that_follows_an_answer_that_ended_early_is_not_parsed(proxy):
    proxy.reader(0, "shop", costly(10))
    assert proxy.match([LONG] * 3, share_s=0.002).events_done == 1
    assert proxy.match([{}], readers=[0], follows=True).events_done == 1
    proxy.match([])
    following = {"type": "match", "runs": [[1, 4, 0, "acme", "truck", None]], "follows": True}
    assert b'"done":0' in proxy.session.handle(following, b"not JSON")
    assert proxy.match([{}], follows=True).events_done == 0
    assert proxy.match([{}], follows=False).events_done == 1
    assert proxy.match([LONG] * 3, readers=[0], share_s=0.002).events_done == 1
    assert proxy.match([{}], follows=True).events_done == 1


def test_an_answer_names_who_passed_the_budget(proxy):
    proxy.reader(0, "shop", costly(50))
    proxy.reader(1, "port", [[]])
    answer = proxy.match([{}, LONG, {}], share_s=0.01, limit_s=None)
    assert (answer.events_done, answer.costly, answer.overran) == (2, ("shop",), ())
    answer = proxy.match([{}, LONG, {}], share_s=None, limit_s=0.01)
    assert (answer.events_done, answer.costly, answer.overran) == (1, (), ("shop",))


def test_busy_time_covers_changes_once_and_no_waiting(proxy):
    proxy.match([])
    ping_s = proxy.match([]).busy_s
    for _ in range(10):
        proxy.tell("forget", reader=0)
        proxy.clock = itertools.count(next(proxy.clock) + 5000)
    assert proxy.match([]).busy_s == pytest.approx(ping_s + 10 / 1000)
    assert proxy.match([]).busy_s == pytest.approx(ping_s)
