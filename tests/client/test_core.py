"""The core against scripted outcomes, for what a healthy broker cannot be made to do."""

import itertools

import pytest

from client.script import CONNECTED, LOST, SILENCE, UNSENT, Script, accepted, events, frame, problem
from pubsub_sgx import GapError, InputError, RefusedError, UnavailableError
from pubsub_sgx._core.queries import Query
from pubsub_sgx._core.renewal import TOKEN_LATE
from pubsub_sgx._core.steps import (
    Answer,
    Closed,
    Connect,
    Failure,
    Receive,
    Request,
)
from support.stores import finish


def test_a_retry_is_the_same_request_and_a_new_batch_has_a_new_key():
    script = Script(LOST, problem(503), accepted(1), accepted(1), batch_bytes=1)
    assert script.run(script.api.publish([{"n": 1}, {"n": 2}])).accepted == 2
    first, second, third, fourth = script.steps(Request)
    assert first == second == third
    assert fourth.headers["Idempotency-Key"] != first.headers["Idempotency-Key"]


def test_retry_after_is_honoured():
    script = Script(problem(429, "7"), accepted(1))
    script.run(script.api.publish({}))
    assert 7 <= script.now_s < 8


def test_a_retry_after_beyond_the_deadline_ends_the_call_at_once():
    script = Script(problem(429, "3600"))
    with pytest.raises(UnavailableError, match="some detail") as failed:
        script.run(script.api.publish({}))
    assert (script.now_s, failed.value.in_doubt) == (0, 0)


@pytest.mark.parametrize("retry_after", ["nan", "-1", "inf", "Fri, 25 Dec 2026 09:00:00 GMT"])
def test_an_unusable_retry_after_is_ignored(retry_after):
    script = Script(problem(503, retry_after), accepted(1))
    script.run(script.api.publish({}))
    assert 0 < script.now_s < 1


@pytest.mark.parametrize(("outcome", "in_doubt"), [(LOST, 1), (problem(503), 1), (UNSENT, 0)])
def test_retries_end_on_time_and_say_what_is_known(outcome, in_doubt):
    script = Script(accepted(1), then=[outcome], batch_bytes=1)
    with pytest.raises(UnavailableError) as failed:
        script.run(script.api.publish([{}, {}, {}]))
    assert (failed.value.stored, failed.value.in_doubt) == (1, in_doubt)
    assert script.now_s == pytest.approx(30)


def test_a_refusal_after_a_lost_answer_leaves_the_events_in_doubt():
    script = Script(LOST, problem(401))
    with pytest.raises(RefusedError) as refused:
        script.run(script.api.publish([{}, {}]))
    assert (refused.value.code, refused.value.in_doubt) == ("some_code", 2)


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"accepted": 0, "cursor": "c"}'])
def test_a_200_that_confirms_nothing_is_not_a_receipt(body):
    script = Script(Answer(200, body))
    with pytest.raises(UnavailableError, match="check the URL"):
        script.run(script.api.publish({}))


def test_batches_fit_the_limit_and_the_source_is_read_only_as_needed():
    source = ({"n": n} for n in itertools.count(100))
    script = Script(accepted(10), accepted(10), problem(403), batch_bytes=100)
    with pytest.raises(RefusedError):
        script.run(script.api.publish(source))
    assert [len(request.body) for request in script.steps(Request)] == [99] * 3
    assert next(source) == {"n": 131}


@pytest.mark.parametrize("to", [[], (), "", [""], iter([])])
def test_an_empty_audience_does_not_fall_back_to_standing_policies(to):
    script = Script()
    with pytest.raises(InputError, match="at least one group"):
        script.run(script.api.publish({}, to=to))


def test_an_anonymous_subscription_is_repeated_only_if_it_cannot_exist_yet():
    script = Script(UNSENT, problem(429), LOST, anonymous=True)
    with pytest.raises(UnavailableError):
        script.run(script.api.create_subscription([]))
    assert [request.method for request in script.steps(Request)] == ["POST"] * 3


def test_the_cursor_follows_what_was_handed_out():
    script = Script(CONNECTED, frame("ready", "r"), events("a", "b", end="c"))
    feed = script.open()
    script.run(feed.fill())
    assert feed.cursor == "r"
    assert [(feed.take_one().cursor, feed.cursor) for _ in range(2)] == [("a", "a"), ("b", "c")]


@pytest.mark.parametrize("ending", [Closed(1012, ""), Closed(4429, "budget"), LOST, SILENCE])
def test_a_stream_resumes_from_its_last_position(ending):
    script = Script(
        *(CONNECTED, frame("ready", "r"), frame("position", "p"), ending),
        *(problem(503), UNSENT, CONNECTED, frame("ready", "p"), events("a")),
    )
    assert script.read(script.open(after="now")) == ["a"]
    targets = [step.target for step in script.steps(Connect)]
    assert targets == ["/v1/stream?after=now"] + ["/v1/stream?after=p"] * 3


def test_now_is_not_asked_for_twice():
    script = Script(
        CONNECTED, frame("ready", "r"), LOST, CONNECTED, frame("ready", "r"), events("a")
    )
    script.read(script.open(after="now"))
    assert script.steps(Connect)[-1].target == "/v1/stream?after=r"


def test_silence_is_noticed_across_short_reads():
    script = Script(CONNECTED, frame("ready", "r"), then=[SILENCE])
    feed = script.open()
    assert [script.read(feed, timeout_s=10) for _ in range(3)] == [[], [], []]
    assert len(script.steps(Connect)) == 2


