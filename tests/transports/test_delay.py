"""Streams with a `delay_s`, on the transports that take one."""

import itertools
import time

import pytest

from pubsub_schemas.times import SECOND_NS, parse_time
from support.broker import Caller
from support.sse import EventStream

DELAY_S = 0.5

_orgs = (f"analyst{n}" for n in itertools.count())


@pytest.fixture(params=[Caller.stream, EventStream], ids=["WebSocket", "ServerSentEvents"])
def open_stream(request):
    return request.param


@pytest.fixture
def publisher(proxies):
    return proxies[0].caller("truck", "acme")


@pytest.fixture
def analyst(proxies, publisher):
    """It is granted the publisher's events only with a delay."""
    made = proxies[1].caller("app", org := next(_orgs))
    publisher.grant(org, group=f"org:{org}", delay_s=DELAY_S)
    made.subscribe()
    return made


def take_on_time(stream, count):
    """Takes events one by one, and checks that none came early."""
    events = []
    for _ in range(count):
        events += stream.take(1)
        assert time.time_ns() >= parse_time(events[-1]["time"]) + int(DELAY_S * SECOND_NS)
    return events


def numbers(events):
    return [event["data"]["n"] for event in events]


def test_a_delay_holds_after_a_resume(publisher, analyst, open_stream):
    prompt, delayed = open_stream(analyst), open_stream(analyst, delay_s=DELAY_S)
    publisher.publish([{"n": 0}, {"n": 1}])
    assert prompt.until(analyst.publish({"n": 2})["cursor"]) == []
    events = take_on_time(delayed, 3)
    assert numbers(events) == [0, 1, 2]
    publisher.publish({"n": 3})
    resumed = open_stream(analyst, after=events[0]["cursor"], delay_s=DELAY_S)
    assert numbers(take_on_time(resumed, 3)) == [1, 2, 3]
    for stream in (prompt, delayed, resumed):
        stream.close()


def test_a_standby_takes_over_with_its_delay(publisher, analyst):
    options = {"consumer": "work", "delay_s": DELAY_S}
    active, standby = analyst.stream(**options), analyst.stream(standby=True, **options)
    publisher.publish([{"n": 0}, {"n": 1}])
    active.ack(take_on_time(active, 1)[0]["cursor"])
    publisher.publish({"n": 2})
    active.close()
    assert numbers(take_on_time(standby.when_ready(), 2)) == [1, 2]
    standby.close()
