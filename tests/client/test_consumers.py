from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from pubsub_sgx import RefusedError
from support.broker import wait_until

pytestmark = pytest.mark.processes


def take(stream, count):
    return [event.data["n"] for event in islice(stream, count)]


@pytest.fixture
def client(connect):
    """Has a subscription, and ten events for it."""
    made = connect()
    made.create_subscription()
    made.publish({"n": n} for n in range(10))
    return made


def test_what_was_not_acknowledged_comes_again(client):
    with client.stream(consumer="c") as stream:
        take(stream, 3)
        stream.ack()
        take(stream, 2)
    with client.stream(consumer="c") as stream:
        assert take(stream, 7) == list(range(3, 10))


def test_the_last_ack_is_not_lost_behind_a_backlog(client, caplog):
    client.publish({"n": n, "pad": "x" * 100_000} for n in range(10, 150))
    for n in range(3):
        with client.stream(consumer="c") as stream:
            assert take(stream, 1) == [n]
            stream.ack()
    assert caplog.text == ""


def test_the_last_ack_outlives_its_connection(client, connect, relay):
    with connect(url=relay.url).stream(consumer="c") as stream:
        take(stream, 4)
        relay.lose_next_answer = True
        client.publish({"n": 10})
        wait_until(lambda: relay.cuts)
        stream.ack()
    with client.stream(consumer="c") as stream:
        assert take(stream, 1) == [4]


@pytest.mark.parametrize("layer", ["asyncio"], indirect=True)
def test_a_standby_takes_over_after_the_last_ack(client):
    with client.stream(consumer="c") as first, client.stream(consumer="c") as second:
        assert (first.standby, second.standby, second.receive(0.01)) == (False, True, [])
        take(first, 4)
        first.ack()
        first.close()
        assert (take(second, 1), second.standby) == ([4], False)


@pytest.mark.parametrize("layer", ["blocking"], indirect=True)
def test_a_consumer_that_was_cut_off_goes_on_from_where_another_got_to(client, connect, relay):
    with connect(url=relay.url).stream(consumer="c") as first:
        take(first, 10)
        relay.lose_next_answer = True
        with client.stream(consumer="c") as second:
            client.publish([{"n": 10}, {"n": 11}])
            assert take(second, 11) == list(range(11))
            second.ack()
        assert take(first, 1) == [11]


def test_another_thread_may_acknowledge_and_close_while_one_reads(client):
    with ThreadPoolExecutor(1) as pool, client.stream(consumer="c") as stream:
        *_, last = islice(stream, 10)
        reading = pool.submit(list, stream)
        stream.ack(last.cursor)
        wait_until(lambda: [each for each in client.list_consumers() if each["cursor"]])
        stream.close()
        assert reading.result() == []


def test_shards_split_the_events_and_each_has_a_position(client):
    client.publish({"n": n, "a/b": n % 7} for n in range(10, 80))
    client.publish({"n": -1, "a/b": key} for key in range(7))
    shares = []
    for index in range(2):
        with client.stream(consumer="c", shard=(index, 2), by="a/b") as stream:
            shares.append([n for n in iter(lambda: take(stream, 1)[0], -1) if n >= 10])
            stream.ack()
    assert sorted(shares[0] + shares[1]) == list(range(10, 80))
    assert not {n % 7 for n in shares[0]} & {n % 7 for n in shares[1]}

    wait_until(lambda: len(list(client.list_consumers())) == 2)
    client.delete_consumer("c:0/2:a/b")
    assert [each["id"] for each in client.list_consumers()] == ["c:1/2:a/b"]


def test_an_ack_of_something_else_ends_the_stream(client):
    with client.stream(consumer="c") as stream:
        stream.ack("nonsense")
        with pytest.raises(RefusedError, match="ack") as ended:
            list(stream)
    assert ended.value.status == 4400