def test_a_slow_reader_keeps_its_connection():
    script = Script(CONNECTED, frame("ready", "r"), events("a"))
    feed = script.open()
    script.now_s += 3600
    assert script.read(feed) == ["a"]
    assert script.steps(Receive)[-1].timeout_s > 0


def test_a_broker_that_closes_at_once_sees_the_pauses_grow():
    script = Script(then=[CONNECTED, frame("ready", "r"), Closed(4429, "")])
    script.read(script.open(), timeout_s=30)
    assert len(script.steps(Connect)) < 30


def test_reconnecting_can_be_bounded():
    script = Script(CONNECTED, frame("ready", "r"), then=[LOST])
    with pytest.raises(UnavailableError):
        script.read(script.open(reconnect_for_s=100))
    assert script.now_s == pytest.approx(100)


def test_a_gap_is_raised_in_its_place_and_reading_goes_on():
    script = Script(CONNECTED, frame("ready", "r"), events("a"), frame("gap", "g"), events("b"))
    feed = script.open()
    assert script.read(feed) == ["a"]
    with pytest.raises(GapError) as gap:
        script.read(feed)
    assert gap.value.cursor == feed.cursor == "g"
    assert script.read(feed) == ["b"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        *(([Closed(code, "")], code) for code in (4400, 4401, 4404, 4500)),
        ([LOST, problem(409)], 409),
        ([LOST, problem(503, code="log_damaged")], 503),
    ],
)
def test_a_final_error_stays(ending, status):
    script = Script(CONNECTED, frame("ready", "r"), *ending)
    feed = script.open()
    for _ in range(2):
        with pytest.raises(RefusedError) as refused:
            script.read(feed)
        assert refused.value.status == status


@pytest.mark.parametrize(
    ("ending", "resumes_itself"),
    [
        ([Closed(4401, "")], True),
        ([LOST], True),
        ([Closed(4401, ""), Failure("no new token yet", code=TOKEN_LATE)], True),
        ([Closed(4401, ""), LOST], False),
        ([Closed(1012, "")], False),
    ],
)
def test_a_consumer_keeps_its_cursor_over_an_expiry_but_not_over_an_outage(ending, resumes_itself):
    again = CONNECTED, frame("ready", "a"), events("b")
    script = Script(CONNECTED, frame("ready", "r"), events("a"), *ending, *again)
    feed = script.open(consumer="c", renews_token=True)
    assert [script.read(feed), script.read(feed)] == [["a"], ["b"]]
    assert ("after=a" in script.steps(Connect)[-1].target) == resumes_itself


def test_unknown_frames_are_ignored_with_their_cursors():
    script = Script(CONNECTED, b'{"type": "hello"}', frame("ready", "r"), frame("news", "x"), None)
    feed = script.open()
    assert script.read(feed, timeout_s=1) == []
    assert feed.cursor == "r"


@pytest.mark.parametrize("text", [b"secret", b"[]", frame("events", "c", events=[{"secret": 1}])])
def test_an_unreadable_frame_ends_the_stream(text):
    script = Script(CONNECTED, frame("ready", "r"), text)
    with pytest.raises(UnavailableError, match="cannot read") as failed:
        script.read(script.open())
    assert failed.value.__context__ is None


@pytest.mark.parametrize(
    ("status", "code"),
    [(429, "over_rate"), (429, "over_log_share"), (429, "over_matching_budget"), (503, "log_full")],
)
def test_back_pressure_is_waited_out_and_named_if_it_lasts(status, code):
    script = Script(problem(status, "10", code), accepted(1), then=[problem(status, "10", code)])
    assert script.run(script.api.publish({})).accepted == 1
    assert 10 <= script.now_s < 11
    with pytest.raises(UnavailableError) as failed:
        script.run(script.api.publish({}))
    assert failed.value.code == code


def test_a_stream_over_its_budget_comes_back_when_told():
    refusal = problem(429, "10", "over_matching_budget")
    script = Script(
        *(CONNECTED, frame("ready", "r"), Closed(4429, ""), refusal),
        *(CONNECTED, frame("ready", "r"), events("a"), Closed(4429, "")),
    )
    assert script.read(script.open()) == ["a"]
    assert 10 <= script.now_s < 11

    script = Script(CONNECTED, frame("ready", "r"), Closed(4429, ""))
    with pytest.raises(UnavailableError, match="over its share") as failed:
        script.read(script.open(reconnect_for_s=0))
    assert failed.value.code == "over_matching_budget"


@pytest.mark.parametrize(
    ("reason", "words"), [("retention", "left"), ("unmatchable", "not match"), ("new", "new")]
)
def test_a_gap_has_its_reason(reason, words):
    script = Script(CONNECTED, frame("ready", "r"), frame("gap", "g", reason=reason))
    with pytest.raises(GapError, match=words) as gap:
        script.read(script.open())
    assert gap.value.reason == reason


@pytest.mark.parametrize("order", ["oldest", "newest"])
def test_a_query_reports_an_event_that_was_skipped_and_goes_on(order):
    def exchange(_):
        yield from ()
        item = {"cursor": "c", "publisher": "acme", "time": "t", "data": {}}
        return {"items": [item], "next": "c", "unmatchable": True}

    query = Query(exchange, "/v1/events:search", {"order": order}, None)
    with pytest.raises(GapError, match="could not match") as gap:
        finish(query.next_event())
    assert (gap.value.reason, finish(query.next_event()).cursor) == ("unmatchable", "c")


def test_a_matcher_is_not_started_twice_but_a_drain_is_repeated():
    script = Script(LOST, problem(503), Answer(200, b'{"state": "drained"}'))
    with pytest.raises(UnavailableError):
        script.run(script.api.add_matcher())
    assert script.run(script.api.drain_matcher("m"))["state"] == "drained"
