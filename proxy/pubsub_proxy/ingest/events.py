"""Parses the events of a publish request, and rewrites each as one line of compact JSON.

orjson is several times as fast as the strict parser, but keeps the last of a repeated key and turns
integers past 64 bits into floats, both silently. So its result is used only where neither can have
happened. Any other body, and any with a syntax error, goes to the strict parser.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import orjson

from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidEvent, TooLarge
from pubsub_schemas.limits import Limits

# A table that turns every digit into 0 and all else into NUL, so that one search finds a long run.
_DIGITS_ONLY = bytes(ord("0") if chr(byte) in "0123456789" else 0 for byte in range(256))
_LONG_INTEGER = b"0" * 19  # The fewest digits that may not fit in 64 bits.
# `_parse_fast` counts colons, and would miss an escaped one. This prefix of \u003a and \u003A also
# matches a few other escapes, which only sends them to the strict parser.
_ESCAPED_COLON = b"\\u003"
# To write a list or an object, orjson reserves about 256 bytes for each member, and it crashes if
# it cannot have them. A body with more commas than this may hold one that is too long for it.
_COMMAS_MAX = 256 * 1024

_fast_line = partial(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE)


class ParsedEvents(NamedTuple):
    lines: bytes  # One event a line.
    total: int


def parse_events(body: bytes, limits: Limits) -> ParsedEvents:
    events = _parse_fast(body, limits.max_nesting) or _parse_strict(body, limits.max_nesting)
    if len(events.lines) > (bytes_max := limits.max_event_bytes):
        for number, line in enumerate(io.BytesIO(events.lines), 1):
            if len(line) > bytes_max and len(line.rstrip()) > bytes_max:
                problem = f"it has over {bytes_max} bytes"
                raise TooLarge(
                    problem, "split it, or send a link to its bulk", field=f"event {number}"
                )
    return events


def _parse_fast(body: bytes, nesting_max: int) -> ParsedEvents | None:
    """None if the strict parser must decide."""
    if _ESCAPED_COLON in body or _LONG_INTEGER in body.translate(_DIGITS_ONLY):
        return None
    try:
        if not (values := _load(body)):
            return None
        may_be_long = len(body) > _COMMAS_MAX and body.count(b",") > _COMMAS_MAX
        events = _join(map(_strict_line if may_be_long else _fast_line, values))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError, RecursionError):
        return None
    written = events.lines
    # A repeated key is dropped along with its colon, and nothing else adds or drops one.
    if written.count(b":") != body.count(b":"):
        return None
    # Depth is costly to measure, so it is measured only where there are enough brackets.
    if written.count(b"{") + written.count(b"[") - events.total >= nesting_max:
        for event, line in zip(values, io.BytesIO(written), strict=True):
            may_be_deep = line.count(b"{") + line.count(b"[") > nesting_max
            if may_be_deep and strict_json.nesting(event) > nesting_max:
                return None
    return events


def _load(body: bytes) -> list[Any] | None:
    try:
        value = orjson.loads(body)
    except orjson.JSONDecodeError:
        values = [orjson.loads(line) for line in body.splitlines() if line]
        return values if set(map(type, values)) == {dict} else None
    values = value if isinstance(value, list) else [value]
    # Refused here, since the strict parser could take seconds to reach the same conclusion.
    if not set(map(type, values)) <= {dict}:
        raise _not_an_object(next(i for i, each in enumerate(values, 1) if type(each) is not dict))
    return values


def _parse_strict(body: bytes, nesting_max: int) -> ParsedEvents:
    text = strict_json.decode_text(body)
    if strict_json.is_list(text):
        return _join(_written(strict_json.elements(text, nesting_max)))
    # Objects may follow one another with no line break between: `curl -d @file` strips those.
    values = (value for value, _ in strict_json.scan(text, nesting_max))
    events = _join(_written(values))
    if not events.total:
        raise InvalidEvent("body", "it is empty", "send a JSON object, an array of them, or NDJSON")
    return events


def _written(values: Iterable[Any]) -> Iterator[bytes]:
    for number, value in enumerate(values, 1):
        if not isinstance(value, dict):
            raise _not_an_object(number)
        yield _strict_line(value)


def _strict_line(value: Any) -> bytes:
    return (strict_json.dumps(value) + "\n").encode()


def _join(lines: Iterable[bytes]) -> ParsedEvents:
    """Not `bytes.join`, which would hold all lines at once: orjson allocates 4 KiB or more each."""
    written = io.BytesIO()
    written.writelines(lines)
    joined = written.getvalue()
    return ParsedEvents(joined[:-1], joined.count(b"\n"))


def _not_an_object(number: int) -> InvalidEvent:
    fix = 'wrap it in one, as in {"value": ...}'
    return InvalidEvent(f"event {number}", "this is not a JSON object", fix)
