import gzip
import json
import os
import pty
import signal
import subprocess
from contextlib import suppress
from datetime import date

import pytest

from pubsub_cli import publish as publishing
from pubsub_cli.settings import Settings
from support.broker import COMMAND
from support.cases import shared_file
from support.files import parquet, workbook
from support.in_process import run

pytestmark = pytest.mark.processes

EVENTS = [{"id": "007", "city": "Zürich {", "n": 2**70}, {"id": 'a"]', "at": [{"x": 1.5}]}]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)


def test_a_file_and_standard_input(tenant, tmp_path):
    path = tmp_path / "events.json"
    path.write_text(json.dumps(EVENTS, indent=0))
    assert tenant.run("publish", path) == (0, "Published 2 events.\n", "")
    zipped = gzip.compress(LINES.encode("utf-16"))
    assert tenant.run("publish", "-", stdin=zipped, token=True).status == 0
    assert tenant.visible() == EVENTS * 2


def test_to(tenant):
    assert tenant.run("publish", "--to", f"user:{tenant.org}/bob", stdin=b'{"n": 1}').status == 0
    assert (tenant.visible("bob"), tenant.visible("cy")) == ([{"n": 1}], [])


@pytest.mark.parametrize(
    "pieces",
    [[b'{"n": 0}\n', b'{"n": 1}\n'], [b'[{"n": 0}', b',{"n": 1}'], [b"n,m\n0,\n", b"1,\n"]],
    ids=["ndjson", "array", "csv"],
)
def test_a_slow_pipe_is_sent_as_it_comes_and_sigterm_gives_the_count(tenant, pieces):
    client = tenant.client()
    client.create_subscription()
    with client.stream() as stream, tenant.start("publish") as process:
        for n, piece in enumerate(pieces):
            process.stdin.write(piece)
            process.stdin.flush()
            assert next(stream).data == {"n": n}
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1
        assert process.stderr.read() == b"Error: interrupted. 2 events were stored.\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": 1, "a": 2}', "line 4, column 10: this key is repeated"),
        (b'[3, {"n": 2}]', "line 4, item 1: this is not an object"),
    ],
)
def test_a_fault_stops_the_input_there(tenant, line, message):
    result = tenant.run("publish", stdin=b'{"n": 0}\n\n{"n": 1}\n%b\n{"n": 3}\n' % line)
    assert message in result.error
    assert result.error.endswith("2 events were stored.")
    assert tenant.visible() == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize(
    "refused", [{"pad": "x" * 600_000}, json.loads('{"a":' * 70 + "1" + "}" * 70)]
)
def test_the_brokers_refusal_is_traced_to_its_line(tenant, tmp_path, refused):
    events = [{"n": n} for n in range(12_000)]
    path = tmp_path / "events.ndjson"
    path.write_text("\n" + "\n".join(map(json.dumps, [*events, refused, {}])))
    result = tenant.run("publish", path)
    stored = tenant.visible()
    assert result.error.startswith("line 12002: ")
    assert f"{len(stored):,} events were stored (all before line {len(stored) + 2})" in result.error
    assert stored == events[: len(stored)]


def test_an_unusable_connection_is_one_line(tenant):
    result = tenant.run("publish", "--url", "http://localhost", stdin=b"{}")
    assert "https://" in result.error


@pytest.mark.parametrize(
    ("arguments", "closed"),
    [("publish <&-", "input"), ("policy put p <&-", "input"), ("subscribe >&-", "output")],
)
def test_a_closed_standard_stream_is_named(arguments, closed):
    command = ["sh", "-c", f'exec "$@" {arguments}', "sh", *COMMAND]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: standard {closed} is closed; ")


