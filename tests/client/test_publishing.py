from concurrent.futures import ThreadPoolExecutor

import pytest

from pubsub_sgx import InputError, Receipt, RefusedError

pytestmark = pytest.mark.processes

OVERSIZED = {"pad": "x" * 600_000}


def numbered(count):
    return [{"n": n} for n in range(count)]


@pytest.fixture
def visible(tenant):
    """What an identity sees from here on. The log before may be long."""
    start = tenant.client("marker").publish({}).cursor

    def read(name="ann"):
        client, end = tenant.client(name), {"end": name}
        client.publish(end)
        with client.stream(
            client.create_subscription(start="earliest")["id"], after=start
        ) as stream:
            return list(iter(lambda: next(stream).data, end))

    return read


def test_an_iterable_larger_than_a_request_arrives_whole_and_in_order(connect, visible):
    client = connect()
    events = [{"n": n, "pad": "x" * 100_000} for n in range(50)]
    assert client.publish(iter(events)).accepted == 50
    assert visible() == events


def test_nothing_to_publish(connect):
    assert connect().publish([]) == Receipt(0, None)


def test_values_arrive_unchanged(connect, visible):
    client = connect()
    event = {"big": 2**64 + 1, "low": -(2**63) - 1, "float": 0.1, "none": None, "text": "ö\n😀"}
    client.publish(event)
    assert repr(visible()) == repr([event])


def test_to_reaches_only_those_named(connect, tenant, visible):
    client = connect()
    client.publish({"n": 1}, to=f"user:{tenant.org}/bob")
    with client.publisher(to=[f"user:{tenant.org}/bob", f"user:{tenant.org}/cy"]) as publisher:
        publisher.publish({"n": 2})
    seen = [visible(name) for name in ("bob", "cy", "dee")]
    assert seen == [[{"n": 1}, {"n": 2}], [{"n": 2}], []]


def test_a_lost_answer_stores_the_events_once(connect, visible, relay):
    client = connect(url=relay.url)
    client.whoami()
    relay.lose_next_answer = True
    assert client.publish(numbered(3)).accepted == 3
    assert relay.cuts == 1
    assert visible() == numbered(3)


def test_a_failed_call_counts_what_it_stored_and_its_key_resumes_it(connect, visible):
    client = connect(batch_bytes=2 * len('{"n":0}\n'))
    with pytest.raises(InputError, match=r"event 6: .*NaN") as failed:
        client.publish([*numbered(5), {"n": float("nan")}], idempotency_key="import ö")
    assert (failed.value.stored, failed.value.in_doubt) == (4, 0)
    assert client.publish(numbered(6), idempotency_key="import ö").accepted == 6
    assert visible() == numbered(6)


def test_a_publisher_keeps_each_threads_order_through_a_small_queue(connect, visible):
    client = connect(batch_bytes=500)
    with client.publisher(linger_s=3600) as publisher, ThreadPoolExecutor(3) as pool:

        def produce(thread):
            for n in range(100):
                publisher.publish({"thread": thread, "n": n})

        list(pool.map(produce, range(3)))
        assert publisher.stored >= 300 - 2 * 500 // len('{"thread":0,"n":0}')
    assert publisher.stored == 300
    events = visible()
    for thread in range(3):
        assert [event["n"] for event in events if event["thread"] == thread] == list(range(100))


def test_a_publisher_sends_after_its_linger_unasked(connect):
    client = connect()
    client.create_subscription()
    with client.stream() as stream, client.publisher() as publisher:
        for event in numbered(2):
            publisher.publish(event)
            assert next(stream).data == event


def test_flush_and_an_exception_in_the_block_both_store_what_is_queued(connect, visible):
    client = connect()
    publisher = client.publisher(linger_s=3600)

    def produce():
        event = {"n": 0}
        publisher.publish(event)
        event["n"] = 1
        publisher.flush()
        assert publisher.stored == 1
        publisher.publish(event)
        raise KeyError

    with pytest.raises(KeyError), publisher:
        produce()
    with pytest.raises(RuntimeError, match="inside its `with` block"):
        publisher.publish({})
    assert visible() == numbered(2)


def test_a_publisher_sends_nothing_after_a_refusal_and_cannot_hide_it(connect, visible):
    client = connect(batch_bytes=100)

    def produce(publisher):
        publisher.publish({"n": 0})
        publisher.publish(OVERSIZED)
        with pytest.raises(RefusedError):
            [publisher.publish(event) for event in numbered(100)]
        with pytest.raises(RefusedError):
            publisher.flush()

    with pytest.raises(RefusedError) as refused, client.publisher() as publisher:
        produce(publisher)
    assert (refused.value.status, refused.value.stored, refused.value.in_doubt) == (413, 1, 0)
    assert visible() == numbered(1)


def test_events_whose_id_was_sent_before_are_skipped(connect, visible):
    client = connect(batch_bytes=2 * len('{"n":0}\n'))
    first = client.publish(numbered(3), id="n")
    assert (first.accepted, first.skipped) == (3, 0)
    assert client.publish(numbered(3), id="n") == Receipt(0, None, skipped=3)
    mixed = client.publish(numbered(4)[::-1], id="n")  # Its last request stores nothing.
    assert (mixed.accepted, mixed.skipped, mixed.cursor is None) == (1, 3, False)
    with client.publisher(id="n") as publisher:
        for event in numbered(6):
            publisher.publish(event)
        publisher.flush()
        assert (publisher.stored, publisher.skipped) == (6, 4)
    assert visible() == numbered(6)

    assert list(client.list_id_windows()) == [{"name": "ann", "ids": 6}]
    client.delete_id_window("ann")
    assert list(client.list_id_windows()) == []
    with pytest.raises(InputError, match="`id` must be the path"):
        client.publish({"n": 1}, id="")


def test_a_lost_answer_does_not_turn_accepted_events_into_skipped_ones(connect, relay):
    client = connect(url=relay.url)
    client.publish(numbered(1), id="n")
    relay.lose_next_answer = True
    receipt = client.publish(numbered(3), id="n")
    assert (receipt.accepted, receipt.skipped, relay.cuts) == (2, 1, 1)
