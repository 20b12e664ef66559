"""Reads the events of a publish request, and writes each again as compact JSON.

orjson is several times as fast as the strict parser, but keeps the last of a repeated key and turns
integers past 64 bits into floats, both silently. So its result is used only where neither can have
happened. All else, and every fault, goes to the strict parser.
"""

from __future__ import annotations

from typing import Any

import orjson

from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidEvent, TooLarge
from pubsub_schemas.limits import Limits

_DIGITS_ONLY = bytes(ord("0") if chr(byte) in "0123456789" else 0 for byte in range(256))
_LONG_INTEGER = b"0" * 19  # The shortest that may not fit.
_ESCAPED_COLON = b"\\u003"  # Or one of its neighbours, which does no harm.


def parse_events(body: bytes, limits: Limits) -> list[bytes]:
    lines = _parse_fast(body, limits.max_nesting)
    if lines is None:
        lines = _parse_strict(body, limits.max_nesting)
    if max(map(len, lines), default=0) > limits.max_event_bytes:
        number = next(i for i, line in enumerate(lines, 1) if len(line) > limits.max_event_bytes)
        problem = f"it has over {limits.max_event_bytes} bytes"
        raise TooLarge(problem, "split it, or send a link to its bulk", field=f"event {number}")
    return lines


def _parse_fast(body: bytes, nesting_max: int) -> list[bytes] | None:
    if _ESCAPED_COLON in body or _LONG_INTEGER in body.translate(_DIGITS_ONLY):
        return None
    try:
        events = _load(body)
        lines = list(map(orjson.dumps, events))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    written = b"".join(lines)
    # A repeated key is dropped along with its colon, and nothing else adds or drops one.
    if set(map(type, events)) != {dict} or written.count(b":") != body.count(b":"):
        return None
    if written.count(b"{") + written.count(b"[") - len(lines) >= nesting_max:
        for event, line in zip(events, lines, strict=True):
            may_be_deep = line.count(b"{") + line.count(b"[") > nesting_max
            if may_be_deep and strict_json.nesting(event) > nesting_max:
                return None
    return lines


def _load(body: bytes) -> list[Any]:
    try:
        value = orjson.loads(body)
    except orjson.JSONDecodeError:
        return [orjson.loads(line) for line in body.splitlines() if line]
    return value if isinstance(value, list) else [value]


def _parse_strict(body: bytes, nesting_max: int) -> list[bytes]:
    # Objects may follow one another with no line break between: `curl -d @file` strips those.
    text = strict_json.decode_text(body)
    is_array = text.lstrip().startswith("[")
    if is_array:
        events = strict_json.loads(text, nesting_max + 1)
    else:
        events = [event for event, _ in strict_json.scan(text, nesting_max)]
    if not events and not is_array:
        raise InvalidEvent("body", "it is empty", "send a JSON object, an array of them, or NDJSON")
    for number, event in enumerate(events, 1):
        if not isinstance(event, dict):
            fix = 'wrap it in one, as in {"value": ...}'
            raise InvalidEvent(f"event {number}", "this is not a JSON object", fix)
    return [strict_json.dumps(event).encode() for event in events]
