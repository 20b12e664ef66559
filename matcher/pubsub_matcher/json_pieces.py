"""Parses a large JSON text a piece at a time, since one call of `json.loads` cannot be suspended.

The text must be valid, as the proxy has checked.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from pubsub_schemas.link import LINE_BYTES
from pubsub_schemas.meter import Meter

_PIECE_BYTES = 8 * 1024
_BYTES_PER_STEP = 8
_TOKEN = re.compile(rb'\\.|["\[\]{},]')
_QUOTE, _COMMA, _OPEN_LIST, _OPEN_OBJECT = b'",[{'


def lines(body: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(body):
        end = body.find(b"\n", start)
        end = len(body) if end < 0 else end
        yield body[start:end]
        start = end + 1


def loads(text: bytes, meter: Meter) -> Any:
    """As `json.loads`, for a list or an object."""
    if len(text) <= LINE_BYTES:
        return _loads_at_once(text, meter)
    marks = _punctuation(text, meter)
    return _container(text, next(marks), marks, meter)


def _loads_at_once(text: bytes, meter: Meter) -> Any:
    value = json.loads(text)
    meter.spend(1 + len(text) // _BYTES_PER_STEP)
    return value


def _punctuation(text: bytes, meter: Meter) -> Iterator[int]:
    """Yields the place of each bracket, brace and comma that is not in a string."""
    in_string = False
    for token in _TOKEN.finditer(text):
        meter.spend(2)
        at = token.start()
        if text[at] == _QUOTE:
            in_string = not in_string
        elif not in_string:
            yield at


def _container(text: bytes, opening: int, marks: Iterator[int], meter: Meter) -> Any:
    """Reads up to the end of the list or object that opens there.

    Returns None if it is small, and so is best parsed in one piece with its neighbours.
    """
    is_list = text[opening] == _OPEN_LIST
    value: Any = None
    piece = member = opening + 1  # Where the unparsed members start, and where the last one does.
    for at in marks:
        if text[at] in (_OPEN_LIST, _OPEN_OBJECT):
            if (large := _container(text, at, marks, meter)) is None:
                continue
            value = _extend(value, text[piece : max(piece, member - 1)], is_list, meter)
            if is_list:
                value.append(large)
            else:
                value[json.loads(text[member:at].rstrip()[:-1])] = large
            at = next(marks)  # The comma or bracket that follows it.
            piece = at + 1
        is_end = text[at] != _COMMA
        if at - piece > _PIECE_BYTES or (is_end and value is not None):
            value = _extend(value, text[piece:at], is_list, meter)
            piece = at + 1
        if is_end:
            break
        member = at + 1
    return value


def _extend(value: Any, members: bytes, is_list: bool, meter: Meter) -> Any:
    parsed = _loads_at_once((b"[%b]" if is_list else b"{%b}") % members, meter)
    if value is None:
        return parsed
    (value.extend if is_list else value.update)(parsed)
    return value
