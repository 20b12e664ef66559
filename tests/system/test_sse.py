"""Server-sent events. test_streams.py covers what they share with websockets in more depth."""

import json
import socket
import subprocess

import pytest
import requests

from pubsub_schemas.limits import MIB
from support.broker import WAIT_S, Broker, problem, wait_until
from support.cases import rule
from support.sse import EventStream
from support.tools import tool


def numbers(events):
    return [event["data"]["n"] for event in events]


def test_curl_is_a_subscriber(common, orgs):
    desk = orgs("desk", "acme", token=True)
    path = desk.ok("POST", "/v1/subscriptions", [rule("n", "eq", 1)])["stream"]
    header = f"Authorization: {desk.headers['Authorization']}"
    command = [tool("curl"), "-sN", "--noproxy", "*", "--cacert", common.ca, "-H", header]
    with subprocess.Popen([*command, common.url + path], stdout=subprocess.PIPE, text=True) as curl:
        assert curl.stdout.readline().startswith("id: ")
        cursor = desk.publish([{"n": 0}, {"n": 1}])["cursor"]
        assert f"id: {cursor}\n" in curl.stdout
        [event] = json.loads(curl.stdout.readline().removeprefix("data: "))["events"]
        desk.ok("DELETE", f"/v1/subscriptions/{event['subscriptions'][0]}")
        assert (event["data"], curl.wait(WAIT_S)) == ({"n": 1}, 0)


def test_they_carry_what_a_websocket_does_and_no_event_can_forge_one(orgs):
    desk, text = orgs("desk", "acme"), 'é😀\r\n\nid: 0\ndata: {"cursor":"0"}\n\n\u2028\0'
    desk.subscribe()
    events, websocket = EventStream(desk), desk.stream()
    desk.publish([{text: text, "n": 10**20 + n} for n in range(3)])
    assert events.take(3) == websocket.take(3)


def frames_in(lines):
    return (json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: "))


def test_clients_that_read_lines_of_text_get_every_character(common, orgs):
    desk = orgs("desk", "acme", token=True)
    desk.subscribe()
    breaks = [chr(code) for code in range(0x3000) if chr(code).splitlines() == [""]]
    event = {"Köln": "Århus 😀", **{each: f"a{each}b\\{each}" for each in breaks}}
    desk.publish(event)
    with requests.Session() as session, desk.http.stream("GET", "/v1/stream") as by_httpx:
        session.trust_env = False
        options = {"headers": desk.headers, "verify": common.ca, "timeout": WAIT_S}
        with session.get(f"{common.url}/v1/stream", stream=True, **options) as by_requests:
            for lines in (by_httpx.iter_lines(), by_requests.iter_lines(decode_unicode=True)):
                frame = next(each for each in frames_in(lines) if each["type"] == "events")
                assert frame["events"][0]["data"] == event


def test_escaped_line_breaks_leave_a_frame_under_1_mib(orgs):
    desk, event = orgs("desk", "acme"), {"text": "\x85" * 5000}
    desk.subscribe()
    desk.publish([event] * 120)
    with desk.http.stream("GET", "/v1/stream") as answer:
        events, lines = [], answer.iter_lines()
        while len(events) < 120:
            line = next(lines)
            assert len(line.encode()) < MIB
            events += [each for frame in frames_in([line]) for each in frame.get("events", [])]
    assert [each["data"] for each in events] == [event] * 120


def test_nginx_is_told_not_to_buffer(orgs):
    assert EventStream(orgs("desk", "acme")).answer.headers["X-Accel-Buffering"] == "no"


def test_last_event_id_resumes_and_goes_before_the_url(orgs):
    desk = orgs("desk", "acme")
    desk.subscribe()
    first = EventStream(desk, after="now")
    desk.publish({"n": 0})
    assert numbers(first.take(1)) == [0]
    first.close()
    desk.publish([{"n": 1}, {"n": 2}])
    again = EventStream(desk, {"Last-Event-ID": first.last_id}, after="now")
    assert numbers(again.until(desk.publish({})["cursor"])) == [1, 2]


def test_tickets_origins_and_shards(common, orgs):
    desk, browser = orgs("desk", "acme"), common.caller_with(None)
    desk.subscribe()
    ticket, origin = desk.ok("POST", "/v1/tickets")["ticket"], {"Origin": common.url}
    halves = [EventStream(browser, origin, ticket=ticket, shard=f"{i}/2", by="n") for i in (0, 1)]
    desk.publish([{"n": n} for n in range(4)])
    assert sorted(n for half in halves for n in numbers(half.take(2))) == [0, 1, 2, 3]
    assert halves[0].answer.headers["Access-Control-Allow-Origin"] == common.url
    browser.close()


def test_the_last_one_says_why_the_stream_ends(orgs):
    desk, truck = orgs("desk", "acme"), orgs("truck", "acme")
    desk.subscribe([], "s")
    deleted, blocked = EventStream(desk, subscription="s"), EventStream(truck)
    desk.ok("DELETE", "/v1/subscriptions/s")
    desk.ok("PUT", "/v1/blocks/truck")
    assert (deleted.close_code(), blocked.close_code()) == (4404, 4401)


@pytest.mark.parametrize(
    ("query", "headers", "status", "field"),
    [
        ("subscription=none", {}, 404, None),
        ("consumer=worker", {}, 400, "consumer"),
        ("afer=now", {}, 400, "afer"),
        ("", {"Last-Event-ID": b"\xff7"}, 400, "Last-Event-ID"),
        ("", {"Last-Event-ID": "0" * 32}, 409, "Last-Event-ID"),
        ("", {"Origin": "https://elsewhere.example"}, 403, "Origin"),
        ("ticket=old", {}, 401, None),
    ],
)
def test_a_refusal_is_a_problem(orgs, query, headers, status, field):
    answer = orgs("desk", "acme").http.get(f"/v1/stream?{query}", headers=headers)
    assert problem(answer, status).get("field") == field


def test_a_stream_lasts_until_its_client_leaves_or_the_broker_stops(tmp_path):
    with Broker(tmp_path, "--max-streams", "1", "--request-timeout-s", "1") as broker:
        desk, other = broker.caller("desk", "acme"), broker.caller("other", "acme")
        other.subscribe()
        lasting = EventStream(other)

        def opens():
            with desk.http.stream("GET", "/v1/stream") as answer:
                return answer.is_success

        for behind_it in (b"", b"GET /healthz HTTP/1.1\r\n\r\n"):
            plain = socket.create_connection(("127.0.0.1", broker.port), WAIT_S)
            with desk.tls.wrap_socket(plain, server_hostname="localhost") as wire:
                wire.sendall(b"GET /v1/stream HTTP/1.1\r\n\r\n" + behind_it)
                assert wire.recv(4096).startswith(b"HTTP/1.1 200")
                assert not opens()
            wait_until(opens)
        assert lasting.frame()["type"] == "position"  # Long after the request's timeout.
        broker.process.terminate()
        assert lasting.close_code() == 1012
        assert broker.process.wait(WAIT_S) == 0
    assert "ERROR" not in broker.output
