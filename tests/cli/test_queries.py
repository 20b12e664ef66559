"""`search`, `latest` and `subscribe --from`."""

import os
import subprocess
from contextlib import suppress

import pytest
from rich.cells import cell_len

from pubsub_cli.event_table import event_table
from pubsub_cli.times import absolute_time
from pubsub_schemas.limits import MIB
from pubsub_schemas.times import parse_time
from pubsub_sgx import Event
from support.broker import COMMAND, WAIT_S, Broker, wait_until
from support.cases import shared_file
from support.manual import Shell, manual, promises_of, script_of
from support.tenant import Tenant

TRUCKS = [{"id": "a", "lat": 52}, {"id": "b", "lat": 51}, {"id": "a", "lat": 49}]


def on_a_terminal(tenant, *arguments):
    """The lines that it shows, of output and status."""
    reach = "--url", tenant.broker.url, "--ca", tenant.broker.ca
    command = [*COMMAND, *arguments, *reach, "--cert", tenant.credential()["cert"]]
    screen, terminal = os.openpty()
    options = {"stdout": terminal, "stderr": terminal, "env": {**os.environ, "COLUMNS": "100"}}
    with open(screen, "rb", 0) as shown:  # noqa: PTH123
        with open(terminal, "wb"):  # noqa: PTH123
            subprocess.run(command, check=True, timeout=WAIT_S, **options)
        text = b""
        with suppress(OSError):  # A terminal that was closed ends with EIO.
            while more := shown.read(4096):
                text += more
    return text.decode().split("\r\n")[:-1]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2h", "2026-03-02T23:30"),
        ("now", "2026-03-03T01:30"),
        ("today", "2026-03-03"),
        ("yesterday", "2026-03-02"),
        ("9999999999y", "1970-01-01"),
        ("2026-03-01T08:15+01:00", "2026-03-01T07:15"),
        *((typed, None) for typed in ("", "2", "-2h", "1.5h", "Tuesday", "2026-02-30")),
    ],
)
def test_a_typed_time(typed, meant):
    assert parse_time(absolute_time(typed, parse_time("2026-03-03T01:30"))) == parse_time(meant)


def test_a_table_lines_up_fits_and_keeps_fields_apart_from_the_envelope():
    datas = [
        {"$publisher": "bank", "at": {"city": "東京"}, "n": 2**70, "long": "x" * 500},
        {"at.city": None, "id": [1, "a"], "long": "\u0301" * 500},
    ]
    events = [Event("", [], "rival", "2026-03-03T08:15:00.123456Z", each) for each in datas]
    lines, left_out = event_table(events, ["id", "absent"], 200)
    assert [line.split() for line in lines[:2]] == [
        ["$time", "$publisher", "id", "\\$publisher", "at.city", "n", "long", "at\\.city"],
        ["2026-03-03T08:15:00Z", "rival", "bank", "東京", str(2**70), "x" * 39 + "…"],
    ]
    assert cell_len(lines[1].partition("11805")[0]) == lines[0].index("  n  ") + 2
    assert (left_out, len(lines[2]) < 300) == ([], True)
    lines, left_out = event_table(events, [], 60)
    assert (max(map(cell_len, lines)), left_out) == (54, ["n", "long", "at\\.city", "id"])


@pytest.mark.processes
def test_search_and_latest_print_json_in_a_pipe(tenant):
    client = tenant.client()
    for each in TRUCKS:
        client.publish(each)
    assert tenant.run("search", "id = a", "--from", "2h").lines == TRUCKS[::2]
    assert tenant.run("search", "--newest", "--count", "2").lines == TRUCKS[:0:-1]
    assert tenant.run("search", "--until", "yesterday") == (0, "", "")
    assert tenant.run("search", "--delay", "1h").lines == []
    assert tenant.run("latest", "--by", "id", "lat > 50").lines == TRUCKS[:2]
    [last] = tenant.run("latest", "--by", "id", "--having", "lat > 50", "--envelope").lines
    assert (last["data"], last["publisher"]) == (TRUCKS[1], tenant.org)
    assert "subscriptions" not in last
    assert tenant.run("subscribe", "--from", last["time"], "--count", "2").lines == TRUCKS[1:]
    assert "a bracket in a path" in tenant.run("latest", "--by", "crew[0]").stderr


@pytest.mark.processes
def test_wrong_usage_names_the_fix(tenant):
    for command in (["search"], ["subscribe"], ["audit", "--access"]):
        result = tenant.run(*command, "--from", "Tuesday")
        assert (result.status, "2h for that long ago" in result.stderr) == (2, True)
    assert tenant.run("subscribe", "--from", "2h", "--start", "now").status == 2
    assert tenant.run("latest").status == 2
    assert "earlier than" in tenant.run("search", "--from", "1h", "--until", "2h").error


@pytest.mark.processes
def test_on_a_terminal_finding_nothing_points_to_diagnose(tenant):
    [line] = on_a_terminal(tenant, "search", "no_such_field exists")
    assert "pubsub-sgx diagnose" in line


@pytest.mark.processes
def test_on_a_terminal_another_orgs_text_stays_text(tenant, publisher):
    event = {"id": "\x1b[2J\r\n\u202e", "\x9b1m": "[bold]x", "a": "a" * 40, "\x07": 1}
    publisher.client().publish(event, to=f"org:{tenant.org}")
    heading, row, found, left_out = on_a_terminal(tenant, "latest", "--by", "id")
    assert heading.split() == ["$time", "$publisher", "id", "\\u009b1m"]
    assert row.split()[1:] == [publisher.org, "\\u001b[2J\\u000d\\u000a\\u202e", "[bold]x"]
    assert (found, left_out[:22]) == ("Found 1 event.", "No room for a, \\u0007.")


@pytest.mark.processes
def test_a_time_that_retention_has_passed_fails_after_the_rest_is_printed(tmp_path):
    with Broker(tmp_path, "--retention-bytes", str(MIB)) as broker, Tenant(broker) as tenant:
        client = tenant.client()
        for _ in range(15):
            client.publish({"bulk": "x" * 100_000})
        client.publish(TRUCKS[1])
        wait_until(lambda: len(list(client.search())) < 15)
        result = tenant.run("search", "id = b", "--from", "1d")
        assert (result.status, result.stdout) == (1, '{"id":"b","lat":51}\n')
        assert "left the broker's log" in result.stderr
        assert "left the broker's log" in tenant.run("subscribe", "--from", "1d").stderr


@pytest.mark.processes
def test_the_vessels_of_a_real_file(tenant):
    assert tenant.run("publish", shared_file("data/ais_nyharbor_2020-06-30.csv")).status == 0
    rows = tenant.run("search").lines
    last = {row["MMSI"]: row for row in rows}
    moving = tenant.run("latest", "--by", "MMSI", "--having", "SOG > 5").lines
    assert len(last) == 295
    assert {row["MMSI"]: row for row in moving} == {k: r for k, r in last.items() if r["SOG"] > 5}


@pytest.mark.processes
@pytest.mark.parametrize(("page", "count"), [("queries", 8), ("topics", 4)])
def test_the_manuals_examples_print_what_they_say(tmp_path, page, count):
    script, broker = script_of(manual(page)), Broker(tmp_path)
    with Shell(tmp_path, broker.port, PUBSUB_SGX_DIR=str(broker.dir)) as shell:
        printed = [line for line in shell.run(script) if line.startswith("{")]
    assert len(printed) == len(promises_of(script)) == count
