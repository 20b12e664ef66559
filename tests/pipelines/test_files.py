"""A file gives a pipeline the events that `publish` would send, or the same error."""

import gzip
import io
import json
import random
from datetime import date

import pytest

from pubsub_files import text
from pubsub_files.dates import parse_date_format
from pubsub_files.errors import InvalidFile
from pubsub_files.events import read_events
from pubsub_files.options import Options
from pubsub_pipelines._columns.batch import Extra
from pubsub_pipelines._files import blocks, read_batches
from support import files


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CHARS", 2400)
    monkeypatch.setattr(text, "SAMPLE_CHARS", 600)
    monkeypatch.setattr(text, "_CHUNK_BYTES", 256)


def opened(content):
    return io.BufferedReader(
        io.BytesIO(content if isinstance(content, bytes) else content.encode())
    )


def batches(content, options=None, wanted=None):
    return list(read_batches(opened(content), options or Options(), wanted, lambda _: None))


def agree(content, options=None):
    def outcome(read):
        try:
            return json.dumps(read(), sort_keys=True)
        except InvalidFile as error:
            return error.field

    ours = outcome(lambda: [e for batch in batches(content, options) for e in batch.events()])
    reference = read_events(opened(content), options or Options(), lambda _: None)
    assert ours == outcome(lambda: [event for event, _ in reference])


def table(odd, delimiter=",", decimal="."):
    rows = [["id", "n", "x", "ok", "none"]]
    rows += [[f"t{n}", str(n - 9), f"{n}{decimal}25", "true", ""] for n in range(400)]
    lines = [delimiter.join(row) for row in rows]
    lines.insert(300, odd)
    return "\n".join(lines) + "\n"


CELLS = ["", "NA", " 7 ", "007", "-0", "1e3", "+4", "9007199254740993", "0.1234567890123456789"]
CELLS += ['"1,234.5"', '"a ""b"""', '"two\nlines"', ' "q"', 'a"b', '"a"b', "TRUE", "é\u00a0", "\0"]


@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_in_each_kind_of_column(cell):
    for place in range(5):
        agree(table(",".join(cell if n == place else "1" for n in range(5))))


@pytest.mark.parametrize(
    "row",
    [
        "",
        " ",
        ",,,,",
        '"","",,,',
        "id,n,x,ok,none",
        "n,id,x,ok,none",
        "Total,1,2,,",
        "a,1",
        "a,1,2,3,4,5",
        "a,1,2,3,4,",
    ],
)
def test_rows_that_are_no_data(row):
    agree(table(row))


@pytest.mark.parametrize(("delimiter", "decimal"), [(";", ","), ("\t", "."), ("|", ".")])
def test_other_dialects(delimiter, decimal):
    content = table(delimiter.join(["a", "1.234", "1,5", "", ""]), delimiter, decimal)
    for saved in (content.encode("utf-16"), gzip.compress(content.encode()), content.rstrip()):
        agree(saved)
    agree("A title\n\n" + content.replace("\n", "\r\n"))
    agree(content, Options(types={"n": "text", "x": "number"}))


def test_a_decimal_mark_that_the_sample_does_not_show():
    agree("a;b\n" + "x;1\n" * 400 + "x;1,5\n" + "x;1\n" * 400 + "x;1.500\n")


def test_a_decimal_mark_that_only_the_first_rows_show_holds_for_the_rest(monkeypatch):
    monkeypatch.setattr(text, "SAMPLE_CHARS", 20)
    agree("a\tb\n" + "x\t1\n" * 50 + "x\t1,5\n" + "x\t1\n" * 400 + "x\t1.500\n")


def test_a_run_of_spaces_is_one_delimiter():
    agree(table("a  1 true NA", " ").replace(" \n", " NA\n"), Options(delimiter=" "))


def test_options_for_tables_are_refused_for_json():
    agree('{"a": "1"}', Options(types={"a": "number"}))


def test_each_warning_is_given_once():
    warnings, content = (
        [],
        table("a,?,1,true,").replace("id,", "truck.id,").replace("t3,-6", "t3,?"),
    )
    for saved in (content, content.replace("t3,?", "t3,1")):
        list(read_batches(opened(saved), Options(), None, warnings.append))
    assert [warned.field for warned in warnings] == [
        *("line 1", 'line 5, column "n"'),
        *("line 1", 'line 301, column "n"'),
    ]


def test_a_plain_table_is_read_as_columns_and_only_those_wanted():
    head, *rest = batches(table('"a, b",1,2,false,NA'), wanted={"n"})
    assert Extra.EVENT in head.columns
    assert {tuple(batch.columns) for batch in rest} == {("n",)}


@pytest.mark.parametrize(
    "odd",
    [
        *("", " ", "[1]", "5", "{", '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}', "{} {}"),
        *('{"a": 1, "a": 2}', '{"a": 1, "a": "\\u003a"}', '{"a": {"b": 1, "b": 1}}', '{\n"a": 1}'),
        *(f'{{"a": {2**64}}}', f'{{"a":[{-(2**63) - 1}]}}', f'{{"a": {2**64 - 1}}}', '[{"a": 1}]'),
        '{"a": [{}\n{}]}\n{}, 0, {}',
        '{"a":' * 300 + "1" + "}" * 300,
    ],
)
def test_json_lines(odd):
    rng = random.Random(1)
    lines = [json.dumps({"at": "12:00", "n": n, "x": rng.random()}) for n in range(160)]
    agree("\n".join([*lines[:90], odd, *lines[90:]]))


@pytest.mark.parametrize(
    "odd",
    [
        "-0",
        "0.10",
        "-0.0",
        "1e2",
        "01",
        "9" * 18,
        "9" * 19,
        "null",
        "true",
        '"é\x7f"',
        '"\\n"',
        '"\t"',
    ],
)
def test_lines_of_one_shape_are_read_as_columns(odd):
    rng = random.Random(1)
    events = [{"n": n, "x": 1 + rng.random(), 'a."é': "12:00", "ok": n < 9} for n in range(120)]
    lines = [json.dumps(event, ensure_ascii=False) for event in events]
    assert all(Extra.EVENT not in batch.columns for batch in batches("\n".join(lines)))
    for name, value in events[90].items():
        line = lines[90].replace(f": {json.dumps(value)}", f": {odd}")
        assert line != lines[90], name
        agree("\n".join([*lines[:90], line, *lines[91:]]))


def test_one_long_line_and_no_line_at_all():
    agree(json.dumps([{"n": n} for n in range(500)]))
    agree(json.dumps({"n": "x" * 9000}) + "\n{}")
    agree(table("x" * 9000 + ",1,2,,"))
    agree(table("\ufeffa,1,2,,"))
    agree("")
    agree("a,b\n")


@pytest.mark.parametrize("odd", ["t,1,2.5,true,", 't,1,2.5,true,"x\r\ny"', "t,1,2.5,true,\rt,1"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_line_endings_in_cells_and_between_rows(odd, ending):
    agree(table("ODD").replace("\n", ending).replace("ODD", odd))


def test_workbooks_parquet_lists_of_events_and_date_formats():
    events = [{"id": "a", "day": "2026-01-31"}]
    for content, options in [
        (files.workbook(S=[["id", "day"], ["a", date(2026, 1, 31)]]), Options()),
        (files.parquet({"id": ["a"], "day": [date(2026, 1, 31)]}), Options()),
        (json.dumps({"list": events}), Options(each=("list",))),
        ("id,day\na,31.01.2026\n", Options(date_formats={"day": parse_date_format("%d.%m.%Y")})),
    ]:
        assert [batch.events() for batch in batches(content, options)] == [events]
