import json
from itertools import count

import pytest

from pubsub_loadgen.engine.case import PUBLISHER, Case, Churn
from pubsub_loadgen.engine.driver import ENVELOPE, Driver
from pubsub_loadgen.scan import Delivery, PlainScan
from pubsub_matcher.session import Session
from pubsub_schemas import link
from pubsub_schemas.identity import Identity

EVENTS = [b'{"n":%d,"price":9}' % n for n in range(50)]


def equals(key, value):
    return json.dumps([{"key": key, "op": "eq", "val": value}]).encode()


def prepared(target, case):
    for message in case.setup():
        target.handle(*message)
    return target


def driver(handle, batch_bytes_max=10_000):
    """Every message takes one second of its clock."""
    return Driver(handle, count().__next__, EVENTS, 8, batch_bytes_max)


def answering(events_done):
    """A matcher that matches nothing, with the batches that it got."""
    batches = []

    def handle(header, body):
        if header["type"] != "match":
            return []
        batches.append([event["n"] for row in link.rows(body) for event in row])
        return [link.encode_answer(0, link.Answer(events_done(batches[-1])))]

    return handle, batches


def test_the_scan_and_the_matcher_apply_policies_alike():
    partner, stranger = Identity("partner", "p"), Identity("stranger", "s")
    filters = [equals("n", 3), equals("price", 9), b"[]"]
    readers = dict.fromkeys([PUBLISHER, partner, stranger], filters)
    case = Case(EVENTS, readers, [{"group": "org:partner", "fields": ["n"]}])
    wanted = [Delivery(0, ["1", "2", "3"], {"n": 3, "price": 9}), Delivery(1, ["1", "3"], {"n": 3})]

    counts, deliveries = driver(prepared(Session(), case).handle).collect(50, 0, [3])

    assert prepared(PlainScan(), case).deliveries(json.loads(EVENTS[3]), ENVELOPE) == wanted
    assert deliveries == {3: wanted}
    assert counts == [5 if n == 3 else 3 for n in range(50)]


def test_the_rest_of_a_batch_is_sent_again_and_counted_once():
    handle, batches = answering(lambda batch: min(3, len(batch)))
    assert driver(handle).timed_pass(50, 0, 0) == (50, len(batches))
    assert [n for batch in batches for n in batch[:3]] == list(range(50))
    assert max(map(len, batches)) == 4


@pytest.mark.parametrize(("bytes_max", "longest"), [(10_000, 8), (40, 3)])
def test_batches_grow_to_their_limits(bytes_max, longest):
    handle, batches = answering(len)
    driver(handle, bytes_max).timed_pass(50, 0, 0)
    assert max(map(len, batches)) == longest


def test_an_answer_that_makes_no_progress_is_a_fault():
    with pytest.raises(link.LinkError, match="does not fit"):
        driver(answering(lambda batch: 0)[0]).timed_pass(50, 0, 0)


def test_a_slow_matcher_is_not_given_every_event():
    counts, _ = driver(answering(len)[0]).collect(5, 0, [])
    assert 5 <= len(counts) < 50


def test_changes_keep_pace_with_the_clock_and_are_timed():
    handle, batches = answering(len)
    running = driver(handle)
    running.changes = [({"type": "change"}, b"")]
    _, seconds = running.timed_pass(50, 0, changes_per_s=2)
    assert running.changes_made == 2 * (len(batches) - 1)
    assert seconds == len(batches) + running.changes_made


def test_a_cycle_of_changes_ends_where_it_began():
    case = Case(EVENTS, {PUBLISHER: [equals("n", 1)]}, churn=Churn(1, [equals("n", 2)]))
    scan, matched = prepared(PlainScan(), case), []
    for message in case.changes():
        scan.handle(*message)
        matched.append([n for n in (1, 2) if scan.deliveries({"n": n}, ENVELOPE)])
    assert matched == [[], [2], [], [1]]
