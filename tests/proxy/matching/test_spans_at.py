import random

import pytest

from pubsub_proxy.log.entries import Published
from pubsub_proxy.log.records import Record, encode_content
from pubsub_proxy.matching import batch
from pubsub_proxy.matching.batch import MatchBatch, spans_at, spans_of
from support.stores import finish


def rows(spans):
    matched = MatchBatch(spans)
    times = [spans[each].run.time_ns for each in matched.span_numbers]
    return list(zip(matched.positions, matched.events, times, strict=True))


@pytest.mark.parametrize("share", [0, 0.05, 0.5, 1])
def test_picked_events_are_those_of_a_pass_over_the_whole_record(monkeypatch, share):
    monkeypatch.setattr(batch, "EVENTS_MAX", 3)
    monkeypatch.setattr(batch, "_SPAN_BYTES", 40)
    rng, entries, requests = random.Random(0), [], []
    for n, count in enumerate([1, 50, 2, 7, 1, 200]):
        requests.append(b"\n".join(b'{"n":%d}' % rng.randrange(2000) for _ in range(count)))
        entries.append(Published(n, "acme", "x", count, len(requests[-1]), None, None, None))
    record = Record(5, b"", entries, encode_content(entries, requests))
    every = rows(list(spans_of(record, 0, lambda _: True, ())))
    chosen = [each for each in every if rng.random() < share]
    positions = [7, *(each[0] for each in chosen), 2**40]
    spans = finish(spans_at(record, positions, lambda request: request.time_ns != 3, ()))
    assert rows(spans) == [each for each in chosen if each[2] != 3]
    assert all(len(each.lines) < 60 for each in spans)
