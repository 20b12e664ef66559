"""Reads the events of a file in any of the formats."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from pubsub_files import cells
from pubsub_files.binary import binary_format, require_extra
from pubsub_files.errors import InvalidFile, Warn
from pubsub_files.json_values import JsonReader
from pubsub_files.layout import DELIMITERS, Layout, detect_layout
from pubsub_files.options import Options
from pubsub_files.tables import TableReader
from pubsub_files.text import Text, any_run_of, split_lines, with_line_feeds
from pubsub_files.workbooks import workbook_events
from pubsub_schemas.paths import Path
from pubsub_schemas.times import parse_time

# JSON after a comment or a Markdown fence counts as JSON, so that the JSON reader names the fault.
_STARTS_AS_JSON = re.compile(
    any_run_of(r"[\s\x1e]++", r"(?:#|//|```).*+", r"/\*(?s:.*?)\*/") + r"(?:\{|\[\s*(?:[]\[{]|\Z))"
)
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab"}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson"}

_COLUMN_OPTIONS = {"types", "date_formats"}
_TABLE_OPTIONS = {*_COLUMN_OPTIONS, "decimal", "header_line", "columns"}
# The options that apply to each kind of file, besides `format`.
_OPTIONS = {
    "JSON": {"encoding", "each"},
    "a table of text": {*_TABLE_OPTIONS, "encoding", "delimiter"},
    "a workbook": {*_TABLE_OPTIONS, "sheet"},
    "Parquet": _COLUMN_OPTIONS,
}
_BINARY_KINDS = {"xlsx": "a workbook", "parquet": "Parquet"}


class Place(NamedTuple):
    line: int
    item: int | None = None
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.unit} {self.line}" + ("" if self.item is None else f", item {self.item}")


Events = Iterator[tuple[dict[str, Any], Place]]


def read_events(source: IO[bytes], options: Options, warn: Warn) -> Events:
    """Each event as soon as it has been read, up to the first fault. Raises InvalidFile."""
    read = _binary_events if is_binary(source, options) else _text_events
    for event, place in read(source, options, warn):
        _rewrite_dates(event, place, options)
        yield event, place


def is_binary(source: IO[bytes], options: Options) -> bool:
    return options.format in _BINARY_KINDS or binary_format(source) is not None


def _binary_events(source: IO[bytes], options: Options, warn: Warn) -> Events:
    found = binary_format(source)
    if found is None or options.format not in (None, found):
        problem = f"this is not {options.format}" + (f", but {found}" if found else "")
        raise InvalidFile("the file", problem, "state no format, or the right one", "format")
    _check_options(_BINARY_KINDS[found], options)
    if found == "xlsx":
        return ((event, Place(line)) for event, line in workbook_events(source, options, warn))
    require_extra("parquet", "pyarrow", "Parquet")
    from pubsub_files.parquet import parquet_events

    return ((event, Place(row, unit="row")) for event, row in parquet_events(source, options, warn))


def _text_events(source: IO[bytes], options: Options, warn: Warn) -> Events:
    text = Text(source, options.encoding)
    if layout := table_layout(text, options, warn):
        rows = TableReader(layout, warn).events(split_lines(text.chunks()))
        return ((event, Place(line)) for event, line in rows)
    if options.each:
        return _objects(_items_at(text.chunks(), options.each, warn))
    return json_events(text.chunks())


def _rewrite_dates(event: dict[str, Any], place: Place, options: Options) -> None:
    for name, date_format in options.date_formats.items():
        cell = event.get(name, "").strip()
        if cell in cells.MISSING:
            event.pop(name, None)
        elif rewritten := date_format.to_iso(cell):
            event[name] = rewritten
        elif parse_time(cell) is None:  # A sheet may mix real dates with typed ones.
            problem = f"this is not a date like {date_format.example}"
            fix = "correct it, or the format"
            raise InvalidFile(f'{place}, column "{name}"', problem, fix, "date_formats")


def json_events(chunks: Iterator[str]) -> Events:
    return _objects(JsonReader(chunks).items())


def _objects(items: Iterator[tuple[Any, int, int | None]]) -> Events:
    for value, line, item in items:
        if not isinstance(value, dict):
            place = str(Place(line, item))
            raise InvalidFile(place, "this is not an object", 'write {"key": value}')
        yield value, Place(line, item)


def _items_at(
    chunks: Iterator[str], path: Path, warn: Warn
) -> Iterator[tuple[Any, int, int | None]]:
    """The items at the path. Warns if some documents lack it, and raises if no item was found."""
    first_lacking, has_items = 0, False

    def missing(line: int) -> None:
        nonlocal first_lacking
        first_lacking = first_lacking or line

    for item in JsonReader(chunks).items_at(path, missing):
        has_items = True
        yield item
    if first_lacking:
        place, problem = f"line {first_lacking}", f'what starts here has no "{".".join(path)}"'
        if not has_items:
            fix = "give the path from the top of the document, such as epcisBody.eventList"
            raise InvalidFile(place, problem, fix, "each")
        warn(InvalidFile(place, problem, "it and any others like it were passed over"))


def read_values(source: IO[bytes]) -> Iterator[tuple[Any, int]]:
    """Each top-level JSON value, with the line on which it starts. Raises InvalidFile."""
    return JsonReader(Text(source).chunks()).values()


def table_layout(text: Text, options: Options, warn: Warn) -> Layout | None:
    """The layout of the text if it is a table, or None if it is JSON. Raises InvalidFile."""
    if _is_table(text, options):
        _check_options("a table of text", options)
        return detect_layout(text.sample(), options, warn)
    if text.opening().strip():
        _check_options("JSON", options)
    return None


def _check_options(kind: str, options: Options) -> None:
    for name in options.stated():
        if name != "format" and name not in _OPTIONS[kind]:
            problem = f"this is {kind}" + (", which has no columns" if kind == "JSON" else "")
            raise InvalidFile("the file", problem, "leave out the option that is not for it", name)


def _is_table(text: Text, options: Options) -> bool:
    """Decided by the stated format, else by the content, and only then by the file's name."""
    opening = text.opening()
    if not opening.strip():
        return False
    if options.format is not None:
        return options.format != "json"
    if _STARTS_AS_JSON.match(opening):
        return False
    if _STARTS_AS_JSON.match(sample := with_line_feeds(text.sample())):
        return False
    suffix = PurePath(text.file_name.lower().removesuffix(".gz")).suffix
    if suffix in _TABLE_SUFFIXES or _describes_table(options):
        return True
    if suffix in _JSON_SUFFIXES or opening.lstrip().startswith("["):
        return False
    # Any text at all is a table of one column, so that has to be asked for.
    return any(delimiter in sample for delimiter in DELIMITERS)


def _describes_table(options: Options) -> bool:
    return not _OPTIONS["JSON"].issuperset(options.stated())
