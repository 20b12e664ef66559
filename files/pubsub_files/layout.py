"""Finds a table's delimiter, header, decimal mark and kinds of column, from its first lines."""

import csv
import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, NamedTuple

from pubsub_files import cells
from pubsub_files.decimals import detect_decimal
from pubsub_files.errors import InvalidFile, Warn
from pubsub_files.options import Options
from pubsub_files.text import RECORD_CHARS_MAX, split_lines
from pubsub_schemas.times import parse_time

# In order of preference: commas turn up inside cells more often than tabs and semicolons do.
DELIMITERS = "\t;,|"

_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]+')
_TWO_CAPITALS = re.compile("[A-Z]{2}")

Kind = Literal["text", "number", "boolean", "any"]


class Row(NamedTuple):
    line: int
    cells: list[str]
    last_line: int


@dataclass(frozen=True)
class Column:
    name: str
    index: int
    """Its place in a row. A column with no name is left out of the layout."""
    kind: Kind
    """What the sample mostly holds, unless it is `stated`; "any" if the sample has no value."""
    stated: bool = False

    def place(self, line: int) -> str:
        return f'line {line}, column "{self.name}"'


@dataclass(frozen=True)
class Layout:
    delimiter: str
    """Empty for a sheet of a workbook."""
    quoted: bool
    """False for TSV in which a quotation mark is a character like any other."""
    decimal: str | None
    """None if no cell of the sample has a fraction."""
    header: Row | None
    first_line: int
    """The line, from 1, with which the data starts."""
    width: int
    """The cells in a row, with any that have no name."""
    columns: tuple[Column, ...]


def detect_layout(sample: str, options: Options, warn: Warn) -> Layout:
    """The layout of the table that starts with these whole lines. Raises InvalidFile."""
    lines = list(split_lines([sample + "\n"]))
    hint = _EXCEL_HINT.fullmatch(lines[0])
    start = options.header_line or (2 if hint else 1)
    stated = options.delimiter or (hint and hint[1]) or (options.format == "tsv" and "\t")
    splits = [_Split(lines, start, each, options) for each in stated or DELIMITERS]
    split = max(splits, key=_Split.merit)
    if split.width == 1 and not stated:
        split = splits[DELIMITERS.index(",")]

    header, data = _header_and_data(split.rows, split.header_index, start, options)
    if header is not None:
        next(read_rows(lines, header.line, split.delimiter, split.quoted))  # Checks its quotes.
    layout = _layout(header, data, split.delimiter, options, warn, has_title=split.header_index > 0)
    return replace(layout, quoted=split.quoted, first_line=max(start, layout.first_line))


def sheet_layout(sample: list[Row], options: Options, warn: Warn) -> Layout:
    """The layout of the sheet that starts with these rows. Raises InvalidFile."""
    start = options.header_line or 1
    rows = [row for row in sample if row.line >= start]
    index = _find_header(rows, len(sample[0].cells), options)
    header, data = _header_and_data(rows, index, start, options)
    return _layout(header, data, "", options, warn, has_title=index > 0)


def _header_and_data(
    rows: list[Row], header_index: int, start: int, options: Options
) -> tuple[Row | None, list[Row]]:
    if options.columns and not options.header_line:
        return None, rows
    if not rows or (options.header_line and rows[0].line != start):
        problem, fix = "there is no header here", "state the line that has the column names"
        raise InvalidFile(f"line {start}", problem, fix, "header_line")
    return rows[header_index], rows[header_index + 1 :]


def _layout(
    header: Row | None,
    data: list[Row],
    delimiter: str,
    options: Options,
    warn: Warn,
    *,
    has_title: bool,
) -> Layout:
    names = _names(header, data, options)
    width = len(names) if header is None else max(len(names), len(header.cells))

    data = [row for row in data if header is None or set(row.cells) != set(header.cells)]
    values = {name: _values(data, index) for index, name in enumerate(names) if name}
    texts = {name for name in values if options.stated_type(name) == "text"}
    if not delimiter:
        texts |= _stored_as_text(names, data, values) - options.types.keys()
    numeric = [found for name, found in values.items() if name not in texts]
    decimal = options.decimal or detect_decimal(numeric, delimiter)
    columns = []
    for name, found in values.items():
        stated = options.stated_type(name)
        kind = stated or ("text" if name in texts else _kind(found, decimal or "."))
        columns.append(Column(name, names.index(name), kind, stated=stated is not None))
    if header is not None:
        _warn_of_header(header, names, warn, has_title=has_title)
    for column in columns:
        _warn_of_lost_code(column, values[column.name], data, warn)
    return Layout(
        delimiter=delimiter,
        quoted=True,
        decimal=decimal,
        header=header,
        first_line=1 if header is None else header.last_line + 1,
        width=width,
        columns=tuple(columns),
    )


