import gzip
import io
import json
import signal
import subprocess

import pytest

from pubsub_cli import json_files
from pubsub_schemas.errors import InvalidJson
from support.broker import COMMAND

EVENTS = [{"id": "007", "city": "Zürich {", "n": 2**70}, {"id": 'a"]', "at": [{"x": 1.5}]}]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
PRETTY = json.dumps(EVENTS, indent=0)

FORMS = {
    "ndjson": LINES.encode(),
    "no final newline": LINES.strip().encode(),
    "blank lines": ("\n" + LINES.replace("\n", "\n \n")).encode(),
    "bom and crlf": LINES.replace("\n", "\r\n").encode("utf-8-sig"),
    "joined with boms": b"".join(line.encode("utf-8-sig") for line in LINES.splitlines(True)),
    "utf-16": LINES.encode("utf-16"),
    "utf-16 without bom": LINES.encode("utf-16-be"),
    "gzip": gzip.compress(LINES.encode()),
    "gzipped utf-16": gzip.compress(LINES.encode("utf-16")),
    "array": json.dumps(EVENTS).encode(),
    "pretty array": PRETTY.encode(),
    "pretty objects": "\n".join(json.dumps(event, indent=2) for event in EVENTS).encode(),
}


def read(data):
    return list(json_files.read_values(io.BufferedReader(io.BytesIO(data))))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form):
    values = [value for value, _ in read(FORMS[form])]
    assert values == ([EVENTS] if "array" in form else EVENTS)


def test_values_know_their_lines():
    assert read(b'\n{"a":\n1} {}\n\n[]') == [({"a": 1}, 2), ({}, 3), ([], 5)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{}\n\n{"a": 1, "a": 2}\n', "line 3, column 10: this key is repeated"),
        (b'{}\n[\n{"a": {"b": 1,\n"b": 2}}]', "line 4, column 1: this key is repeated"),
        (b'{}\n{"a": NaN}', "line 2, column 7: JSON has no NaN"),
        (b'{}\n{"a": "Z\xfcrich"}', "line 2, column 7: invalid Unicode"),
        (b'{}\n{"a": 1\n{}\n', "line 2, column 8: this is not JSON"),
        (b'{}\n{"a": [1,', "line 2, column 10: this is not JSON"),
        (b"{}\n}\n", "line 2, column 1: this is not JSON"),
        (b"[\n{},\n]", "remove the comma"),
        (b"// trucks, today\n{}", "line 1, column 1: JSON has no comments"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b"id,lat\na,1\n", "CSV, which is not supported yet"),
        ('"id";"lat"\r\n'.encode("utf-16"), "CSV"),
        (LINES.encode("utf-16")[:-1], "invalid Unicode"),
        (FORMS["gzip"][:-9], "gzip data is damaged"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named_with_their_place(data, message):
    with pytest.raises(InvalidJson, match=message):
        read(data)


def test_one_value_is_bounded_and_a_file_of_many_is_not(monkeypatch):
    monkeypatch.setattr(json_files, "VALUE_CHARS_MAX", 20)
    assert len(read(b"{}\n" * 100)) == 100
    for data in (b"{}\n[" + b"1," * 20, b"{}\n[\n" + b"1,\n" * 20):
        with pytest.raises(InvalidJson, match="line 2: this value is over"):
            read(data)


def test_a_file_and_standard_input(tenant, tmp_path):
    path = tmp_path / "events.json"
    path.write_bytes(FORMS["pretty array"])
    assert tenant.run("publish", path) == (0, "Published 2 events.\n", "")
    assert tenant.run("publish", "-", stdin=FORMS["gzipped utf-16"], token=True).status == 0
    assert tenant.visible() == EVENTS * 2


def test_to(tenant):
    assert tenant.run("publish", "--to", f"user:{tenant.org}/bob", stdin=b'{"n": 1}').status == 0
    assert (tenant.visible("bob"), tenant.visible("cy")) == ([{"n": 1}], [])


def test_a_slow_pipe_is_sent_as_it_comes_and_sigterm_gives_the_count(tenant):
    client = tenant.client()
    client.create_subscription()
    with client.stream() as stream, tenant.start("publish") as process:
        for n in range(2):
            process.stdin.write(b'{"n": %d}\n' % n)
            process.stdin.flush()
            assert next(stream).data == {"n": n}
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 1
        assert process.stderr.read() == b"Error: interrupted. 2 events were stored.\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"a": 1, "a": 2}', "line 4, column 10: this key is repeated"),
        (b'[{"n": 2}, 3]', "item 2 of the array at line 4: this is not an object"),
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
