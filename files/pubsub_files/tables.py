"""Makes an event of each row of a table."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from pubsub_files import cells
from pubsub_files.decimals import settle_decimal
from pubsub_files.errors import InvalidFile, Warn
from pubsub_files.layout import Column, Layout, Row, read_rows

_SHEET_EXACT_LIMIT = 10**15
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
# Text that looks like a date or a number but is sent as text, with the warning for each.
_LOOKALIKES = (
    (
        re.compile(r"\d{1,4}([./])\d\d?\1\d{2}(?:\d\d)?(?: .*)?|\d\d? [A-Za-z]{3} \d{4}(?: .*)?"),
        "is a date that filters cannot compare",
        "state its format, such as %d.%m.%Y",
        "date_formats",
    ),
    (
        re.compile(r"[-(]?[$€£¥]?\d[\d.,]*(?:\)|-| ?[%$€£¥]| [A-Za-z]{1,3})|-?[$€£¥]\d[\d.,]*"),
        "has a unit or a sign around its number, so it is sent as text",
        "leave only the number in the cell",
        None,
    ),
)


class TableReader:
    """Can read a table in several calls. It keeps the decimal mark, and repeats no warning."""

    def __init__(self, layout: Layout, warn: Warn) -> None:
        self._layout = layout
        self._decimal = layout.decimal
        self._warn = warn
        self._warned: set[str] = set()
        self._is_first = True
        named = {column.index for column in layout.columns}
        self._unnamed = [index for index in range(layout.width) if index not in named]
        self._cells_min = max(named, default=-1) + 1
        self._first_named = min(named, default=0)
        self._header = layout.header.cells if layout.header else []
        self._names = set(self._header)

    def events(
        self, lines: Iterable[str], skipped: int = 0
    ) -> Iterator[tuple[dict[str, Any], int]]:
        """Each event, with the line on which its row starts. `lines` follow so many `skipped`."""
        layout, lines = self._layout, chain(repeat("", skipped), lines)
        start = max(layout.first_line, skipped + 1)
        return self.events_of(read_rows(lines, start, layout.delimiter, layout.quoted))

    def events_of(self, rows: Iterable[Row]) -> Iterator[tuple[dict[str, Any], int]]:
        for row in rows:
            if not (row.cells[0] in self._names and self._is_header(row)):
                yield self._event(row), row.line

    def _is_header(self, row: Row) -> bool:
        """Whether the row repeats the header, as it does in files joined with `cat`."""
        if row.cells != self._header and sorted(row.cells) == sorted(self._header):
            problem = "the header comes again here, with its columns in another order"
            raise InvalidFile(f"line {row.line}", problem, "give each table a file of its own")
        return row.cells == self._header

    def _event(self, row: Row) -> dict[str, Any]:
        if len(row.cells) != self._layout.width or self._unnamed:
            self._check_width(row)
        if self._is_first or _TOTAL.fullmatch(row.cells[self._first_named]):
            self._check_is_data(row)
        event = {}
        for column in self._layout.columns:
            cell = row.cells[column.index]
            if cell not in cells.MISSING or (cell and column.stated and column.kind == "text"):
                event[column.name] = self._value(cell, column, row.line)
        self._is_first = False
        return event

    def _value(self, cell: str, column: Column, line: int) -> Any:
        if column.kind == "text":
            if not column.stated and not cell[0].isalpha() and column.name not in self._warned:
                self._check_text(cell, column, line)
            return str(cell)
        if isinstance(cell, cells.StoredNumber) and abs(cell.value) >= _SHEET_EXACT_LIMIT:
            problem = "a sheet keeps 15 digits of a number, so this one may have lost its last"
            self._warn_once(line, column, problem, "if it is an id, enter it again as text", None)
        if self._decimal is None:
            self._decimal = settle_decimal(cell, line, self._layout.delimiter)
        read = cells.number if column.stated else cells.exact_number
        if (number := read(cell, self._decimal or ".")) is not None:
            return number
        if column.stated:
            fix = "correct it, or leave it empty"
            raise InvalidFile(column.place(line), "this is not a number", fix)
        if column.kind != "number" and cell in cells.BOOLEANS:
            return cells.BOOLEANS[cell]
        if column.kind != "any" or cells.is_code(cell):
            problem = "this is sent as text, unlike other cells of its column"
            self._warn_once(line, column, problem, "correct it, or state the column's type")
        return cell

    def _check_text(self, cell: str, column: Column, line: int) -> None:
        in_sheet = not self._layout.delimiter
        # A sheet's decimal mark is detected without its text columns, so they may have either.
        marks = ".," if in_sheet else self._decimal or "."
        if any(cells.exact_number(cell, mark) is not None for mark in marks):
            cause = (
                "the sheet has text in its column"
                if in_sheet
                else "its column holds codes or words"
            )
            problem = f"this is sent as text, since {cause}"
            self._warn_once(line, column, problem, "if that is wrong, state the column's type")
        elif self._is_first:
            for pattern, problem, fix, option in _LOOKALIKES:
                if pattern.fullmatch(cell):
                    self._warn(InvalidFile(column.place(line), f"this {problem}", fix, option))

    def _warn_once(
        self, line: int, column: Column, problem: str, fix: str, option: str | None = "types"
    ) -> None:
        if column.name not in self._warned:
            self._warned.add(column.name)
            self._warn(InvalidFile(column.place(line), problem, fix, option))

    def _check_width(self, row: Row) -> None:
        count, width = len(row.cells), self._layout.width
        if row.cells == ["```"]:
            problem, fix = "this is a Markdown fence", "remove it, and the one that opens it"
            raise InvalidFile(f"line {row.line}", problem, fix)
        if count < self._cells_min or any(row.cells[width:]):
            problem = f"this row has {count} {'cell' if count == 1 else 'cells'}, not {width}"
            fix = "quote any cell that holds the delimiter" if count > width else "complete it"
            raise InvalidFile(f"line {row.line}", problem, f"{fix}, or remove the row")
        for index in self._unnamed:
            if index < count and row.cells[index]:
                problem = f"column {index + 1} has a value but no name"
                fix = "name it in the header, or state which line the header is"
                raise InvalidFile(f"line {row.line}", problem, fix, "header_line")

    def _check_is_data(self, row: Row) -> None:
        """Refuse a row of units or totals, since an event cannot be taken back once published."""
        filled = [column for column in self._layout.columns if row.cells[column.index]]
        if not filled or filled[0].stated:
            return
        has_digits = [any(map(str.isdigit, row.cells[column.index])) for column in filled]
        all_missing = all(row.cells[column.index] in cells.MISSING for column in filled)
        if _TOTAL.fullmatch(row.cells[self._first_named]):
            what, others = "totals", filled[1:]
        else:
            what, others = "units", [] if any(has_digits) or all_missing else filled
        if others and all(column.kind == "number" for column in others):
            fix = f'remove it, or if it is data, state the type of "{filled[0].name}"'
            raise InvalidFile(f"line {row.line}", f"this looks like a row of {what}", fix, "types")
