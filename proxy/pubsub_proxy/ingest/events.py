"""Parses the events of a publish request, and rewrites each as one line of compact JSON.

orjson is several times as fast as the strict parser, but keeps the last of a repeated key and turns
integers past 64 bits into floats, both silently. So it gets the body a piece at a time, and its
result is used only where neither can have happened. The strict parser takes over at the first piece
that is in doubt, or has a syntax error.
"""

from __future__ import annotations

import codecs
import io
import re
from functools import partial
from itertools import filterfalse, islice
from typing import Any, NamedTuple

import orjson

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.log.messages import line_ends
from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidEvent, InvalidJson, TooLarge
from pubsub_schemas.limits import KIB, Limits
from pubsub_schemas.meter import UNMETERED, Meter

PIECE_BYTES = 16 * KIB

_LIST_START = re.compile(rb"[ \t\r\n]*+\[")
# What lies between two events of a list, and between two lines.
_BETWEEN_ELEMENTS = re.compile(rb"\}[ \t\r\n]*+,[ \t\r\n]*+\{")
_BETWEEN_LINES = re.compile(rb"\}[ \t\r]*+\n[ \t\r\n]*+\{")
_CUTS_TRIED_MAX = 2000
# A table that turns every digit into 0 and all else into NUL, so that one search finds a long run.
_DIGITS_ONLY = bytes(ord("0") if chr(byte) in "0123456789" else 0 for byte in range(256))
_LONG_INTEGER = b"0" * 19  # The fewest digits that may not fit in 64 bits.
# `_may_be_altered` counts colons, and would miss an escaped one. This prefix of \u003a and \u003A
# also matches a few other escapes, which only sends them to the strict parser.
_ESCAPED_COLON = b"\\u003"
# A call of orjson cannot be interrupted, and to write a list or an object it reserves about 256
# bytes for each member. So it is given no piece with more commas, braces and brackets than this.
_MARKS_MAX = 32 * 1024
_EVENT_STEPS = 16
_LINE_FEED = ord("\n")  # As a number, `in` finds it several times sooner.
_is_blank = (b"\n", b"\r\n").__contains__

_fast_line = partial(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE)


class ParsedEvents(NamedTuple):
    lines: bytes  # One event a line.
    total: int


def parse_events(body: bytes, limits: Limits, meter: Meter = UNMETERED) -> ParsedEvents:
    parser = EventParser(body, limits)
    for _ in parser.parse_fast():
        meter.spend(PIECE_BYTES)
    if parser.bytes_left is not None:
        parser.parse_rest(meter)
    return parser.result()


def rewrite_value(text: bytes, nesting_max: int, meter: Meter) -> bytes | None:
    """One JSON value of any type, written compactly. None if the text is not strictly that.

    Any value but an object is allowed one level less, since an event must enclose it.
    """
    text = text.removeprefix(codecs.BOM_UTF8)
    if len(text) <= PIECE_BYTES and _count_openings(text) < nesting_max:
        try:
            written = orjson.dumps(orjson.loads(text))
        except orjson.JSONDecodeError:
            return None
        if written == text or not _may_be_altered(text, written):
            return written
    nesting_max -= not text.lstrip().startswith(b"{")
    try:
        value = strict_json.loads(text.decode(), nesting_max, meter)
    except (InvalidJson, UnicodeDecodeError):
        return None
    return strict_json.dumps(value, meter=meter).encode()


