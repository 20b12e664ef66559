"""What the broker promises a subscriber, held on every transport, from the outside."""

import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from pubsub_schemas.times import SECOND_NS, format_time
from support.broker import wait_until
from support.cases import rule
from support.metrics import Scrape
from transports.drivers import DRIVERS, GAP, SETUPS, Closed

pytestmark = pytest.mark.processes

BULK = "x" * 100_000
FLOOD = 150  # Of those: more than a connection's buffers and a stream's outbox hold together.
END = {"end": True}
SUSPENDED = {"suspended": True}
# Each is given the publisher, an admin of the subscriber's org, and the subscriber's `name`.
WITHDRAWALS = {
    "policy's delete": lambda acme, _, name: acme.ok("DELETE", f"/v1/policies/{name}"),
    "tag's removal": lambda acme, _, name: acme.ok("PUT", f"/v1/partners/{name}", {"tags": []}),
    "suspension by the publisher": lambda acme, _, name: acme.ok(
        "PUT", f"/v1/partners/{name}", {"tags": [name], **SUSPENDED}
    ),
    "suspension by the subscriber": lambda _, own, __: own.ok(
        "PUT", "/v1/partners/acme", SUSPENDED
    ),
    "erasure": lambda acme, *_: acme.ok("POST", "/v1/erasures", {"filter": [rule("n", "ge", 0)]}),
}


def every_pair(name, values):
    """Runs each value on each transport, and gives each value and each transport both setups.

    All their combinations would take twice as long, and a flood is costly.
    """
    cases = [
        pytest.param(setup, driver, value, id=f"{setup}-{driver.__name__}-{value}")
        for (i, driver), (j, value) in product(enumerate(DRIVERS), enumerate(values))
        for setup in [SETUPS[(i + j) % len(SETUPS)]]
    ]
    fixtures = ["proxies", "connect"]
    return pytest.mark.parametrize((*fixtures, name), cases, indirect=fixtures)


def flood(publisher):
    """Returns the cursor of each request."""
    events = [{"n": n, "bulk": BULK} for n in range(FLOOD)]
    return [publisher.publish(events[n : n + 5])["cursor"] for n in range(0, FLOOD, 5)]


def read_until(subscriber, last):
    """The `n` of each event, and each `GAP`, that comes before `last`."""
    received = []
    while (item := subscriber.receive()) != last:
        assert not isinstance(item, Closed), f"the stream ended with {item.code}"
        received.append(item if item == GAP else item["n"])
    return received


def read_all(subscriber):
    """All that is due by now. Streams keep log order, so an event of its own marks the end."""
    subscriber.caller.publish(END)
    return read_until(subscriber, END)


class Backlog:
    """Floods the only subscriber of a proxy until its stream has fallen behind."""

    def __init__(self, proxy, publisher):
        self._operator = proxy.caller("olga", "cloud", roles=["operator"])
        wait_until(lambda: Scrape(self._operator).total("streams") == 1)
        self._before = Scrape(self._operator).total("delivered_events_total")
        flood(publisher)
        wait_until(lambda: Scrape(self._operator).total("streams", state="catching_up"))
        wait_until(self.written)  # A webhook may have had to connect first.

    def written(self):
        """How many events the proxy has written to the connection, and so cannot take back."""
        return int(Scrape(self._operator).total("delivered_events_total") - self._before)


@pytest.fixture
def publisher(sqlite):
    return sqlite.caller("truck", "acme")


def test_events_come_once_and_in_the_order_of_the_log(sqlite, publisher, connect):
    subscriber = connect(sqlite, publisher)
    publisher.subscribe([], subscriber.name)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: publisher.publish([{"n": n}, {"n": n + 1}]), range(0, 100, 2)))
    replay = publisher.stream(subscription=subscriber.name)
    logged = [event["n"] for event in replay.data(100)]
    replay.close()
    assert sorted(logged) == list(range(100))
    assert read_all(subscriber) == logged


def test_a_new_connection_resumes_or_else_starts_from_now(sqlite, publisher, connect):
    subscriber = connect(sqlite, publisher)
    publisher.publish([{"n": 0}, {"n": 1}])
    assert subscriber.receive() == {"n": 0}
    subscriber.disconnect()
    publisher.publish({"n": 2})
    subscriber.connect()
    publisher.publish({"n": 3})
    assert read_all(subscriber) == ([1, 2, 3] if subscriber.has_cursors else [3])


def test_a_slow_reader_loses_nothing_and_holds_up_nobody(sqlite, publisher, connect):
    slow = connect(sqlite, publisher)
    backlog = Backlog(sqlite, publisher)
    prompt = connect(sqlite, publisher)  # Which receives an event.
    assert backlog.written() < FLOOD
    assert read_until(slow, {"hello": prompt.name}) == list(range(FLOOD))
    publisher.publish({"n": "live again"})
    assert read_all(slow) == ["live again"]


def test_a_view_selects_rounds_and_gives_pseudonyms(proxies, connect):
    own = [{"key": "customer", "op": "eq", "ref": "subscriber.org"}]
    fields = [
        "hello",
        {"path": "lat", "round": 1},
        {"path": "truck", "pseudonym": "trucks"},
        {"path": "loads", "where": own, "fields": ["kg"]},
    ]
    publisher = proxies[0].caller("truck", "acme")
    first = connect(proxies[1], publisher, as_partner=True, terms={"fields": fields})
    second = connect(proxies[1], publisher, as_partner=True, terms={"fields": fields})
    assert first.receive() == {"hello": second.name}
    loads = [{"customer": each.name, "kg": kg} for kg, each in enumerate([first, second])]
    publisher.publish({"lat": 51.2345, "truck": "truck-7", "price": 9, "loads": loads})
    views = [first.receive(), second.receive()]
    pseudonyms = {view.pop("truck") for view in views}
    assert views == [{"lat": 51.2, "loads": [{"kg": kg}]} for kg in range(2)]
    assert [bool(re.fullmatch("[0-9a-f]{32}", each)) for each in pseudonyms] == [True, True]