def read_rows(
    lines: Iterable[str], start: int, delimiter: str, quoted: bool, *, strict: bool = True
) -> Iterator[Row]:
    """The rows from line `start` on that are not blank, with their cells stripped."""
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_CHARS_MAX))
    reader = csv.reader(
        islice(lines, start - 1, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )
    line = start
    try:
        for row in reader:
            if any(stripped := [cell.strip() for cell in row]):
                yield Row(line, stripped, start + reader.line_num - 1)
            line = start + reader.line_num
    except csv.Error:
        problem = "a cell's quotation marks do not close where the cell ends"
        fix = 'put the whole cell in quotes, and write each quote inside it as ""'
        raise InvalidFile(f"line {line}", problem, fix) from None


class _Split:
    """The sample, as one candidate delimiter would cut it. The one with the most `merit` wins."""

    def __init__(self, lines: list[str], start: int, delimiter: str, options: Options) -> None:
        self.delimiter = delimiter
        self.quoted = delimiter != "\t" or _quotes_pair_up(lines, start)
        # A title may have any quotes, and the sample may end inside a cell.
        self.rows = list(read_rows(lines, start, delimiter, self.quoted, strict=False))
        widths = Counter(len(row.cells) for row in reversed(self.rows))
        self.width, self.fitting = max(
            widths.items(), key=lambda each: (each[1], each[0] > 1), default=(1, 0)
        )
        self.header_index = _find_header(self.rows, self.width, options)

    def merit(self) -> tuple[bool, bool, int, int]:
        table = self.rows[self.header_index :]
        is_table = self.width > 1 and 2 * self.fitting >= len(table)
        starts_well = all(len(row.cells) == self.width for row in table[:2])
        return is_table, starts_well, -table[0].line if table else 0, self.fitting


def _find_header(rows: list[Row], width: int, options: Options) -> int:
    """The index of the first row that is over half filled. A title or a comment is narrower."""
    if options.header_line or options.columns:
        return 0
    filled = [sum(map(bool, row.cells)) for row in rows]
    used = min(width, max(filled, default=0))
    for index, row in enumerate(rows):
        is_comment = row.cells[0].startswith("#") and len(row.cells) != width
        if not is_comment and (2 * filled[index] > used or _is_indexed(row, width)):
            return index
    return 0


def _quotes_pair_up(lines: list[str], start: int) -> bool:
    """Whether TSV parses with CSV's quoting, which spreadsheets use and most programs do not."""
    for ending in ([], ['"']):
        with suppress(InvalidFile):
            list(read_rows([*lines, *ending], start, "\t", quoted=True))
            return True
    return False


def _is_indexed(header: Row, width: int) -> bool:
    """Whether only the first column lacks a name, as the row numbers of pandas and R do."""
    return len(header.cells) == width > 1 and not header.cells[0] and all(header.cells[1:])


def _names(header: Row | None, data: list[Row], options: Options) -> list[str]:
    names = list(options.columns or (header.cells if header else ()))
    place = f"line {header.line}" if header and not options.columns else "the column names"
    if header and not options.header_line and any(map(_is_value, names)):
        fix = "state that it is the header, or give the names of the columns"
        raise InvalidFile(place, "this looks like data, not column names", fix, "header_line")
    # Spreadsheets break long names over lines.
    names = [" ".join(name.split()) for name in names]
    if header and not options.columns and _is_indexed(header, len(names)):
        names[0] = "index" if any(row.cells[0] for row in data) else ""
    check_names(names, place, options)
    return names


def _is_value(cell: str) -> bool:
    is_number = any(cells.number(cell, mark) is not None for mark in ".,")
    return is_number or parse_time(cell) is not None


def check_names(names: list[str], place: str, options: Options) -> None:
    """Refuse a repeated column name, and an option for a column that the table lacks."""
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InvalidFile(place, f'{count} columns are named "{name}"', "rename all but one")
    for option, stated in (("types", options.types), ("date_formats", options.date_formats)):
        for name in stated:
            if name not in names:
                close = difflib.get_close_matches(name, names, n=1, cutoff=0.5)
                fix = f'did you mean "{close[0]}"?' if close else "use a name from the header"
                raise InvalidFile(f'column "{name}"', "the table has no such column", fix, option)


def _values(data: list[Row], index: int) -> dict[str, int]:
    """The distinct values of a column, each with the line on which it first stands."""
    found = {row.cells[index]: row.line for row in reversed(data) if index < len(row.cells)}
    return {cell: line for cell, line in found.items() if cell not in cells.MISSING}


def _stored_as_text(
    names: list[str], data: list[Row], values: dict[str, dict[str, int]]
) -> set[str]:
    """The columns of a sheet that store no number. People do that to keep codes such as 8471.30."""
    with_numbers = {
        name
        for row in data
        for name, cell in zip(names, row.cells, strict=False)
        if isinstance(cell, cells.StoredNumber)
    }
    return {name for name in values if values[name].keys() - cells.BOOLEANS.keys()} - with_numbers


def _kind(distinct: dict[str, int], decimal: str) -> Kind:
    if not distinct:
        return "any"
    if distinct.keys() <= cells.BOOLEANS.keys():
        return "boolean"
    numbers = sum(cells.exact_number(cell, decimal) is not None for cell in distinct)
    # One postcode of 02134 makes 10001 a postcode too: a filter could not match both otherwise.
    is_text = 2 * numbers < len(distinct) or any(map(cells.is_code, distinct))
    return "text" if is_text else "number"


def _warn_of_header(header: Row, names: list[str], warn: Warn, *, has_title: bool) -> None:
    place = f"line {header.line}"
    if has_title:
        problem = "this is taken as the header, and what is above it as a title"
        warn(InvalidFile(place, problem, "if that is wrong, state the header", "header_line"))
    if dotted := [name for name in names if "." in name]:
        problem = f'"{dotted[0]}" has a dot, which in a filter or policy descends into an object'
        warn(InvalidFile(place, problem, "there, write a backslash before the dot"))


def _warn_of_lost_code(
    column: Column, distinct: Iterable[str], data: list[Row], warn: Warn
) -> None:
    """Warn that `NA` is read as missing among two-letter codes, where it may be North America."""
    if column.kind == "text" and not column.stated and all(map(_TWO_CAPITALS.fullmatch, distinct)):
        lines = (row.line for row in data if row.cells[column.index : column.index + 1] == ["NA"])
        if line := next(lines, None):
            fix = "if it is a code, state that the column is text"
            warn(InvalidFile(column.place(line), "NA is taken to mean no value", fix, "types"))