class EventParser:
    """Run `parse_fast`, and then `parse_rest` unless `bytes_left` is None."""

    def __init__(self, body: bytes, limits: Limits, topic: str | None = None) -> None:
        self._body = body
        self._limits = limits
        self._is_list = bool(_LIST_START.match(body))
        self._written = io.BytesIO()
        self._total = 0
        self._line_ends = None if topic is None else line_ends(topic)
        self.bytes_left: int | None = len(body)  # They begin with an event, or are the whole body.

    def result(self) -> ParsedEvents:
        self._written.truncate(max(0, self._written.tell() - 1))
        return ParsedEvents(self._written.getvalue(), self._total)

    def parse_fast(self) -> Steps[None]:
        body, start = self._body, 0
        while True:
            end, following = self._cut(start)
            piece = body[start:end]
            if self._is_list:
                piece = b"[" * (start > 0) + piece + b"]" * (end < len(body))
            if (parsed := _parse_fast(piece, self._is_list, self._limits.max_nesting)) is None:
                return
            self._add(*parsed)
            if end == len(body):
                self.bytes_left = None
                return
            start, self.bytes_left = following, len(body) - following
            yield

    def parse_rest(self, meter: Meter) -> None:
        assert self.bytes_left is not None
        text, nesting_max = strict_json.decode_text(self._body), self._limits.max_nesting
        start = len(self._body[: len(self._body) - self.bytes_left].decode())
        if is_list := strict_json.is_list(text):
            values = strict_json.elements(text, nesting_max, start, meter)
        else:
            # Objects may follow one another with no line break between: `curl -d @file` strips it.
            values = (value for value, _ in strict_json.scan(text, nesting_max, start, meter))
        for value in values:
            meter.spend(_EVENT_STEPS)
            if not isinstance(value, dict):
                fix = 'wrap it in one, as in {"value": ...}'
                raise InvalidEvent(f"event {self._total + 1}", "this is not a JSON object", fix)
            self._add((strict_json.dumps(value, meter=meter) + "\n").encode(), 1)
        if not self._total and not is_list:
            fix = "send a JSON object, an array of them, or NDJSON"
            raise InvalidEvent("body", "it is empty", fix)

    def _cut(self, start: int) -> tuple[int, int]:
        """Where the piece that starts there ends, and where the next one starts.

        The cut is a guess, since braces in strings are counted too. A wrong one does no harm: the
        piece then ends inside a value, so it is not valid JSON, and goes to the strict parser.
        """
        body, depth, counted = self._body, 0, start
        if start + PIECE_BYTES >= len(body):
            return len(body), len(body)
        between = _BETWEEN_ELEMENTS if self._is_list else _BETWEEN_LINES
        for found in islice(between.finditer(body, start + PIECE_BYTES), _CUTS_TRIED_MAX):
            end = found.start() + 1
            if self._is_list:
                depth += body.count(b"{", counted, end) - body.count(b"}", counted, end)
            if depth == 0:
                return end, found.end() - 1
            counted = end
        return len(body), len(body)

    def _add(self, lines: bytes, count: int) -> None:
        """Each line ends with a line feed."""
        if len(lines) > (bytes_max := self._limits.max_event_bytes):
            for number, line in enumerate(io.BytesIO(lines), self._total + 1):
                if len(line) - 1 > bytes_max:
                    fix = "split it, or send a link to its bulk"
                    raise TooLarge(f"it has over {bytes_max} bytes", fix, field=f"event {number}")
        self._total += count
        self._written.write(lines if self._line_ends is None else self._with_topic(lines))

    def _with_topic(self, lines: bytes) -> bytes:
        assert self._line_ends is not None
        before, after = self._line_ends
        if self._total * len(before) > (bytes_max := self._limits.max_request_bytes):
            problem = f"it is stored with each event, which would take over {bytes_max} bytes"
            raise TooLarge(problem, "send fewer events in a request", field="topic")
        return before + lines[:-1].replace(b"\n", after + b"\n" + before) + after + b"\n"


def _parse_fast(piece: bytes, is_list: bool, nesting_max: int) -> tuple[bytes, int] | None:
    """Its events, each on a line, and how many they are. None if the strict parser must decide."""
    if len(piece) > _MARKS_MAX and sum(map(piece.count, b",{[")) > _MARKS_MAX:
        return None
    # Not `bytes.join`, which would hold all lines at once: orjson allocates 4 KiB or more each.
    lines = io.BytesIO()
    try:
        if set(map(type, values := _load(piece, is_list))) != {dict}:
            return None
        lines.writelines(map(_fast_line, values))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError, RecursionError):
        return None
    written = lines.getvalue()
    # Most publishers write compact JSON, which comes out as it went in. Then nothing was altered.
    respelled = b"[%b]" % written[:-1].replace(b"\n", b",") if is_list else written
    if not respelled.startswith(piece) and _may_be_altered(piece, written):
        return None
    # Depth is costly to measure, so it is measured only where there are enough brackets.
    if _count_openings(written) - len(values) >= nesting_max:
        for event, line in zip(values, io.BytesIO(written), strict=True):
            if _count_openings(line) <= nesting_max:
                continue
            # Measuring cannot be interrupted here, so a long line is left to the strict parser.
            if len(line) > _MARKS_MAX or strict_json.nesting(event) > nesting_max:
                return None
    return written, len(values)


def _count_openings(text: bytes) -> int:
    """`replace` finds a rare byte with memchr, and so several times sooner than `count` does."""
    return len(text) - len(text.replace(b"{", b"").replace(b"[", b""))


def _may_be_altered(piece: bytes, written: bytes) -> bool:
    if _ESCAPED_COLON in piece or _LONG_INTEGER in piece.translate(_DIGITS_ONLY):
        return True
    # A repeated key is dropped along with its colon, and nothing else adds or drops one.
    return written.count(b":") != piece.count(b":")


def _load(piece: bytes, is_list: bool) -> list[Any]:
    if is_list:
        values: list[Any] = orjson.loads(piece)
        return values
    if _LINE_FEED in piece and _BETWEEN_LINES.search(piece):
        return list(map(orjson.loads, filterfalse(_is_blank, io.BytesIO(piece))))
    return [orjson.loads(piece)]
