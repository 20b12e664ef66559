import gzip
import io
import json
import random

import pytest

from pubsub_files import text
from pubsub_files.errors import InvalidFile
from pubsub_files.events import read_events, read_values
from pubsub_files.json_values import JsonReader
from pubsub_files.options import Options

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
    "utf-16 big-endian": ("\ufeff" + LINES).encode("utf-16-be"),
    "utf-32": LINES.encode("utf-32"),
    "utf-32 big-endian": ("\ufeff" + LINES).encode("utf-32-be"),
    "gzip": gzip.compress(LINES.encode()),
    "gzipped utf-16": gzip.compress(LINES.encode("utf-16")),
    "array": json.dumps(EVENTS).encode(),
    "pretty array": PRETTY.encode(),
    "pretty objects": "\n".join(json.dumps(event, indent=2) for event in EVENTS).encode(),
}


def opened(data):
    return io.BufferedReader(io.BytesIO(data))


def read(data, **options):
    return list(read_events(opened(data), Options(**options), pytest.fail))


@pytest.fixture(params=[3, 1 << 16], ids=["in pieces", "whole"])
def _chunk_size(request, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_BYTES", request.param)


@pytest.mark.usefixtures("_chunk_size")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form):
    assert [event for event, _ in read(FORMS[form])] == EVENTS


def test_values_and_items_know_their_lines():
    data = b'\n{"a":\n1} {}\n\n[{},\n{}]'
    assert list(read_values(opened(data))) == [({"a": 1}, 2), ({}, 3), ([{}, {}], 5)]
    places = [str(place) for _, place in read(data)]
    assert places == ["line 2", "line 3", "line 5, item 1", "line 6, item 2"]


@pytest.mark.parametrize("data", [b"", b" \n", b"[]", b"\xef\xbb\xbf", gzip.compress(b"", mtime=0)])
def test_nothing_is_no_events(data):
    assert read(data) == []


@pytest.mark.usefixtures("_chunk_size")
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{}\n\n{"a": 1, "a": 2}\n', "line 3, column 10: this key is repeated"),
        (b'{}\n[\n{"a": {"b": 1,\n"b": 2}}]', "line 4, column 1: this key is repeated"),
        (b'{}\n{} {"a": NaN}', "line 2, column 10: JSON has no NaN"),
        (b'{}\n{"a": "Z\xfcrich"}', "line 2: this is not valid UTF-8"),
        (b'{}\n{"a": 1\n{}\n', "line 2, column 8: this is not JSON"),
        (b'{}\n{"a": "b\n{}\n', "line 2, column 7: this is not JSON"),
        (b'{}\n{"a": [1,', "line 2, column 10: this is not JSON"),
        (b"{}\n}\n", "line 2, column 1: this is not JSON"),
        (b"[\n{},\n]", "line 3, column 1: .*remove the comma"),
        (b'{"a": 1,}', "remove the comma"),
        (b"[{}\n{}]", "line 2, column 1: a comma or a closing bracket is missing"),
        (b"[{},\n{}", "the array from line 1 is not closed"),
        (b"[{},", "the array from line 1 is not closed"),
        (b"[{}, 12345]", "line 1, item 2: this is not an object"),
        (b"// trucks, today\n{}", "line 1, column 1: JSON has no comments"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b"{'a': 1}", "straight double quotes"),
        (b'{"a": True}', "this is Python"),
        (b"not json\nat all\n", "line 1, column 1: this is not JSON"),
        (LINES.encode("utf-16")[:-1], "line 2: this is not valid UTF-16"),
        (FORMS["gzip"][:-9], "gzip data is damaged"),
        (b"PK\x03\x04\x14\x00", "no workbook"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_are_named_with_their_place(data, message):
    with pytest.raises(InvalidFile, match=message):
        read(data)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("content", ['{"a": 1, "b": 2}\n', "a,b\n1,2\n"], ids=["json", "csv"])
def test_wide_text_without_a_byte_order_mark_needs_its_encoding_stated(content, encoding):
    with pytest.raises(InvalidFile, match=r"no byte-order mark; .*state its encoding"):
        read(content.encode(encoding))
    events = read(content.encode(encoding), encoding=encoding)
    assert [event for event, _ in events] == [{"a": 1, "b": 2}]


@pytest.mark.usefixtures("_chunk_size")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_invalid_bytes_are_placed_by_line_in_each_encoding(encoding):
    data = LINES.encode(encoding) + b"\xdc" * 8
    events = read_events(opened(data), Options(), pytest.fail)
    assert [next(events)[0] for _ in EVENTS] == EVENTS
    with pytest.raises(InvalidFile, match=f"line {len(EVENTS) + 1}: this is not valid"):
        next(events)


def test_all_before_bad_bytes_is_read():
    events = read_events(opened(b'{"n": 1}\n{"n": 2}\n\xff'), Options(), pytest.fail)
    assert [next(events)[0], next(events)[0]] == [{"n": 1}, {"n": 2}]
    with pytest.raises(InvalidFile, match="line 3"):
        next(events)


def test_options_for_tables_are_not_ignored():
    with pytest.raises(InvalidFile, match="this is JSON"):
        read(b'{"id": 7}', types={"id": "text"})


def test_one_event_is_bounded_and_a_file_or_an_array_of_many_is_not(monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_BYTES", 8)
    monkeypatch.setattr(text, "RECORD_CHARS_MAX", 20)
    assert len(read(b"{}\n" * 100)) == len(read(b"[" + b"{}," * 99 + b"{}]")) == 100
    for data in (b'{}\n{"a": [' + b"1," * 20, b'{}\n{"a": "' + b"x" * 40):
        with pytest.raises(InvalidFile, match="line 2: what starts here is over"):
            read(data)


def test_damaged_arrays_cut_anywhere_agree_with_the_standard_parser():
    rng, whole = random.Random(1), json.dumps([*EVENTS, "a\\", -1.5, None, [[], {}]], indent=1)
    refused = 0
    for _ in range(1500):
        at = rng.randrange(1, len(whole) - 1)
        damaged = whole[:at] + rng.choice(["", *'"\\,:{}[]\n 1']) + whole[at + rng.randrange(2) :]
        size = rng.randrange(1, 9)
        pieces = (damaged[start : start + size] for start in range(0, len(damaged), size))
        items = (value for value, _, _ in JsonReader(pieces).items())
        try:
            expected = json.loads(damaged)
        except ValueError:
            refused += 1
            with pytest.raises(InvalidFile):
                list(items)
        else:
            assert list(items) == expected
    assert 300 < refused < 1200
