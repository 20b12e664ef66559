import gzip
import io
import sys
import zipfile
from datetime import date, datetime, time, timedelta

import pytest

from pubsub_files import workbooks
from pubsub_files.dates import parse_date_format
from pubsub_files.errors import InvalidFile
from support.files import read, workbook

at = datetime.fromisoformat
HEADER = ["id", "boxes", "temp", "late", "day", "eta"]
DATA = [
    ["T1", 12.0, 1.234, True, date(2026, 1, 31), at("2026-01-31 10:30:00.25")],
    ["T2", 0, -4.5, False, None, at("2026-02-01 00:00")],
]
EVENTS = [
    {"id": "T1", "boxes": 12, "temp": 1.234, "late": True, "day": "2026-01-31"}
    | {"eta": "2026-01-31T10:30:00.250"},
    {"id": "T2", "boxes": 0, "temp": -4.5, "late": False, "eta": "2026-02-01T00:00:00"},
]
ROWS = [HEADER, *DATA]


def hide_first(book):
    book.worksheets()[1].activate()
    book.worksheets()[0].hide()


FORMS = {
    "clean": lambda: workbook(Loads=ROWS),
    "dates from 1904": lambda: workbook(Loads=ROWS, settings={"date_1904": True}),
    "empty rows": lambda: workbook(Loads=[[], [], HEADER, [], DATA[0], [" "], DATA[1]]),
    "empty columns": lambda: workbook(Loads=[[None, *r[:2], None, *r[2:]] for r in ROWS]),
    "the header again": lambda: workbook(Loads=[HEADER, DATA[0], HEADER, DATA[1]]),
    "empty sheets": lambda: workbook(Empty=[], Loads=ROWS, More=[]),
    "a hidden sheet": lambda: workbook(Lists=[["x"]], Loads=ROWS, edit=hide_first),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike(form):
    assert repr(read(FORMS[form]())) == repr((EVENTS, []))


def test_a_title_is_passed_over_but_not_in_silence():
    data = workbook(Loads=[["Loads"], ["Printed", date(2026, 2, 2)], [], *ROWS])
    events, (warned,) = read(data)
    assert events == EVENTS
    assert warned.startswith("line 4: this is taken as the header")
    assert read(data, header_line=4) == (EVENTS, [])


def test_a_sheet_without_a_header():
    with pytest.raises(InvalidFile, match="line 1: this looks like data"):
        read(workbook(Loads=DATA))
    assert read(workbook(Loads=DATA), columns=tuple(HEADER)) == (EVENTS, [])


def test_one_of_several_sheets_must_be_chosen():
    data = workbook(Notes=[["Read me"]], Loads=ROWS)
    for options in ({}, {"sheet": "Load"}):
        with pytest.raises(InvalidFile, match="choose one of 'Notes', 'Loads'") as refusal:
            read(data, **options)
        assert refusal.value.option == "sheet"
    assert read(data, sheet="loads") == (EVENTS, [])


@pytest.mark.parametrize(
    ("column", "options", "values", "warning"),
    [
        (["007", 120], {}, ["007", "120"], "the sheet has text"),
        (["10001", "10002"], {}, ["10001", "10002"], "the sheet has text"),
        (["8471.30", "1,234"], {}, ["8471.30", "1,234"], "the sheet has text"),
        (["1.234,5"], {}, ["1.234,5"], "the sheet has text"),
        ([7, "8", "NA", 9.5], {}, [7, 8, None, 9.5], None),
        ([4012345000009.0], {"types": {"v": "text"}}, ["4012345000009"], None),
        ([1.234, "1.234,5"], {"types": {"v": "number"}}, [1.234, 1234.5], None),
        ([1.234, "1.234"], {"decimal": ","}, [1.234, 1234], None),
        ([1, 2, "n.a."], {}, [1, 2, "n.a."], "unlike other cells"),
        ([340123450000000017], {}, [3.4012345e17], "15 digits"),
        ([time(10, 30)], {}, ["10:30:00"], None),
        ([timedelta(hours=36)], {}, [129_600], None),
        (["31.01.2026"], {}, ["31.01.2026"], "state its format"),
        (
            ["31.01.2026", date(2026, 2, 1), "NA"],
            {"date_formats": {"v": parse_date_format("%d.%m.%Y")}},
            ["2026-01-31", "2026-02-01", None],
            None,
        ),
        ([20260131], {"date_formats": {"v": parse_date_format("%Y%m%d")}}, ["2026-01-31"], None),
    ],
)
def test_cells(column, options, values, warning):
    events, warnings = read(workbook(S=[["id", "v"], *(["x", v] for v in column)]), **options)
    found = [event.get("v") for event in events]
    assert [(type(v), v) for v in found] == [(type(v), v) for v in values]
    assert [warning in warned for warned in warnings] == ([True] if warning else [])


def test_rows_after_the_sample_are_read_too(monkeypatch):
    monkeypatch.setattr(workbooks, "_SAMPLE_ROWS", 2)
    assert read(workbook(Loads=ROWS + DATA)) == (EVENTS * 2, [])


def test_a_cell_merged_over_rows_counts_for_each():
    rows = [[], [None, "ship", "box"], *([None, None, n] for n in range(3))]
    data = workbook(S=rows, edit=lambda book: book.worksheets()[0].merge_range("B3:B4", "Ada"))
    assert read(data)[0] == [{"ship": "Ada", "box": 0}, {"ship": "Ada", "box": 1}, {"box": 2}]


def test_a_row_of_totals_is_refused_beside_a_title_too():
    rows = [["Loads"], [None, "id", "a", "b"], [None, "x", 1, 2], [None, "Total", 1, 2]]
    with pytest.raises(InvalidFile, match="line 4: this looks like a row of totals"):
        read(workbook(S=rows))


def zipped(name, content):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return out.getvalue()


def write_far_away(book):
    book.worksheets()[0].write("XFD1048576", "x")


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: workbook(S=ROWS)[:-200], {}, "damaged"),
        (lambda: zipped("a.csv", "a,b\n1,2\n"), {}, "if it is a zip archive, unpack it"),
        (lambda: gzip.compress(workbook(S=ROWS)), {}, "without gzip"),
        (lambda: workbook(S=ROWS, edit=write_far_away), {}, "Cell limit exceeded"),
        (lambda: workbook(S=[]), {}, "no visible sheet has data"),
        (lambda: workbook(S=ROWS), {"delimiter": ";"}, "this is a workbook; leave out"),
        (lambda: workbook(S=ROWS), {"format": "csv"}, "this is not csv, but xlsx"),
        (lambda: "a,b\n1,2\n", {"format": "xlsx"}, "this is not xlsx"),
        (lambda: "a,b\n1,2\n", {"sheet": "S"}, "this is a table of text; leave out"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(make, options, message):
    with pytest.raises(InvalidFile, match=message):
        read(make(), **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(InvalidFile, match=r"pip install 'pubsub-sgx\[excel\]'"):
        read(workbook(S=ROWS))
