"""Makes an event of each row of a sheet. Calamine reads the file: .xlsx, .xlsb, .xls or .ods.

A sheet is a table like any other, so its cells become text for the rules that find the header and
the kinds of column. A row's line is its number in the sheet.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import chain, islice
from typing import IO, TYPE_CHECKING, Any

from pubsub_files.binary import plain_number, require_extra, seekable
from pubsub_files.cells import StoredNumber
from pubsub_files.errors import InvalidFile, Warn
from pubsub_files.layout import Row, sheet_layout
from pubsub_files.options import Options
from pubsub_files.tables import TableReader

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

_SAMPLE_ROWS = 5000


def workbook_events(
    source: IO[bytes], options: Options, warn: Warn
) -> Iterator[tuple[dict[str, Any], int]]:
    """Each event, with the number of its row. Raises InvalidFile."""
    require_extra("excel", "python_calamine", "a workbook")
    rows = _rows(_load_sheet(source, options.sheet))
    sample = list(islice(rows, _SAMPLE_ROWS))
    if sample:
        layout = sheet_layout(sample, options, warn)
        data = (row for row in chain(sample, rows) if row.line >= layout.first_line)
        yield from TableReader(layout, warn).events_of(data)


def _load_sheet(source: IO[bytes], name: str | None) -> CalamineSheet:
    from python_calamine import CalamineError, CalamineWorkbook

    with seekable(source) as file:
        try:
            with CalamineWorkbook.from_filelike(file) as workbook:
                return _only_sheet(workbook) if name is None else _named_sheet(workbook, name)
        except (CalamineError, OSError) as error:
            # Calamine has one message for a file that is cut short, encrypted, or another zip.
            problem = f"this is damaged, has a password, or is no workbook ({str(error)!r})"
            fix = "save it again without a password, or if it is a zip archive, unpack it"
            raise InvalidFile("the file", problem, fix) from None


def _only_sheet(workbook: CalamineWorkbook) -> CalamineSheet:
    """The workbook's one sheet. It does not guess among several: publishing cannot be undone."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    shown = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    filled = list(islice((s for s in map(workbook.get_sheet_by_name, shown) if s.height), 2))
    if len(filled) != 1:
        problem = "several sheets have data" if filled else "no visible sheet has data"
        raise InvalidFile("the file", problem, _offer_sheets(workbook), "sheet")
    return filled[0]


def _named_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    # Excel does not tell names apart by letter case.
    for each in workbook.sheet_names:
        if each.casefold() == name.casefold():
            return workbook.get_sheet_by_name(each)
    problem = "the workbook has no such sheet"
    raise InvalidFile(f"sheet {name!r}", problem, _offer_sheets(workbook), "sheet")


def _offer_sheets(workbook: CalamineWorkbook) -> str:
    return f"choose one of {', '.join(map(repr, workbook.sheet_names))}"


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    """The rows that are not blank."""
    # Calamine gives a date for a time at midnight. A column should spell all its times alike.
    timed = {i for row in sheet.iter_rows() for i, v in enumerate(row) if type(v) is datetime}
    for line, values in enumerate(_unmerged(sheet), start=1):
        cells = [_cell(value, index in timed) for index, value in enumerate(values)]
        if any(cells):
            yield Row(line, cells, line)


def _unmerged(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """The rows, with the value of a cell that is merged over several rows copied into each."""
    first_column = sheet.start[1] if sheet.start else 0
    starting: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        if 0 <= left - first_column < sheet.width:
            starting[top].append((left - first_column, bottom))
    carried: list[tuple[int, int, Any]] = []
    for number, values in enumerate(sheet.iter_rows()):
        carried = [(index, bottom, value) for index, bottom, value in carried if number <= bottom]
        for index, _, value in carried:
            values[index] = value
        carried += [(index, bottom, values[index]) for index, bottom in starting.pop(number, ())]
        yield values


def _cell(value: object, has_times: bool) -> str:
    match value:
        case bool():
            return str(value).lower()
        case int() | float():
            return StoredNumber(plain_number(float(value)))
        case timedelta():
            return StoredNumber(plain_number(value.total_seconds()))
        case datetime() | time():
            return value.isoformat(timespec="milliseconds" if value.microsecond else "seconds")
        case date():
            return f"{value}T00:00:00" if has_times else str(value)
    return str(value).strip()
