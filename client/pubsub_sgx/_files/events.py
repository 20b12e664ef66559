"""Reads the events of a file in any of the formats."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from pubsub_sgx._files.errors import InvalidFile, Warn
from pubsub_sgx._files.json_values import JsonReader
from pubsub_sgx._files.layout import DELIMITERS, Layout, detect_layout
from pubsub_sgx._files.options import Options
from pubsub_sgx._files.tables import TableReader
from pubsub_sgx._files.text import Text, any_run_of, split_lines

# Comments and fences are passed over here, so that the reader can say what is wrong with them.
_STARTS_AS_JSON = re.compile(
    any_run_of(r"[\s\x1e]++", r"(?:#|//|```).*+", r"/\*(?s:.*?)\*/") + r"(?:\{|\[\s*(?:[]\[{]|\Z))"
)
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab"}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson"}


class Place(NamedTuple):
    line: int
    item: int | None = None

    def __str__(self) -> str:
        return f"line {self.line}" + ("" if self.item is None else f", item {self.item}")


def read_events(
    source: IO[bytes], options: Options, warn: Warn
) -> Iterator[tuple[dict[str, Any], Place]]:
    """Each event as soon as it has been read, up to the first fault. Raises InvalidFile."""
    text = Text(source, options.encoding)
    if layout := table_layout(text, options, warn):
        for event, line in TableReader(layout, warn).events(split_lines(text.chunks())):
            yield event, Place(line)
    else:
        yield from json_events(text.chunks())


def json_events(chunks: Iterator[str]) -> Iterator[tuple[dict[str, Any], Place]]:
    for value, line, item in JsonReader(chunks).items():
        if not isinstance(value, dict):
            place = str(Place(line, item))
            raise InvalidFile(place, "this is not an object", 'write {"key": value}')
        yield value, Place(line, item)


def read_values(source: IO[bytes]) -> Iterator[tuple[Any, int]]:
    """Each top-level JSON value, with the line on which it starts. Raises InvalidFile."""
    return JsonReader(Text(source).chunks()).values()


def table_layout(text: Text, options: Options, warn: Warn) -> Layout | None:
    """None for JSON. Raises InvalidFile."""
    if _is_table(text, options):
        return detect_layout(text.sample(), options, warn)
    if _describes_table(options) and text.opening().strip():
        problem, fix = "this is JSON, which has no columns", "leave out the options for tables"
        raise InvalidFile("line 1", problem, fix)
    return None


def _is_table(text: Text, options: Options) -> bool:
    """The content counts for more than the name."""
    opening = text.opening()
    if not opening.strip():
        return False
    if options.format is not None:
        return options.format != "json"
    if _STARTS_AS_JSON.match(opening) or _STARTS_AS_JSON.match(sample := text.sample()):
        return False
    suffix = PurePath(text.file_name.lower().removesuffix(".gz")).suffix
    if suffix in _TABLE_SUFFIXES or _describes_table(options):
        return True
    if suffix in _JSON_SUFFIXES or opening.lstrip().startswith("["):
        return False
    # Any text at all is a table of one column, so that has to be asked for.
    return any(delimiter in sample for delimiter in DELIMITERS)


def _describes_table(options: Options) -> bool:
    return options != Options(options.format, options.encoding)
