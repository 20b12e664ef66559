import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import pytest

from pubsub_sgx import AsyncClient, RefusedError

pytestmark = pytest.mark.processes


def numbered(*bounds):
    return [{"n": n} for n in range(*bounds)]


def take(stream, count):
    return [event.data for event in islice(stream, count)]


def test_an_event_and_its_envelope(connect, tenant):
    client = connect("ann")
    client.create_subscriptions({"all": [], "odd": [{"key": "n", "op": "eq", "val": 1}]})
    with client.stream() as stream:
        client.publish(numbered(2))
        first, second = islice(stream, 2)
    assert (first.data, first.publisher, first.sender) == ({"n": 0}, tenant.org, "ann")
    assert (first.subscriptions, sorted(second.subscriptions)) == (["all"], ["all", "odd"])


def test_now_means_the_moment_of_entering(connect):
    client = connect()
    client.create_subscription()
    client.publish({"n": 0})
    with client.stream(after="now") as stream:
        assert stream.receive(timeout_s=0.01) == []
        client.publish({"n": 1})
        assert [event.data for event in next(stream.batches())] == [{"n": 1}]


@pytest.mark.parametrize("handled", [0, 4, 10])
def test_the_cursor_resumes_anywhere_in_a_frame(connect, handled):
    client = connect()
    client.create_subscription()
    client.publish(numbered(10))
    with client.stream() as stream:
        before = take(stream, handled)
    client.publish({"n": 10})
    with client.stream(after=stream.cursor) as resumed:
        assert before + take(resumed, 11 - handled) == numbered(11)


def test_a_frame_over_one_mebibyte(connect):
    client = connect()
    client.create_subscriptions({f"{n:0128}": [] for n in range(5000)})
    with client.stream() as stream:
        client.publish({"pad": "x" * 500_000})
        event = next(stream)
    assert (len(event.subscriptions), len(event.data["pad"])) == (5000, 500_000)


def test_each_event_comes_once_though_the_link_keeps_breaking(connect, relay):
    client = connect()
    client.create_subscription()
    events = [{"n": n, "pad": "x" * 1000} for n in range(4000)]
    client.publish(events)
    relay.bytes_max = 1_500_000
    with connect(url=relay.url).stream() as stream:
        assert take(stream, len(events)) == events
        client.publish({"n": -1})
        assert take(stream, 1) == [{"n": -1}]
    assert relay.cuts >= 2


def test_a_link_that_goes_silent_is_replaced(connect, relay):
    client = connect()
    client.create_subscription()
    with connect(url=relay.url).stream(silence_s=0.5) as stream:
        relay.freeze()
        client.publish(numbered(2))
        assert take(stream, 2) == numbered(2)
    assert relay.connections >= 2


@pytest.mark.parametrize(
    ("layer", "ending"), [("blocking", "stop"), ("asyncio", "kill")], indirect=["layer"]
)
def test_a_stream_and_a_publisher_outlive_a_restart(connect, broker, ending):
    with connect() as earlier:
        earlier.create_subscription()
        earlier.publish(numbered(5))
    client = connect()
    with client.stream() as stream, client.publisher() as publisher:
        before = take(stream, 2)
        getattr(broker, ending)()
        for event in numbered(5, 10):
            publisher.publish(event)
        broker.start()
        assert before + take(stream, 8) == numbered(10)


def test_deleting_the_subscription_ends_its_stream(connect):
    client = connect()
    client.put_subscription("brief")
    with client.stream("brief") as stream:
        client.delete_subscription("brief")
        with pytest.raises(RefusedError, match="deleted") as ended:
            next(stream)
    assert ended.value.status == 4404
    with pytest.raises(RefusedError) as refused, client.stream("brief"):
        pass
    assert refused.value.code == "not_found"


def test_a_block_ends_the_stream(connect):
    with connect("bob").stream() as stream:
        connect().block("bob")
        with pytest.raises(RefusedError, match="blocked") as ended:
            next(stream)
    assert ended.value.status == 4401


def test_closing_from_elsewhere_ends_the_loop(connect):
    client = connect()
    client.create_subscription()
    with ThreadPoolExecutor(1) as pool, client.stream() as stream:
        reading = pool.submit(list, stream)
        client.whoami()
        stream.close()
        assert reading.result() == []


def test_an_interrupt_that_takes_a_frame_with_it_loses_nothing(tenant, monkeypatch):
    def interrupt(_frame):
        monkeypatch.undo()
        raise KeyboardInterrupt

    client = tenant.client()
    client.create_subscription()
    with client.stream() as stream:
        client.publish({"n": 0})
        monkeypatch.setattr("pubsub_sgx._core.codec.decode", interrupt)
        with pytest.raises(KeyboardInterrupt):
            next(stream)
        client.publish({"n": 1})
        assert take(stream, 1) == [{"n": 0}]


def test_cancelled_reads_lose_nothing(broker, tenant):
    async def read_impatiently():
        async with AsyncClient(broker.url, ca=broker.ca, **tenant.credential()) as client:
            await client.create_subscription()

            async def produce():
                for event in numbered(30):
                    await client.publish(event)

            received = []
            async with client.stream() as stream, asyncio.TaskGroup() as tasks:
                tasks.create_task(produce())
                while len(received) < 30:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(0.0005):
                            received.append((await anext(stream)).data)
            return received

    assert asyncio.run(read_impatiently()) == numbered(30)
