"""`search`, `latest`, `since` and `follow`, on both I/O layers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import islice

import pytest

from pubsub_schemas.limits import MIB
from pubsub_sgx import GapError, InputError, RefusedError
from pubsub_sgx._core import follow
from support.broker import Broker, wait_until
from support.cases import rule
from support.tenant import Tenant

pytestmark = pytest.mark.processes

BULK = "x" * 100_000


def numbers(events):
    return [each.data["n"] for each in events]


def snapshot_of(stream):
    """The bridge to asyncio wraps what a plain method returns."""
    taken = stream.snapshot()
    return getattr(taken, "_target", taken)


@pytest.fixture
def small(tmp_path):
    """An org on a broker whose pages hold two events, and whose log holds ten bulky ones."""
    flags = "--max-query-items", "2", "--retention-bytes", str(MIB), "--min-retention-s", "1"
    with Broker(tmp_path, *flags) as broker, Tenant(broker) as tenant:
        yield tenant


def push_out(client, count):
    """Publishes until retention has dropped the events whose `n` is below the count."""
    for _ in range(15):
        wait_until(lambda: client.publish({"bulk": BULK}))
    wait_until(lambda: not list(client.search([rule("n", "lt", count)], limit=1)))


def test_a_search_follows_pages_in_either_order_and_stops_at_its_limit(connect):
    client = connect()
    client.publish({"n": n, "big": 2**70} for n in range(2500))
    client.publish({"n": 2500})
    assert numbers(client.search()) == list(range(2501))
    assert numbers(client.search(order="newest", limit=1001)) == list(range(2500, 1499, -1))
    first, last = client.search([rule("n", "in", [0, 2500])])
    assert (first.data["big"], first.sender, first.subscriptions) == (2**70, "ann", [])
    assert numbers(client.search(since=datetime.fromisoformat(last.time))) == [2500]
    assert numbers(client.search([rule("n", "gt", 2498)], until=last.time)) == [2499]


def test_latest_gives_its_cursor_and_applies_having_last(connect):
    client = connect()
    client.put_subscription("all")
    client.publish([{"k": n % 3, "n": n} for n in range(7)])
    low = [rule("n", "lt", 5)]
    assert numbers(client.latest("k", low)) == [2, 3, 4]
    results = client.latest("k", having=low)
    assert numbers(results) == [4]
    client.publish({"n": 7})
    with client.stream("all", after=results.cursor) as stream:
        assert next(stream).data == {"n": 7}


def test_a_lost_answer_is_asked_for_again_and_a_warning_is_logged_once(connect, relay, caplog):
    client = connect(url=relay.url)
    client.publish({"n": n} for n in range(1001))
    results = client.search([{"not": [rule("n[0]", "eq", -1)]}])
    got = numbers(islice(results, 1000))
    relay.lose_next_answer = True
    assert (got + numbers(results), relay.cuts) == (list(range(1001)), 1)
    assert sum("filter[0]" in each for each in caplog.messages) == 1


def test_bad_arguments_are_refused(connect):
    client = connect()
    for options in ({"limit": 0}, {"since": datetime.now()}, {"until": 5}):  # noqa: DTZ005
        with pytest.raises(InputError, match=next(iter(options))):
            client.search(**options)
    with pytest.raises(RefusedError, match="by: "), client.follow("a..b"):
        pass
    assert list(client.list_subscriptions()) == []


def test_a_page_of_large_events_is_asked_for_in_parts(tmp_path):
    with Broker(tmp_path, "--max-query-page-bytes", "250000") as broker, Tenant(broker) as tenant:
        client = tenant.client()
        client.publish({"n": n, "bulk": BULK} for n in range(5))
        assert numbers(client.search()) == numbers(client.latest("n")) == list(range(5))


def test_a_gap_is_raised_once_where_it_lies_and_reading_goes_on(layer, small):
    client, numbered = small.client(layer=layer), [rule("n", "exists", True)]
    client.publish({"n": n} for n in range(3))
    begun = client.search(numbered, since="2000-01-01")
    assert numbers(islice(begun, 2)) == [0, 1]
    push_out(client, 3)
    client.publish({"n": n} for n in range(3, 8))
    for results in (begun, client.search(numbered, since="2000-01-01")):
        with pytest.raises(GapError, match="left the broker's log"):
            next(results)
        assert numbers(results) == [3, 4, 5, 6, 7]
    backwards = client.search(numbered, since="2000-01-01", order="newest")
    assert numbers(islice(backwards, 5)) == [7, 6, 5, 4, 3]
    with pytest.raises(GapError):
        next(backwards)
    assert list(backwards) == []
    small.close()


def test_a_stream_starts_at_a_time_and_reconnects_from_its_cursor(connect, relay):
    client = connect(url=relay.url)
    client.put_subscription("all")
    for n in range(3):
        client.publish({"n": n})
    since = list(client.search())[1].time
    with client.stream("all", since=since, silence_s=0.3) as stream:
        assert numbers(islice(stream, 2)) == [1, 2]
        relay.freeze()
        connect().publish({"n": 3})
        assert next(stream).data == {"n": 3}


def test_follow_says_when_its_snapshot_is_complete_and_removes_its_subscription(connect):
    client, odd = connect(), [rule("is_odd", "eq", True)]
    with client.follow("k") as stream:
        assert (stream.in_snapshot, snapshot_of(stream)) == (False, [])
    client.publish({"k": n % 3, "n": n, "is_odd": n % 2 == 1} for n in range(9))
    with client.follow("k", odd) as stream:
        client.publish([{"k": 0, "n": 10}, {"k": 0, "n": 11, "is_odd": True}])
        assert (stream.in_snapshot, stream.cursor) == (True, None)
        assert (next(stream).data["n"], stream.in_snapshot) == (3, True)
        assert (numbers(snapshot_of(stream)), stream.in_snapshot) == ([5, 7], False)
        assert (next(stream).data["n"], snapshot_of(stream)) == (11, [])
    assert list(client.list_subscriptions()) == []


def test_follow_with_a_delay_gives_what_was_too_recent_for_its_snapshot(tenant, broker):
    with Tenant(broker) as other:
        publisher, client = other.client(), tenant.client()
        publisher.put_policy("late", {"group": f"org:{tenant.org}", "delay_s": 2})
        publisher.publish({"k": 1, "n": 0})
        wait_until(lambda: list(client.search(delay_s=2)))
        publisher.publish({"k": 1, "n": 1})
        with client.follow("k", delay_s=2) as stream:
            assert numbers(stream.snapshot()) == [0]
            assert next(stream).data["n"] == 1


def test_follow_misses_and_repeats_nothing_when_the_broker_is_killed(layer, small, monkeypatch):
    """Once between the snapshot and the stream, and once while it streams."""
    client, publisher, stop = small.client(layer=layer), small.client(), threading.Event()
    sent = []

    def publish():
        while not stop.is_set():
            events = [{"k": n % 7, "n": n} for n in range(len(sent), len(sent) + 3)]
            publisher.publish(events)
            sent.extend(events)

    def restart():
        small.broker.kill()
        small.broker.start()
        count = len(sent)
        wait_until(lambda: len(sent) > count + 20)

    def snapshot_then_restart(feed, take=follow.SnapshotFeed._snapshot):
        events = yield from take(feed)
        restart()
        return events

    monkeypatch.setattr(follow.SnapshotFeed, "_snapshot", snapshot_then_restart)
    with ThreadPoolExecutor(1) as pool:
        publishing = pool.submit(publish)
        try:
            wait_until(lambda: len(sent) > 20)
            with client.follow("k") as stream:
                got = [each.data for each in snapshot_of(stream)]
                assert len(got) == 7
                restart()
                stop.set()
                publishing.result()
                publisher.publish({})
                got += iter(lambda: next(stream).data, {})
        finally:
            stop.set()
    assert got == sent[got[0]["n"] :]
    small.close()


def test_follow_outlasts_its_subscription_and_still_reports_a_gap(small, monkeypatch):
    monkeypatch.setattr(follow, "_TTL_S", 1)
    client = small.client()
    with client.follow("n", [rule("n", "exists", True)]) as stream:

        def stay_away():
            small.broker.kill()
            small.broker.start()
            wait_until(lambda: not list(client.list_subscriptions()))

        stay_away()
        client.publish({"n": 0})
        assert next(stream).data == {"n": 0}
        stay_away()
        client.publish({"n": 1})
        push_out(client, 2)
        client.publish({"n": 2})
        with pytest.raises(GapError):
            next(stream)
        assert next(stream).data == {"n": 2}
