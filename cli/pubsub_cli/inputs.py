"""The input file of a command, and the flags that say how to read it, such as --delimiter."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from itertools import islice
from typing import IO, Any, cast, get_args

import click

from pubsub_cli.output import failure
from pubsub_files.dates import DateFormat, parse_date_format
from pubsub_files.errors import InvalidFile
from pubsub_files.events import read_values
from pubsub_files.options import ColumnType, Format, Options
from pubsub_schemas.paths import Path, split_escaped

_REPEATED_FLAGS = {"types": "type", "date_formats": "date-format"}


class InputFile(click.File):
    """A file of bytes, or `-` for standard input."""

    def __init__(self) -> None:
        super().__init__("rb")

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> IO[Any]:
        return standard_input() if value == "-" else super().convert(value, param, ctx)


def standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise failure("standard input is closed; name a file, or pipe it in")
    return sys.stdin.buffer


def read_document(file: IO[bytes], noun: str, example: str) -> Any:
    """The one JSON object or list in a file, in any encoding that `publish` detects."""
    values = list(islice(read_values(file), 2))
    if not values:
        raise failure(f"the input is empty; give a {noun}, such as {example}")
    if len(values) > 1:
        raise failure(f"line {values[1][1]}: more follows the {noun}; put one {noun} at a time")
    document, line = values[0]
    if not isinstance(document, dict | list):
        raise failure(f"line {line}: this is not a {noun}; give one such as {example}")
    return document


def with_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each field of `Options`, and pass the command `file_options`."""

    @click.option("--format", type=click.Choice(get_args(Format)), help="[default: detected]")
    @click.option("--encoding", callback=_encoding, help="Such as cp1252.  [default: Unicode]")
    @click.option("--delimiter", callback=_delimiter, help="One character, or tab.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
    @click.option("--header-line", type=click.IntRange(1), metavar="N", help="The header's line.")
    @click.option("--columns", callback=_columns, metavar="A,B,…", help="Names, if no header.")
    @click.option(
        "--type",
        "types",
        multiple=True,
        callback=_types,
        metavar="COLUMN=TYPE",
        help="Read a column as text, or as number. Repeatable.",
    )
    @click.option(
        "--date-format",
        "date_formats",
        multiple=True,
        callback=_date_formats,
        metavar="COLUMN=FORMAT",
        help="Rewrite a column's dates in ISO 8601, as in eta=%d.%m.%Y or eta=serial. Repeatable.",
    )
    @click.option("--sheet", metavar="NAME", help="The sheet to read, if a workbook has several.")
    @click.option(
        "--each",
        callback=_path,
        metavar="PATH",
        help="Where a JSON document lists its events, such as epcisBody.eventList.",
    )
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        stated = {field.name: arguments.pop(field.name) for field in dataclasses.fields(Options)}
        command(file_options=Options(**stated), **arguments)

    return run


def with_flag(error: InvalidFile) -> str:
    """The message, followed by the flag of `with_file_options` that would fix it."""
    flag = _REPEATED_FLAGS.get(error.option or "", error.option)
    return f"{error} (--{flag.replace('_', '-')})" if flag else str(error)


def _encoding(_context: object, _parameter: object, name: str | None) -> str | None:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise click.BadParameter("there is no such encoding; give one such as cp1252") from None
    return name


def _delimiter(_context: object, _parameter: object, text: str | None) -> str | None:
    if text in ("tab", r"\t"):
        return "\t"
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter("give one character that is not a quote, or the word tab")
    return text


def _columns(_context: object, _parameter: object, text: str | None) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


def _types(_context: object, _parameter: object, pairs: tuple[str, ...]) -> dict[str, ColumnType]:
    types = {}
    for name, _, kind in (pair.rpartition("=") for pair in pairs):
        if not name or kind not in get_args(ColumnType):
            raise click.BadParameter("write COLUMN=text or COLUMN=number")
        types[name] = cast(ColumnType, kind)
    return types


def _date_formats(
    _context: object, _parameter: object, pairs: tuple[str, ...]
) -> dict[str, DateFormat]:
    formats = {}
    for name, _, pattern in (pair.rpartition("=") for pair in pairs):
        if not name:
            raise click.BadParameter("write COLUMN=FORMAT, as in eta=%d.%m.%Y")
        try:
            formats[name] = parse_date_format(pattern)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    return formats


def _path(_context: object, _parameter: object, text: str | None) -> Path | None:
    try:
        return None if text is None else split_escaped(text, ".")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
