import json
import os
import signal
import subprocess

import pytest

from support.broker import COMMAND, WAIT_S

pytestmark = pytest.mark.processes

TRUCKS = [
    {"id": "truck-bcd", "lat": 49},
    {"id": "truck-bcd", "lat": 51},
    {"id": "truck-abc", "lat": 52},
    {"id": "truck-bcd", "lat": 53},
]


def wait_until_subscribed(process):
    assert process.stderr.readline().startswith(b"Subscribed")


def test_typed_constraints_pick_live_events_and_the_subscription_goes(tenant):
    client = tenant.client()
    client.publish({"id": "truck-bcd", "lat": 60})
    with tenant.start("subscribe", "lat > 50", "id = truck-bcd", "--count", "2") as process:
        wait_until_subscribed(process)
        assert [each["ttl_s"] for each in client.list_subscriptions()] == [300]
        client.publish(TRUCKS[:2])
        assert json.loads(process.stdout.readline()) == TRUCKS[1]
        client.publish(TRUCKS[2:])
        assert json.loads(process.stdout.read()) == TRUCKS[3]
        assert process.wait() == 0
    assert list(client.list_subscriptions()) == []


def test_the_cursor_on_exit_resumes_in_the_middle_of_a_frame(tenant):
    tenant.client().publish(TRUCKS)
    first = tenant.run("subscribe", "--start", "earliest", "--count", "1")
    rest = tenant.run("subscribe", "--after", first.stderr.split()[-1], "--count", "3")
    assert first.lines + rest.lines == TRUCKS


def test_the_cursor_of_an_idle_run_does_not_reach_into_the_past(tenant):
    tenant.client().publish(TRUCKS[0])
    with tenant.start("subscribe") as process:
        wait_until_subscribed(process)
        process.terminate()
        cursor = process.stderr.read().decode().split()[-1]
    tenant.client().publish(TRUCKS[1])
    assert tenant.run("subscribe", "--after", cursor, "--count", "1").lines == [TRUCKS[1]]


def test_a_durable_subscription_stays_and_keeps_its_filter(tenant):
    tenant.client().publish(TRUCKS)
    north = '[{"key": "lat", "op": "gt", "val": 50}]'
    made = tenant.run("subscribe", north, "--id", "north", "--start", "earliest", "--count", "1")
    (again,) = tenant.run("subscribe", "--id", "north", "--count", "1", "--envelope").lines
    assert made.lines == [again["data"]] == [TRUCKS[1]]
    assert (again["subscriptions"], again["publisher"]) == (["north"], tenant.org)


def test_output_is_exact_and_cannot_drive_a_terminal(tenant):
    events = [{"a": "\x1b[2J\x7f"}, {"\x9b": "ö\u2028\u202e\n", "n": 2**70 + 1}]
    tenant.client().publish(events)
    result = tenant.run("subscribe", "--start", "earliest", "--count", "2")
    assert result.lines == events
    assert all(line.isprintable() for line in result.stdout.split("\n"))
    assert "ö" in result.stdout


def test_on_a_terminal_neither_an_event_nor_its_sender_can_drive_it(tenant):
    event, name = {"\x1b]0;title\x07": "\x9b2J\r\b\u2066"}, "ann\u202e"
    tenant.client(name).publish(event, to=f"org:{tenant.org}")
    flags = "--start", "earliest", "--count", "1", "--envelope", "--url", tenant.broker.url
    keys = "--ca", tenant.broker.ca, "--cert", tenant.credential()["cert"]
    screen, terminal = os.openpty()
    with open(screen, "rb") as shown, open(terminal, "wb") as output:  # noqa: PTH123
        command = [*COMMAND, "subscribe", *flags, *keys]
        subprocess.run(command, stdout=output, stderr=output, check=True, timeout=WAIT_S)
        lines = [shown.readline().decode().removesuffix("\r\n") for _ in range(3)]
    assert all(line.isprintable() for line in lines)
    assert json.loads(lines[1]).items() >= {"data": event, "sender": name}.items()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_it_ends_cleanly(tenant, ending):
    with tenant.start("subscribe") as process:
        wait_until_subscribed(process)
        if ending == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(ending)
        assert process.wait() == 0
        (farewell,) = process.stderr.read().splitlines()
    assert farewell.startswith(b"Printed 0 events")
    assert list(tenant.client().list_subscriptions()) == []


def test_a_pipe_that_closes_in_mid_write(tenant):
    tenant.client().publish({"n": n, "pad": "x" * 1000} for n in range(1000))
    with tenant.start("subscribe", "--start", "earliest") as process:
        assert json.loads(process.stdout.readline())["n"] == 0
        process.stdout.close()
        assert process.wait() == 0
        assert len(process.stderr.read().splitlines()) == 2


def test_errors_are_one_line_and_leave_nothing(tenant):
    assert "in quotes" in tenant.run("subscribe", "lat", "=", "50").error
    assert "cursor" in tenant.run("subscribe", "--after", "nonsense").error
    assert list(tenant.client().list_subscriptions()) == []


def test_a_delayed_stream_begins_that_long_ago_and_resumes_with_its_delay(publisher, tenant):
    publisher.client().put_policy("p", {"group": f"org:{tenant.org}", "delay_s": 4})
    tenant.client()  # Its certificate is made now, and takes none of the four seconds.
    publisher.client().publish(TRUCKS)
    first = tenant.run("subscribe", "--delay", "4s", "--count", "1")
    resume = first.stderr.partition("Resume with ")[2].split()
    assert first.lines + tenant.run("subscribe", *resume, "--count", "3").lines == TRUCKS


def test_a_throttled_stream_prints_each_keys_last_and_resumes_throttled(tenant):
    tenant.client().publish([{"id": each, "n": n} for n in range(2) for each in "ab"])
    ran = tenant.run("subscribe", "--start=earliest", "--every=1s", "--by=id", "--count=2")
    assert ran.stdout.split() == ['{"id":"a","n":1}', '{"id":"b","n":1}']
    assert "Resume with --every 1s --by id --after" in ran.stderr
    assert "--every needs --by" in tenant.run("subscribe", "--every", "1s").stderr


def test_a_bad_delay_is_named(tenant):
    assert "such as 30s" in tenant.run("subscribe", "--delay", "60").stderr
    assert "keeps events for only" in tenant.run("subscribe", "--delay", "20y").error
