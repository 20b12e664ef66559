"""Reads JSON values from text, each as soon as it is whole.

This only finds where a value ends, by its brackets. `strict_json` then parses and checks it.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from pubsub_files import text
from pubsub_files.errors import InvalidFile
from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson
from pubsub_schemas.paths import Path

_STRING = '"' + text.any_run_of(r'[^"\\\n]++', r"\\.") + '"'
_TO_BRACKET = re.compile(text.any_run_of(r'[^"{}\[\]]++', _STRING))
_SCALAR = re.compile(rf'{_STRING}|"[^\n]*|[^\s",{{}}\[\]]+|.', re.DOTALL)
# Files that were joined with `cat` have a byte-order mark each, and RFC 7464 has separators.
_BLANKS = re.compile("[ \t\n\ufeff\x1e]*")
_FAULT = re.compile(r"line (?P<line>\d+), column (?P<column>\d+): (?P<problem>.*); (?P<fix>.*)")
_TRAILING_COMMA = "a comma comes before this bracket", "remove the comma"
_TOO_DEEP = "objects and lists are nested too deeply", "flatten them"
_CUT_SHORT_FIX = "check that the file is complete"


class JsonReader:
    """Each method raises InvalidFile."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = map(text.with_line_feeds, chunks)
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._column = 1

    def values(self) -> Iterator[tuple[Any, int]]:
        """Each top-level value, with the line on which it starts."""
        while self._next_mark():
            yield self._value()

    def items(self) -> Iterator[tuple[Any, int, int | None]]:
        """The same, but an array gives its items one by one, with their numbers."""
        while mark := self._next_mark():
            if mark == "[":
                for number in self._entries():
                    yield *self._value(), number
            else:
                yield *self._value(), None

    def items_at(
        self, path: Path, missing: Callable[[int], None]
    ) -> Iterator[tuple[Any, int, int | None]]:
        """The values at the path, where a list stands for its items, as it does in a filter.

        A document is never held whole. `missing` is told the line of a value that lacks the path.
        """
        while self._next_mark():
            yield from self._descend(path, missing, None, depth=0)

    def _descend(
        self, path: Path, missing: Callable[[int], None], number: int | None, depth: int
    ) -> Iterator[tuple[Any, int, int | None]]:
        if depth > strict_json.NESTING_MAX:
            raise self._fault(*_TOO_DEEP)
        mark, line = self._next_mark(), self._line
        if mark == "[":
            for item in self._entries():
                yield from self._descend(path, missing, item, depth + 1)
        elif not path:
            yield *self._value(), number
        elif mark == "{":
            is_found = False
            for _ in self._entries():
                if self._key() != path[0]:
                    self._value()
                elif is_found:
                    raise self._fault("this key is repeated", "keep one")
                else:
                    is_found = True
                    yield from self._descend(path[1:], missing, None, depth + 1)
            if not is_found:
                missing(line)
        else:
            self._value()
            missing(line)

    def _entries(self) -> Iterator[int]:
        """Stops at each item of an array, or member of an object, for the caller to read it."""
        kind, closing = ("array", "]") if self._next_mark() == "[" else ("object", "}")
        opened, count = self._line, 0
        self._advance(1)
        while (mark := self._next_mark()) != closing:
            if count and mark:
                if mark != ",":
                    raise self._fault("a comma or a closing bracket is missing here", "add it")
                self._advance(1)
                if (mark := self._next_mark()) == closing:
                    raise self._fault(*_TRAILING_COMMA)
            if not mark:
                raise self._fault(f"the {kind} from line {opened} is not closed", _CUT_SHORT_FIX)
            count += 1
            yield count
        self._advance(1)

    def _key(self) -> str:
        """Moves past a member's key and colon, to its value."""
        if self._next_mark() != '"':
            habit = _common_mistake(self._buffer, self._at)
            raise self._fault(*habit or ("a key is missing here", "put it in double quotes"))
        key: str = self._value()[0]
        if self._next_mark() != ":":
            raise self._fault("a colon is missing here", "add it")
        self._advance(1)
        if not self._next_mark():
            raise self._fault("a value is missing here", _CUT_SHORT_FIX)
        return key

    def _next_mark(self) -> str:
        """Moves to the next character that is not blank, and gives it; nothing at the end."""
        while True:
            self._advance(_end(_BLANKS, self._buffer, self._at) - self._at)
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _value(self) -> tuple[Any, int]:
        is_nested = self._buffer[self._at] in "{["
        length = self._nested_length() if is_nested else self._scalar_length()
        piece, line = self._buffer[self._at : self._at + length], self._line
        try:
            value = strict_json.loads(piece.rstrip(" \t\n"))
        except InvalidJson as error:
            raise self._in_file(error, piece) from None
        self._advance(length)
        return value, line

    def _scalar_length(self) -> int:
        while True:
            length = _end(_SCALAR, self._buffer, self._at) - self._at
            if self._at + length < len(self._buffer) or not self._read_more():
                return length

    def _nested_length(self) -> int:
        length, depth = 1, 1
        while depth:
            if depth > strict_json.NESTING_MAX:
                raise self._fault(*_TOO_DEEP)
            end = _end(_TO_BRACKET, self._buffer, self._at + length)
            length, mark = end - self._at, self._buffer[end : end + 1]
            if mark in ("", '"'):
                line_end = self._buffer.find("\n", end)
                if line_end >= 0:
                    return line_end - self._at
                if not self._read_more():
                    return len(self._buffer) - self._at
            elif mark == "{" and self._mark_before(end) not in "[,:":
                # No `{` can stand here, so the line before was truncated. Do not wait for more.
                return length
            else:
                length, depth = length + 1, depth + (1 if mark in "{[" else -1)
        return length

    def _mark_before(self, end: int) -> str:
        while self._buffer[end := end - 1] in " \t\n":
            pass
        return self._buffer[end]

    def _read_more(self) -> bool:
        if len(self._buffer) - self._at > text.RECORD_CHARS_MAX:
            raise text.too_long(
                self._line, "write one event a line, or name the list that holds them"
            )
        chunk = next(self._chunks, None)
        if chunk is not None:
            self._buffer, self._at = self._buffer[self._at :] + chunk, 0
        return chunk is not None

    def _advance(self, length: int) -> None:
        end = self._at + length
        if breaks := self._buffer.count("\n", self._at, end):
            self._line += breaks
            self._column = end - self._buffer.rfind("\n", self._at, end)
        else:
            self._column += length
        self._at = end

    def _fault(self, problem: str, fix: str) -> InvalidFile:
        return InvalidFile(f"line {self._line}, column {self._column}", problem, fix)

    def _in_file(self, error: InvalidJson, piece: str) -> InvalidFile:
        """Count the fault's place from the start of the file, and name a common mistake."""
        found = _FAULT.fullmatch(error.detail)
        assert found is not None
        offset = len(piece) - len(piece.split("\n", int(found["line"]) - 1)[-1])
        offset += int(found["column"]) - 1
        self._advance(offset)
        return self._fault(*_common_mistake(piece, offset) or (found["problem"], found["fix"]))


def _common_mistake(piece: str, offset: int) -> tuple[str, str] | None:
    if piece.startswith(("//", "/*", "#"), offset):
        return "JSON has no comments", "remove this one"
    if piece.startswith("```", offset):
        return "this is a Markdown fence", "remove it, and the one that closes it"
    if piece.startswith(("'", "“", "”", "„"), offset):
        return "JSON has only straight double quotes", 'write "text"'
    if piece.startswith(("True", "False", "None"), offset):
        return "this is Python, not JSON", "write true, false or null"
    if piece.startswith("\u00a0", offset):
        return "this is a no-break space", "type a plain space"
    # Python 3.13 points at the comma, and earlier versions at the bracket.
    if re.match(r",\s*[]}]", piece[offset:]) or (
        piece.startswith(("}", "]"), offset) and piece[:offset].rstrip().endswith(",")
    ):
        return _TRAILING_COMMA
    return None


def _end(pattern: re.Pattern[str], buffer: str, start: int) -> int:
    found = pattern.match(buffer, start)
    assert found is not None
    return found.end()
