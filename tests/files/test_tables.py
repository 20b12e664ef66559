import csv
import gzip
import io
import random
import re

import duckdb
import pytest

from pubsub_files import text
from pubsub_files.errors import InvalidFile
from support.cases import shared_file
from support.files import read

CLEAN = """\
id,city,temp,km,late
007,Zürich,4.5,1400,true
120,"Den Haag, ""Zuid""
gate 2",-0.25,NA,false
121,,12,227,
"""
EVENTS = [
    {"id": "007", "city": "Zürich", "temp": 4.5, "km": 1400, "late": True},
    {"id": "120", "city": 'Den Haag, "Zuid"\ngate 2', "temp": -0.25, "late": False},
    {"id": "121", "temp": 12, "km": 227},
]
ROWS = list(csv.reader(io.StringIO(CLEAN)))


def written(rows=ROWS, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue()


GERMAN = written(delimiter=";").replace(".", ",")
FORMS = {
    "clean": CLEAN,
    "no final newline": CLEAN.strip(),
    "crlf": CLEAN.replace("\n", "\r\n").replace("\r\ngate", "\ngate"),
    "cr": CLEAN.replace("\n", "\r").replace("\rgate", "\ngate"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": written(delimiter="\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": written(delimiter=";"),
    "pipes": written(delimiter="|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1400", "1.400"),
    "thousands commas": CLEAN.replace("1400", '"1,400"'),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "excel's hint": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace("id,city,", " id , city, ").replace(",4.5,", ", 4.5 ,"),
    "blank rows": "\n" + CLEAN.replace("true\n", "true\n\n   \n,,,,\n") + ",,,,\n\n",
    "trailing delimiters": written([[*row, ""] for row in ROWS]),
    "trailing delimiters below the header": written([ROWS[0], *([*row, ""] for row in ROWS[1:])]),
    "excel's booleans": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    "joined with cat": "\ufeff" + written(ROWS[:2]) + "\ufeff" + written([ROWS[0], *ROWS[2:]]),
}
TITLES = {
    "title": ("Fleet report\n\n" + CLEAN, 3),
    "padded title": ("Fleet report,,,,\n,,,,\n" + CLEAN, 3),
    "title with a comma": ("Fleet, week 3\n" + GERMAN, 2),
    "title with a semicolon": ("Fleet; week 3\n" + CLEAN, 2),
    "title with quotes": ('"Fleet" report\n' + CLEAN, 2),
    "details": ("Exported,2026-01-01\n# a, b, c, d\n" + CLEAN, 3),
    "group names": ("Where,,Values,,\n" + CLEAN, 2),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chunk_bytes", [3, 1 << 16])
def test_every_form_reads_alike(form, chunk_bytes, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_BYTES", chunk_bytes)
    events, warnings = read(FORMS[form])
    assert repr(events) == repr(EVENTS)
    assert len(warnings) == 1
    assert 'column "id": this is sent as text, since its column holds codes' in warnings[0]


@pytest.mark.parametrize("form", TITLES)
def test_a_title_is_passed_over_but_not_in_silence(form):
    data, header_line = TITLES[form]
    events, warnings = read(data)
    assert events == EVENTS
    assert warnings[0].startswith(f"line {header_line}: this is taken as the header")
    assert read(data, header_line=header_line, types={"id": "text"}) == (EVENTS, [])


@pytest.mark.parametrize(
    ("data", "options", "events"),
    [
        ("a,b\n", {}, []),
        ("a;b\n1,5;2,5\n", {}, [{"a": 1.5, "b": 2.5}]),
        ("a,b\n1,x;y\n2,x;z\n", {}, [{"a": 1, "b": "x;y"}, {"a": 2, "b": "x;z"}]),
        ("a;b\n1,234;x\n", {"decimal": ","}, [{"a": 1.234, "b": "x"}]),
        ("a;b\n1,234;x\n", {"decimal": "."}, [{"a": 1234, "b": "x"}]),
        ("a;b\n1,234;x\n", {"types": {"a": "text"}}, [{"a": "1,234", "b": "x"}]),
        ("a;b\n1,400;x\n2.5;y\n", {}, [{"a": 1400, "b": "x"}, {"a": 2.5, "b": "y"}]),
        ("a\tb\n1.234\tx\n", {}, [{"a": 1.234, "b": "x"}]),
        ('a\tb\n"Big" one\t5"\n', {}, [{"a": '"Big" one', "b": '5"'}]),
        ("a,b\nNA,007\n", {"types": {"a": "text", "b": "number"}}, [{"a": "NA", "b": 7}]),
        ("a,b\n123456789012345678,1\n", {}, [{"a": "123456789012345678", "b": 1}]),
        ("1,2\n3,4\n", {"columns": ("a", "b")}, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]),
        ("x,y\n3,4\n", {"columns": ("a", "b"), "header_line": 1}, [{"a": 3, "b": 4}]),
        ("land,2025\nCH,4\n", {"header_line": 1}, [{"land": "CH", "2025": 4}]),
        (",a\n0,x\n", {}, [{"index": 0, "a": "x"}]),
        ('"wind\nspeed\n",b\n1,2\n', {}, [{"wind speed": 1, "b": 2}]),
        ("#,a\n#1,x\n", {}, [{"#": "#1", "a": "x"}]),
        ("[id],[a]\n1,x\n", {"format": "csv"}, [{"[id]": 1, "[a]": "x"}]),
        ("a\n1\n\n2\n", {"format": "csv"}, [{"a": 1}, {"a": 2}]),
        ("a b\n1 2\n", {"delimiter": " "}, [{"a": 1, "b": 2}]),
        ("a,b\nTotal,5\n", {"types": {"a": "text"}}, [{"a": "Total", "b": 5}]),
        ("a,b,c\nTotal,oil,5\n", {}, [{"a": "Total", "b": "oil", "c": 5}]),
        ("a,b\n1," + "x" * 200_000, {}, [{"a": 1, "b": "x" * 200_000}]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_layouts_and_options(data, options, events):
    assert read(data, **options) == (events, [])


@pytest.mark.parametrize(
    ("data", "message", "option"),
    [
        ("a;b\nx;1,234\n", "line 2: 1,234 could have a decimal mark", "decimal"),
        ("a;b\nx;1.234\n", "line 2: 1.234 could have a decimal mark", "decimal"),
        ('a,b\nx,"1,234"\n', "line 2: 1,234 could have a decimal mark", "decimal"),
        ("a;b\n1,5;x\n2.5;y\n", "line 3: 2.5 has another decimal mark than 1,5", "decimal"),
        ("at;price\n12.30;1,459\n", "line 2: 1,459 could have a decimal mark", "decimal"),
        ('doors,lat\n"1,2",52.123\n', "line 2: 52.123 could have a decimal mark", "decimal"),
        ("lat,lon\n1,2\nlon,lat\n2,1\n", "line 3: the header comes again here, with", None),
        ("x,1\ny,2\n", "line 1: this looks like data", "header_line"),
        ("a,,c\n1,2,3\n", "line 2: column 2 has a value but no name", "header_line"),
        ("a,b,a\n1,2,3\n", 'line 1: 2 columns are named "a"', None),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3: this row has 3 cells, not 2", None),
        ("a,b,c\n1,2,x;y\n3,x;y\n6,7,x;y\n", "line 3: this row has 2 cells, not 3", None),
        ('a,b\n"x\ny",2\n3', "line 4: this row has 1 cell, not 2", None),
        ("```csv\na,b\n1,2\n```\n", "line 4: this is a Markdown fence", None),
        ('a,"b\n1,2\n', "line 1: a cell's quotation marks", None),
        ('a,b\n1,2\n3,"x\n4,5\n', "line 3: a cell's quotation marks", None),
        ('a,b\n1,"x\n2,"y"\n', "line 2: a cell's quotation marks", None),
        ('a,b\n1,2\n"x"y,2\n3,4\n', "line 3: a cell's quotation marks", None),
        ("id,a,b\n,kg,m\nx,1,2\n", "line 2: this looks like a row of units", "types"),
        ("id,a,b\nx,y,2\nTotal,,2\n", "line 3: this looks like a row of totals", "types"),
        (b"a,b\n1,2\nZ\xfcrich,3\n", "line 3: this is not valid UTF-8", "encoding"),
    ],
)
def test_what_is_unclear_is_refused_by_its_line(data, message, option):
    with pytest.raises(InvalidFile, match=message) as refusal:
        read(data)
    assert refusal.value.option == option


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"Temp": "text"}}, 'did you mean "temp"'),
        ({"types": {"city": "number"}}, 'line 2, column "city": this is not a number'),
        ({"header_line": 40}, "line 40: there is no header here"),
        ({"columns": ("a", "b")}, "line 1: this row has 5 cells, not 2"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(InvalidFile, match=message):
        read(CLEAN, **options)


@pytest.mark.parametrize(
    ("column", "values", "warning"),
    [
        (["1", "2", "#DIV/0!", "3", "?"], [1, 2, "#DIV/0!", 3, "?"], "line 4, .*unlike other"),
        (["Ann", "Bo", "1906"], ["Ann", "Bo", "1906"], "line 4, .*holds codes or words"),
        (["$4", "$5"], ["$4", "$5"], "line 2, .*has a unit"),
        (["31/01/2026"], ["31/01/2026"], "line 2, .*a date that filters cannot compare"),
    ],
)
def test_text_that_a_filter_would_miss_gets_one_warning(column, values, warning):
    events, (warned,) = read(written([["id", "v"], *(["x", cell] for cell in column)]))
    assert [event["v"] for event in events] == values
    assert re.match(warning, warned)


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n"])
@pytest.mark.parametrize("chunk_bytes", [1, 1 << 16])
def test_a_cell_keeps_its_line_break(ending, chunk_bytes, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_BYTES", chunk_bytes)
    table = f'a,"long{ending}name"\r\n1,"x{ending}y"\r\n'
    assert read(table * 2) == ([{"a": 1, "long name": f"x{ending}y"}] * 2, [])
    with pytest.raises(InvalidFile, match="line 5: this row has 1 cell"):
        read(table + "2\r\n")


def test_a_cell_keeps_its_crlf_in_the_outside_case():
    events, _ = read(shared_file("cases/inputs/crlf_in_cell.csv").read_bytes())
    assert events == [{"a": 1, "note": "first\r\nsecond"}]


def test_north_america_is_not_dropped_in_silence():
    events, (warned,) = read("id,region,name\n1,EU,NA\n2,NA,Bo\n")
    assert events == [{"id": 1, "region": "EU"}, {"id": 2, "name": "Bo"}]
    assert warned.startswith('line 3, column "region": NA is taken to mean no value')


def test_what_comes_after_the_sample_loses_nothing_either(monkeypatch):
    monkeypatch.setattr(text, "SAMPLE_CHARS", 12)
    events, (warned,) = read("a;b;c\n1;2;\n3;4;\n007;4,5;x\n8;1.000;2\n")
    assert events[2:] == [{"a": "007", "b": 4.5, "c": "x"}, {"a": 8, "b": 1000, "c": 2}]
    assert warned.startswith('line 4, column "a": this is sent as text')


def test_a_sample_may_end_inside_a_quoted_cell(monkeypatch):
    monkeypatch.setattr(text, "SAMPLE_CHARS", 12)
    data = 'a\tb\n1\tx\n2\t"long\ncell"\n'
    assert read(data) == ([{"a": 1, "b": "x"}, {"a": 2, "b": "long\ncell"}], [])


def test_any_table_that_a_program_writes_reads_back():
    rng = random.Random(1)
    for _ in range(400):
        names = [f"c{index}" for index in range(rng.randrange(2, 6))]
        makers = [
            rng.choice(
                [
                    lambda: rng.randrange(-5000, 5000),
                    lambda: rng.randrange(10_000) / 100,
                    lambda: "x" + "".join(rng.choices(',;|\t"\n a', k=rng.randrange(4))) + "y",
                ]
            )
            for _ in names
        ]
        rows = [[make() for make in makers] for _ in range(rng.randrange(1, 8))]
        data = written([names, *rows], delimiter=rng.choice(",;\t|"))
        assert read(data) == ([dict(zip(names, row, strict=True)) for row in rows], []), data


@pytest.mark.parametrize(
    "name", ["ais_nyharbor_2020-06-30", "flights_nyc_2013-01", "weather_nyc_2013"]
)
def test_real_files_read_as_duckdb_reads_them(name, tmp_path):
    header, *rows = shared_file(f"data/{name}.csv").read_bytes().splitlines(keepends=True)
    (path := tmp_path / "some.csv").write_bytes(b"".join([header, *rows[::6]]))
    types = ["BIGINT", "DOUBLE", "VARCHAR"]
    table = duckdb.read_csv(path, na_values=["", "NA"], auto_type_candidates=types, sample_size=-1)
    expected = [
        {key: value for key, value in zip(table.columns, row, strict=True) if value is not None}
        for row in table.fetchall()
    ]
    assert read(path.read_bytes())[0] == expected
