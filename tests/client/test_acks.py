"""A consumer's core against scripted outcomes."""

import json

import pytest

from client.script import CONNECTED, LOST, SILENCE, UNSENT, Script, events, frame
from pubsub_sgx import GapError, InputError
from pubsub_sgx._core.feed import Source
from pubsub_sgx._core.steps import Closed, Connect, Send

READY = frame("ready", "r")
STANDBY = b'{"type": "standby"}'
ECHO = Closed(1000, "")


def acks(script):
    return [json.loads(step.text)["cursor"] for step in script.steps(Send)]


def targets(script):
    return [step.target.removeprefix("/v1/stream?") for step in script.steps(Connect)]


def close(script, feed):
    feed.closed = True
    script.run(feed.finish(final=True))


def test_a_consumer_comes_back_to_the_brokers_position_and_repeats_its_last_ack():
    script = Script(
        *(CONNECTED, READY, events("a"), LOST),
        *(CONNECTED, STANDBY, frame("ready", "x"), events("y")),
    )
    feed = script.open(consumer="c")
    assert script.read(feed) == ["a"]
    feed.ack(None)
    script.run(feed.fill())
    assert (targets(script), acks(script), feed.cursor) == (["consumer=c"] * 2, ["a", "a"], "x")


def test_a_consumer_that_was_given_a_place_keeps_its_own():
    script = Script(CONNECTED, READY, events("a"), LOST, CONNECTED, READY, events("b"))
    feed = script.open("r", consumer="c")
    assert script.read(feed) + script.read(feed) == ["a", "b"]
    assert targets(script) == ["after=r&consumer=c", "after=a&consumer=c"]


def test_a_standby_outwaits_every_timeout_on_one_connection():
    script = Script(CONNECTED, STANDBY, then=[SILENCE, STANDBY])
    feed = script.open(consumer="c", reconnect_for_s=0)
    for _ in range(100):
        assert script.read(feed, timeout_s=5) == []
    assert (feed.standby, feed.cursor, len(targets(script)), script.now_s) == (True, None, 1, 500)


def test_a_standby_that_hears_nothing_reconnects():
    script = Script(CONNECTED, STANDBY, SILENCE, CONNECTED, READY, events("a"))
    feed = script.open(consumer="c")
    assert (script.read(feed), feed.standby) == (["a"], False)


@pytest.mark.parametrize(
    ("acked", "sent"), [(None, []), ("a", ["a"]), ("b", ["b", "p"]), ("end", ["end", "p"])]
)
def test_a_quiet_stretch_is_acknowledged_only_after_all_before_it(acked, sent):
    quiet = (frame("position", "p"), frame("position", "q"))
    script = Script(CONNECTED, READY, events("a", "b", end="end"), *quiet, events("c"))
    feed = script.open(consumer="c")
    script.read(feed)
    if acked:
        feed.ack(acked)
    script.read(feed)
    assert acks(script) == sent


def test_a_gap_is_not_acknowledged_for_the_caller():
    script = Script(CONNECTED, READY, frame("gap", "g"), frame("position", "p"), events("a"))
    feed = script.open(consumer="c")
    with pytest.raises(GapError):
        script.read(feed)
    assert (script.read(feed), acks(script)) == (["a"], [])


@pytest.mark.parametrize(
    ("ending", "warned"),
    [
        ([ECHO], False),
        ([Closed(1012, ""), CONNECTED, READY, ECHO], False),
        ([LOST, CONNECTED, STANDBY], True),
        ([LOST, CONNECTED, SILENCE], True),
        ([LOST, UNSENT], True),
    ],
)
def test_closing_makes_sure_of_the_last_ack_or_says_that_it_could_not(ending, warned, caplog):
    script = Script(CONNECTED, READY, events("a"), *ending)
    feed = script.open(consumer="c")
    script.read(feed)
    feed.ack(None)
    close(script, feed)
    close(script, feed)
    assert acks(script) == ["a"] * (1 + ending.count(READY))
    assert caplog.text.count("may come again") == warned


def test_misuse_of_acks_is_refused():
    script = Script(then=[CONNECTED, READY])
    with pytest.raises(InputError, match="consumer=NAME"):
        script.open().ack(None)
    feed = script.open(consumer="c")
    with pytest.raises(InputError, match="takes a cursor"):
        feed.ack(3)
    close(script, feed)
    with pytest.raises(RuntimeError, match="with"):
        feed.ack("r")


@pytest.mark.parametrize(("every_s", "by"), [(1, None), (0, "id"), (0.5, "id"), (True, "id")])
def test_a_throttle_needs_whole_seconds_and_a_path(every_s, by):
    with pytest.raises(InputError, match="every_s="):
        Source(by=by, every_s=every_s)


@pytest.mark.parametrize(("shard", "by"), [((0, 2), None), (None, "id"), ("01", "id"), (1, "id")])
def test_a_shard_needs_its_three_parts(shard, by):
    with pytest.raises(InputError, match="shard="):
        Source(shard=shard, by=by)
