"""Reads JSON values from a file or a pipe, each as soon as it is whole."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson

# One value is parsed in memory, so it has a bound. A file of many values has none.
VALUE_CHARS_MAX = 64 << 20

_GZIP_FIRST_BYTE = b"\x1f"
_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_FAULT = re.compile(r"line (?P<line>\d+), column (?P<column>\d+): (?P<problem>.*); (?P<fix>.*)")
_DELIMITERS = re.compile(r"[,;\t|]")
_BLANK = " \t\n"


def read_values(source: IO[bytes]) -> Iterator[tuple[Any, int]]:
    """Each top-level value, with the line on which it starts. Raises InvalidJson."""
    for text, first_line in _pieces(_lines(source)):
        line, counted_to = first_line, 0
        try:
            for value, offset in strict_json.scan(text):
                line += text.count("\n", counted_to, offset)
                counted_to = offset
                yield value, line
        except InvalidJson as error:
            raise _in_file(error, text, first_line) from None


def _lines(source: IO[bytes]) -> Iterator[tuple[str, int]]:
    number, started = 1, False
    try:
        with _decoded(source) as text:
            while line := text.readline(VALUE_CHARS_MAX + 1):
                # Files that were joined with `cat` have a byte-order mark each.
                line = line.removeprefix("\ufeff")
                if not started and line.strip(_BLANK):
                    started = True
                    _refuse_table(line, number)
                yield line, number
                number += 1
    except UnicodeError:
        raise InvalidJson(f"line {number}", "invalid Unicode", "save the text as UTF-8") from None
    except (EOFError, gzip.BadGzipFile, zlib.error):
        problem = "the gzip data is damaged or cut short"
        raise InvalidJson(f"line {number}", problem, "compress the file again") from None


def _decoded(source: IO[bytes]) -> io.TextIOWrapper:
    stream: io.BufferedReader | gzip.GzipFile = cast(io.BufferedReader, source)
    if stream.peek(1).startswith(_GZIP_FIRST_BYTE):
        stream = gzip.GzipFile(fileobj=stream)
    encoding = json.detect_encoding(stream.peek(4)[:4])
    # Bad bytes pass as lone surrogates, which the parser refuses by line and column.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    return io.TextIOWrapper(stream, encoding, errors)


def _refuse_table(first_line: str, number: int) -> None:
    if first_line.lstrip(_BLANK)[0] not in "{[/#`" and _DELIMITERS.search(first_line):
        raise InvalidJson(
            f"line {number}",
            "this looks like CSV, which is not supported yet",
            "convert it to JSON, with one object a line",
        )


def _pieces(lines: Iterator[tuple[str, int]]) -> Iterator[tuple[str, int]]:
    """Join lines until their brackets balance. Judging the text is left to the parser."""
    piece = io.StringIO()
    first_line, depth, last_mark = 1, 0, ""
    for line, number in lines:
        bare = _STRING.sub('"', line).strip(_BLANK)
        if depth and bare.startswith("{") and last_mark not in "[,:":
            # No value goes on like this: the line before was cut short. Do not wait for its end.
            yield piece.getvalue().rstrip(_BLANK), first_line
            piece, depth = io.StringIO(), 0
        if not depth:
            first_line = number
        if piece.tell() + len(line) > VALUE_CHARS_MAX:
            problem = f"this value is over {VALUE_CHARS_MAX >> 20} MiB"
            raise InvalidJson(f"line {first_line}", problem, "write one object a line")
        depth = max(0, depth + sum(map(bare.count, "{[")) - sum(map(bare.count, "}]")))
        last_mark = bare[-1:] or last_mark
        if depth:
            piece.write(line)
        elif piece.tell():
            yield piece.getvalue() + line, first_line
            piece = io.StringIO()
        else:
            yield line, first_line
    if depth:
        yield piece.getvalue().rstrip(_BLANK), first_line


def _in_file(error: InvalidJson, text: str, first_line: int) -> InvalidJson:
    """Count the fault's line from the start of the file, and name a habit that caused it."""
    found = _FAULT.fullmatch(error.detail)
    if found is None:
        return error
    line, column = int(found["line"]), int(found["column"])
    offset = len(text) - len(text.split("\n", line - 1)[-1]) + column - 1
    problem, fix = found["problem"], found["fix"]
    if text.startswith(("//", "/*", "#"), offset):
        problem, fix = "JSON has no comments", "remove this one"
    elif text.startswith("```", offset):
        problem, fix = "this is a Markdown fence", "remove it, and the one that closes it"
    elif text.startswith(("}", "]"), offset) and text[:offset].rstrip().endswith(","):
        problem, fix = "a comma comes before this bracket", "remove the comma"
    return InvalidJson(f"line {first_line + line - 1}, column {column}", problem, fix)