def test_a_spreadsheets_export_is_filtered_by_number(tenant, tmp_path):
    path = tmp_path / "fleet.CSV"
    rows = "Flotte, März\r\n\r\nid;temp;zip\r\n007;4,5;1011\r\n008;12;NA\r\n009;NA;8001\r\n"
    path.write_bytes(rows.encode("cp1252"))
    assert tenant.run("publish", path).error.endswith("cp1252 (--encoding). 0 events were stored.")

    result = tenant.run("publish", path, "--encoding", "cp1252", "--type", "zip=text")
    assert (result.status, result.stdout) == (0, "Published 3 events.\n")
    assert result.stderr.startswith("Warning: line 3: this is taken as the header")
    cold = tenant.run("subscribe", "temp < 5", "--start", "earliest", "--count", "1")
    assert cold.lines == [{"id": "007", "temp": 4.5, "zip": "1011"}]


def test_real_positions_arrive_whole(tenant):
    path = shared_file("data/ais_nyharbor_2020-06-30.csv")
    result = tenant.run("publish", stdin=gzip.compress(path.read_bytes()))
    assert result.stdout == "Published 8,689 events.\n"
    events = tenant.visible()
    assert len({event["MMSI"] for event in events}) == 295
    assert (events[1]["LAT"], events[1]["VesselName"]) == (40.54291, "CG SHRIKE")
    assert "IMO" not in events[1]


def test_a_dry_run_needs_no_broker_and_flattening_refuses_a_collision(tmp_path):
    path = tmp_path / "events.json"
    path.write_text('{"a": {"b": [1, {}]}}\n{"a": {"b": 1}, "a_b": 2}')
    result = run("publish", path, "--dry-run", "--flatten")
    assert (result.status, result.stdout) == (1, '{"a_b_0":1,"a_b_1":{}}\n')
    assert result.stderr.startswith("Error: line 2: two fields would get the same flat key")


class Clock:
    """Stands in for `time`. It moves only when slept on."""

    def __init__(self):
        self.now_s = 100
        self.sleeps_s = []

    def monotonic(self):
        return self.now_s

    def sleep(self, duration_s):
        self.now_s += duration_s
        self.sleeps_s.append(duration_s)


@pytest.mark.parametrize(
    ("flags", "sleeps_s"),
    [
        (["--rate", "4"], [0.25, 0.25, 0.25]),
        (["--replay", "at"], [60, 3600, 3540]),
        (["--replay", "at", "--speed", "60"], [1, 119]),
        (["--replay", "at", "--speed", "60", "--rate", "0.5"], [2, 2, 116]),
    ],
)
def test_pacing(tenant, tmp_path, monkeypatch, flags, sleeps_s):
    monkeypatch.setattr(publishing, "time", clock := Clock())
    times = ["2026-01-01 00:00", "2026-01-01T00:01:00Z", "NA", "2026-01-01T03:00:00+01:00"]
    path = tmp_path / "events.csv"
    path.write_text("n,at\n" + "".join(f"{n},{at}\n" for n, at in enumerate(times)))
    assert tenant.run("publish", path, *flags) == (0, "Published 4 events.\n", "")
    assert clock.sleeps_s == sleeps_s
    assert [event["n"] for event in tenant.visible()] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "flags",
    ["--rate 0", "--rate nan", "--speed 2", "--type id", "--encoding zip", "--delimiter ab"],
)
def test_unusable_flags(flags):
    result = run("publish", *flags.split())
    assert result.status == 2
    assert flags.split()[0] in result.stderr.splitlines()[-1]


