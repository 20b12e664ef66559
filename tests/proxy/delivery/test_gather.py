"""A group of readers in an answer gets just what each of them would get alone."""

import math
import random

import pytest

from pubsub_proxy.delivery.gather import gather
from pubsub_proxy.delivery.stream import OrgShare, Stream
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.log.cursors import Cursors
from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.positions import BEGINNING
from pubsub_proxy.log.records import Record, encode_content
from pubsub_proxy.matching.batch import MatchBatch, spans_of
from pubsub_proxy.matching.readers import Readers
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import WHOLE, Answer, SameHits
from support.stores import asynchronous

IDS = ["a", "b", "+ephemeral"]


def open_streams(rng):
    readers = Readers()
    for _ in range(60):
        identity = Identity(rng.choice(["acme", "shop"]), f"app{rng.randrange(25)}")
        stream = Stream(Credential(identity, 0, math.inf), None, BEGINNING, None, OrgShare())
        stream.selection = rng.choice([None, dict.fromkeys(rng.sample(IDS, rng.randrange(3)))])
        reader = readers.add(stream)
        for each in stream.selection or ():
            reader.select(stream, each)
    for stream in rng.sample(list(readers.by_stream), 15):
        for each in stream.selection or ():
            readers.by_stream[stream].deselect(stream, each)
        readers.remove(stream)
    return readers.by_number


@pytest.mark.parametrize("seed", range(10))
@asynchronous
async def test_a_group_gets_what_its_readers_would_get_one_by_one(seed):
    rng = random.Random(seed)
    readers, body = open_streams(rng), b'{"n":0,"x":1}\n{"n":1,"x":1}'
    entries = [Published(1, "acme", "app", 2, len(body), ["*"], None, None)]
    record = Record(1, bytes(32), entries, encode_content(entries, [body]))
    batch = MatchBatch(list(spans_of(record, BEGINNING, lambda _: True, ())))

    def got(*answers):
        shares = gather(batch, list(answers), 1 + seed % 2, readers, Cursors(bytes(32)), None)
        pairs = [(stream, deliveries) for streams, deliveries in shares for stream in streams]
        assert len(dict(pairs)) == len(pairs) > 0
        return dict(pairs)

    numbers = rng.sample(range(50), 50)  # Some of these readers have gone.
    same = SameHits(numbers, [0, 1], [WHOLE, 0], [rng.choice(IDS).encode() for _ in numbers])
    grouped = Answer(2, cuts=[b'{"n":1}'], same=[same])
    one_by_one = Answer(2, grouped.all_hits(), grouped.cuts)
    assert got(grouped) == got(one_by_one) == got(grouped, grouped)
