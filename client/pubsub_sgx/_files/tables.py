"""Makes an event of each row of a table."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pubsub_sgx._files import cells
from pubsub_sgx._files.errors import InvalidFile, Warn
from pubsub_sgx._files.layout import Column, Layout, Row, read_rows, settle_decimal

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
# Text that people take for something else, with what to tell them.
_LOOKALIKES = (
    (
        re.compile(
            r"\d{1,4}([./])\d\d?\1\d{2}(?:\d\d)?(?: .*)?|\d\d? [A-Za-z]{3} \d{4}(?: .*)?"
            r"|\d{4}-\d\d-\d\d[T ][\d:.]+[-+]\d\d(?:\d\d)?"
        ),
        "is a date that filters cannot compare",
        "write it like 2026-01-31T12:00:00Z",
    ),
    (
        re.compile(r"[-(]?[$€£¥]?\d[\d.,]*(?:\)|-| ?[%$€£¥]| [A-Za-z]{1,3})|-?[$€£¥]\d[\d.,]*"),
        "has a unit or a sign around its number, so it is sent as text",
        "leave only the number in the cell",
    ),
)


def read_table(
    lines: Iterable[str], layout: Layout, warn: Warn
) -> Iterator[tuple[dict[str, Any], int]]:
    """Each event, with the line on which its row starts. `lines` are all of the file's."""
    _warn_of_layout(layout, warn)
    reader = _Reader(layout, warn)
    header = layout.header and layout.header.cells
    for row in read_rows(lines, layout.first_line, layout.delimiter, layout.quoted):
        if row.cells != header:  # Files that were joined with `cat` have a header each.
            yield reader.event(row), row.line


def _warn_of_layout(layout: Layout, warn: Warn) -> None:
    if layout.header is None:
        return
    place = f"line {layout.header.line}"
    if layout.titles:
        problem = "this is taken as the header, and what is above it as a title"
        warn(InvalidFile(place, problem, "if that is wrong, state the header", "header_line"))
    if dotted := [column.name for column in layout.columns if "." in column.name]:
        problem = f'"{dotted[0]}" has a dot, which in a filter or policy descends into an object'
        warn(InvalidFile(place, problem, "there, write a backslash before the dot"))


class _Reader:
    def __init__(self, layout: Layout, warn: Warn) -> None:
        self._layout = layout
        self._decimal = layout.decimal
        self._warn = warn
        self._warned: set[str] = set()
        self._is_first = True
        named = {column.index for column in layout.columns}
        self._unnamed = [index for index in range(layout.width) if index not in named]
        self._cells_min = max(named, default=-1) + 1

    def event(self, row: Row) -> dict[str, Any]:
        if len(row.cells) != self._layout.width or self._unnamed:
            self._check_width(row)
        if self._is_first or _TOTAL.fullmatch(row.cells[0]):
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
            return cell
        if self._decimal is None:
            self._decimal = settle_decimal(cell, line, self._layout.delimiter)
        read = cells.number if column.stated else cells.exact_number
        if (number := read(cell, self._decimal or ".")) is not None:
            return number
        if column.stated:
            fix = "correct it, or leave it empty"
            raise InvalidFile(_place(line, column), "this is not a number", fix)
        if column.kind != "number" and cell in cells.BOOLEANS:
            return cells.BOOLEANS[cell]
        if column.kind != "any" or cells.is_code(cell):
            problem = "this is sent as text, unlike other cells of its column"
            self._warn_once(line, column, problem, "correct it, or state the column's type")
        return cell

    def _check_text(self, cell: str, column: Column, line: int) -> None:
        if cells.exact_number(cell, self._decimal or ".") is not None:
            problem = "this is sent as text, since its column holds codes or words"
            self._warn_once(line, column, problem, "if that is wrong, state the column's type")
        elif self._is_first:
            for pattern, problem, fix in _LOOKALIKES:
                if pattern.fullmatch(cell):
                    self._warn(InvalidFile(_place(line, column), f"this {problem}", fix))

    def _warn_once(self, line: int, column: Column, problem: str, fix: str) -> None:
        if column.name not in self._warned:
            self._warned.add(column.name)
            self._warn(InvalidFile(_place(line, column), problem, fix, "types"))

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
        """A published event cannot be taken back, so a row of units or totals must not pass."""
        filled = [column for column in self._layout.columns if row.cells[column.index]]
        if not filled or filled[0].stated:
            return
        has_digits = [any(map(str.isdigit, row.cells[column.index])) for column in filled]
        all_missing = all(row.cells[column.index] in cells.MISSING for column in filled)
        if _TOTAL.fullmatch(row.cells[0]):
            what, others = "totals", filled[1:]
        else:
            what, others = "units", [] if any(has_digits) or all_missing else filled
        if others and all(column.kind == "number" for column in others):
            fix = f'remove it, or if it is data, state the type of "{filled[0].name}"'
            raise InvalidFile(f"line {row.line}", f"this looks like a row of {what}", fix, "types")


def _place(line: int, column: Column) -> str:
    return f'line {line}, column "{column.name}"'