def test_a_terminal_gets_a_progress_bar(tenant, tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("n,m\n" + "1,2\n" * 1500)
    cert = tenant.credential()["cert"]
    reach = ["--url", tenant.broker.url, "--dir", tenant.broker.dir, "--cert", cert]
    screen, terminal = pty.openpty()
    options = {
        "stdout": subprocess.PIPE,
        "stderr": terminal,
        "env": {**os.environ, "TERM": "xterm"},
    }
    with subprocess.Popen([*COMMAND, "publish", path, *reach], **options) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while piece := os.read(screen, 1 << 16):
                shown += piece
        os.close(screen)
        assert process.stdout.read() == b"Published 1,500 events.\n"
    assert b"100%" in shown
    assert b"1,500 events" in shown


def test_a_workbook_and_parquet_from_a_file_and_from_a_pipe(tenant, tmp_path):
    rows = [["id", "day"], ["T1", date(2026, 1, 31)]]
    for content, flags in [
        (workbook(Notes=[["Read me"]], Loads=rows), ["--sheet", "Loads"]),
        (parquet({"id": ["T1"], "day": ["31.01.2026"]}), ["--date-format", "day=%d.%m.%Y"]),
    ]:
        (path := tmp_path / "export").write_bytes(content)
        assert tenant.run("publish", path, *flags) == (0, "Published 1 event.\n", "")
        with tenant.start("publish", *flags) as process:
            assert process.communicate(content) == (b"Published 1 event.\n", b"")
    assert tenant.visible() == [{"id": "T1", "day": "2026-01-31"}] * 4


def test_each_event_of_a_document(tenant):
    document = json.dumps({"epcisBody": {"eventList": EVENTS}}).encode()
    assert tenant.run("publish", "--each", "eventList", stdin=document).error.endswith(
        "such as epcisBody.eventList (--each). 0 events were stored."
    )
    assert tenant.run("publish", "--each", "epcisBody.eventList", stdin=document).status == 0
    assert tenant.visible() == EVENTS


def test_a_date_that_filters_cannot_compare_names_the_flag():
    table = b"id,day\nT1,31.01.2026\n"
    assert "%d.%m.%Y (--date-format)" in run("publish", "--dry-run", stdin=table).stderr
    refusal = run("publish", "--dry-run", "--date-format", "day=DD.MM.YYYY", stdin=table)
    assert (refusal.status, refusal.stdout) == (2, "")
    assert "write it like %d.%m.%Y" in refusal.stderr


def test_an_import_by_id_that_failed_can_be_repeated(tenant):
    def publish(text):
        return tenant.run("publish", "--id", "n", "--format", "csv", stdin=text.encode())

    assert publish("n,x\n1,a\n2,b\n3\n").error.endswith("2 events were stored.")
    assert publish("n,x\n1,a\n2,b\n3\n").error.endswith("0 events were stored and 2 skipped.")
    assert publish("n,x\n,a\n").error.startswith("line 2: it has no values at the path in `id`")
    done = publish("n,x\n1,a\n2,b\n3,c\n")
    assert done == (0, "Published 1 event, and skipped 2 whose id was sent before.\n", "")
    assert [event["n"] for event in tenant.visible()] == [1, 2, 3]

    assert tenant.run("id-window", "list").lines == [{"name": "ann", "ids": 3}]
    assert tenant.run("id-window", "delete", "ann").status == 0
    assert "has no id window" in tenant.run("id-window", "delete", "ann").error


def test_real_positions_by_vessel_keep_the_first_of_each(tenant):
    path = shared_file("data/ais_nyharbor_2020-06-30.csv")
    first, again = (tenant.run("publish", path, "--id", "MMSI").stdout for _ in range(2))
    assert first.startswith("Published 295 events, and skipped 8,394 ")
    assert again.startswith("Published 0 events, and skipped 8,689 ")


def test_an_import_larger_than_an_id_window_gets_a_warning(tenant, monkeypatch):
    monkeypatch.setattr(Settings, "max_ids", 2)
    assert tenant.run("publish", "--id", "n", stdin=b'{"n":1}\n{"n":2}\n').stderr == ""
    result = tenant.run("publish", "--id", "n", stdin=b'{"n":1}\n{"n":2}\n{"n":3}\n')
    assert result.stdout.startswith("Published 1 event, and skipped 2 ")
    assert "line 3: unless its `max_ids` is raised" in result.stderr