@every_pair("how", WITHDRAWALS)
def test_withdrawing_access_stops_a_backlog(proxies, connect, how):
    publisher = proxies[0].caller("truck", "acme")
    subscriber = connect(proxies[1], publisher, as_partner=True)
    subscribers_admin = proxies[0].caller("admin", subscriber.name)
    backlog = Backlog(proxies[1], publisher)
    WITHDRAWALS[how](publisher, subscribers_admin, subscriber.name)
    written = backlog.written()
    publisher.publish({"n": "later"})
    assert 0 < written < FLOOD
    assert read_all(subscriber) == [*range(written), *(["later"] if how == "erasure" else [])]


def test_an_expiry_stops_a_backlog(clocked_proxies, connect):
    *proxies, clock = clocked_proxies
    publisher, term_s = proxies[0].caller("truck", "acme"), 120
    expires = format_time(time.time_ns() + (clock.offset_s + term_s) * SECOND_NS)
    subscriber = connect(proxies[1], publisher, terms={"expires": expires})
    backlog = Backlog(proxies[1], publisher)
    clock.set(clock.offset_s + term_s)  # No record in the log marks this moment.
    for each in (publisher, subscriber.caller):
        wait_until(lambda each=each: each.ok("GET", "/readyz") == {"status": "ready"})
    written = backlog.written()
    assert 0 < written < FLOOD
    assert [subscriber.receive()["n"] for _ in range(written)] == list(range(written))
    assert read_all(subscriber) == []


def test_narrowing_a_policy_cuts_the_rest_of_a_backlog(sqlite, publisher, connect):
    subscriber = connect(sqlite, publisher)
    backlog = Backlog(sqlite, publisher)
    policy = publisher.ok("GET", f"/v1/policies/{subscriber.name}")
    publisher.grant(
        subscriber.name,
        **{**policy, "fields": ["n"]},
    )
    written = backlog.written()
    assert 0 < written < FLOOD
    received = [subscriber.receive() for _ in range(FLOOD)]
    assert [event["n"] for event in received] == list(range(FLOOD))
    assert sum("bulk" in event for event in received) == written


def test_a_block_stops_a_backlog_and_ends_the_stream(proxies, connect):
    publisher = proxies[0].caller("truck", "acme")
    subscriber = connect(proxies[1], publisher)
    backlog = Backlog(proxies[1], publisher)
    publisher.ok("PUT", f"/v1/blocks/{subscriber.name}")
    written = backlog.written()
    received = read_until(subscriber, subscriber.closed_with(4401))
    # A transport that resets its connection loses some of what was written to it.
    assert received == list(range(len(received)))
    assert len(received) <= written < FLOOD


@every_pair("blocked", ["publisher", "subscriber"])
def test_a_block_of_an_org_stops_a_backlog(proxies, connect, blocked):
    org = f"hauler-{secrets.token_hex(4)}"
    publisher = proxies[0].caller("truck", org)
    subscriber = connect(proxies[1], publisher, as_partner=True)
    operator = proxies[0].caller("olga", "cloud", roles=["operator"])
    backlog = Backlog(proxies[1], publisher)
    operator.ok("PUT", f"/v1/cluster/blocks/{org if blocked == 'publisher' else subscriber.name}")
    written = backlog.written()
    assert 0 < written < FLOOD
    if blocked == "publisher":
        assert read_all(subscriber) == list(range(written))
    else:
        assert len(read_until(subscriber, subscriber.closed_with(4401))) <= written


def test_a_stream_ends_with_its_credential(sqlite, publisher, connect):
    subscriber = connect(sqlite, publisher, valid_for_s=3)
    wait_until(lambda: subscriber.caller.http.get("/v1/whoami").status_code == 401)
    publisher.publish({"n": "too late"})
    assert subscriber.receive() == subscriber.closed_with(4401)


def test_a_stream_ends_with_its_subscription(sqlite, publisher, connect):
    subscriber = connect(sqlite, publisher)
    subscriber.unsubscribe()
    publisher.publish({"n": "too late"})
    if subscriber.has_session:
        subscriber.subscribe()
        assert read_all(subscriber) == []
    else:
        assert subscriber.receive() == subscriber.closed_with(4404)


def test_what_retention_drops_is_a_gap_or_else_ends_the_stream(short_retention, connect):
    publisher = short_retention.caller("truck", "acme")
    subscriber = connect(short_retention, publisher)
    publisher.subscribe([], "probe")
    cursors = flood(publisher)

    def has_dropped_all_but_the_last():
        probe = publisher.stream(after=cursors[-5])
        frame = probe.frame()
        probe.close()
        return frame["type"] == "gap"

    wait_until(has_dropped_all_but_the_last)
    if subscriber.has_session or not subscriber.has_cursors:
        received = read_until(subscriber, subscriber.closed_with(4410))
        assert received == list(range(len(received)))
        if subscriber.has_session:
            subscriber.close()
            subscriber.connect()
            assert not subscriber.is_present
        else:
            assert "closing a SELIS connection" in short_retention.output
        return
    received = read_all(subscriber)
    numbers = [each for each in received if each != GAP]
    assert numbers == sorted(set(numbers))
    assert (GAP in received, numbers[-1]) == (True, FLOOD - 1)
    for before, after in zip([-1, *received], received, strict=False):
        assert GAP in (before, after) or after == before + 1, "events were skipped in silence"
