"""Parses JSON strictly, so that a text has exactly one meaning.

Parsers disagree on repeated keys, NaN, numbers past float64's range and half surrogate pairs. A
policy must be checked against the very event that a subscriber's parser will see, so all of these
are refused.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from pubsub_schemas.errors import InvalidJson
from pubsub_schemas.meter import UNMETERED, Meter, metered
from pubsub_schemas.values import NUMBER_GRAMMAR, parse_number

NESTING_MAX = 256

_NODES_A_STEP = 1024
_NODES_AT_ONCE = 12_000  # Writing so many takes a few milliseconds, if all are fractions.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # It starts with the mark of UTF-16, so it comes first.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_BLANK = re.compile(r"[^ \t\r\n]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_TOKEN = re.compile(
    r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*")(?P<colon>[ \t\r\n]*:)?'
    rf"|(?P<open>[\[{{])|(?P<close>[\]}}])|(?P<number>{NUMBER_GRAMMAR})|NaN|-?Infinity"
)


class _Refused(Exception):
    """Raised by the parser's hooks. They know no position, so `_locate` then finds it."""


def encoding_of(start: bytes) -> str:
    """Returns the encoding that the byte-order mark at the start of a text names, or else UTF-8."""
    return next((name for mark, name in _BYTE_ORDER_MARKS if start.startswith(mark)), "utf-8")


def decode_text(data: bytes) -> str:
    encoding = encoding_of(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        raise _fault(before, len(before), "invalid Unicode", "save the text as UTF-8") from None


def loads(data: bytes | str, nesting_max: int = NESTING_MAX, meter: Meter = UNMETERED) -> Any:
    """The one value that the text holds."""
    text = data if isinstance(data, str) else decode_text(data)
    found = scan(text, nesting_max, 0, meter)
    first = next(found, None)
    if first is None:
        raise _fault(text, 0, "there is no JSON here", "send one JSON value")
    for _, offset in found:
        raise _more_follows(text, offset)
    return first[0]


def scan(
    text: str, nesting_max: int = NESTING_MAX, start: int = 0, meter: Meter = UNMETERED
) -> Iterator[tuple[Any, int]]:
    """Each value of a text that holds any number of them, with the offset where it starts."""
    end, decoder = start, _decoder(meter)
    while found := _NOT_BLANK.search(text, end):
        value, end = _value_at(text, found.start(), nesting_max, decoder, meter)
        yield value, found.start()


def is_list(text: str) -> bool:
    return text.startswith("[", _past_blanks(text, 0))


def elements(
    text: str, nesting_max: int = NESTING_MAX, start: int = 0, meter: Meter = UNMETERED
) -> Iterator[Any]:
    """The elements of a text that `is_list`, one at a time. The list does not count as a level.

    `start`, unless it is 0, is the offset of the first element that is wanted.
    """
    at, decoder = start or _past_blanks(text, _past_blanks(text, 0) + 1), _decoder(meter)
    more = not text.startswith("]", at)
    while more:
        value, end = _value_at(text, at, nesting_max, decoder, meter)
        yield value
        at = _past_blanks(text, end)
        if more := text.startswith(",", at):
            at = _past_blanks(text, at + 1)
    if not text.startswith("]", at):
        raise _not_json(text, at, "expecting ',' delimiter")
    if found := _NOT_BLANK.search(text, at + 1):
        raise _more_follows(text, found.start())


def nesting(value: Any, meter: Meter = UNMETERED) -> int:
    """How many objects and lists lie inside one another; 1 for a flat object."""
    depth, level = 0, [value]
    while True:
        containers = []
        for start in range(0, len(level), _NODES_A_STEP):
            some = level[start : start + _NODES_A_STEP]
            meter.spend(len(some))
            containers += [node for node in some if isinstance(node, (dict, list))]
        if not containers:
            return depth
        depth, level = depth + 1, []
        for node in containers:
            meter.spend(1)
            level += node.values() if isinstance(node, dict) else node


def dumps(value: Any, *, sort_keys: bool = False, meter: Meter = UNMETERED) -> str:
    """Compact, and on one line."""
    # `encode` is several times as fast as `iterencode`, but no other thread runs until it is done.
    if meter is UNMETERED or _is_small(value):
        return _ENCODERS[sort_keys].encode(value)
    return "".join(metered(_ENCODERS[sort_keys].iterencode(value), meter))


def _is_small(value: Any) -> bool:
    nodes = [value]
    for node in nodes:
        if isinstance(node, (dict, list)):
            if len(nodes) + len(node) > _NODES_AT_ONCE:
                return False
            nodes += node.values() if isinstance(node, dict) else node
    return True


def _past_blanks(text: str, start: int) -> int:
    found = _NOT_BLANK.search(text, start)
    return found.start() if found else len(text)


def _value_at(
    text: str, start: int, nesting_max: int, decoder: json.JSONDecoder, meter: Meter
) -> tuple[Any, int]:
    """The value, and the offset of its end."""
    try:
        value, end = decoder.raw_decode(text, start)
        if _SURROGATE_ESCAPE.search(text, start, end) or _SURROGATE.search(text, start, end):
            _check_text(dumps(value, meter=meter))
        may_be_deep = text.count("{", start, end) + text.count("[", start, end) > nesting_max
        if may_be_deep and nesting(value, meter) > nesting_max:
            raise _Refused
    except json.JSONDecodeError as error:
        raise _not_json(text, error.pos, error.msg.removesuffix(" at").lower()) from None
    except (_Refused, RecursionError):
        raise _locate(text, start, nesting_max, meter) from None
    return value, end


def _new_decoder(meter: Meter) -> json.JSONDecoder:
    def to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        meter.spend(4 + len(pairs))
        made = dict(pairs)
        if len(made) != len(pairs):
            raise _Refused
        return made

    def to_number(text: str) -> Any:
        meter.spend(4)
        number = parse_number(text)
        if number is None:
            raise _Refused
        return number

    return json.JSONDecoder(
        object_pairs_hook=to_object,
        parse_int=to_number,
        parse_float=to_number,
        parse_constant=_constant,
    )


def _constant(_name: str) -> Any:
    raise _Refused


def _check_text(text: str) -> None:
    if _SURROGATE.search(text):
        raise _Refused


_ENCODERS = {
    each: json.JSONEncoder(
        ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=each
    )
    for each in (False, True)
}
_UNMETERED_DECODER = _new_decoder(UNMETERED)


def _decoder(meter: Meter) -> json.JSONDecoder:
    return _UNMETERED_DECODER if meter is UNMETERED else _new_decoder(meter)


def _locate(text: str, start: int, nesting_max: int, meter: Meter) -> InvalidJson:
    """The first fault from `start` on. The text is well formed up to there."""
    open_keys: list[set[str]] = []
    for token in metered(_TOKEN.finditer(text, start), meter, 8):
        fault = None
        if token["open"]:
            open_keys.append(set())
            if len(open_keys) > nesting_max:
                fault = (
                    "objects and lists are nested too deeply",
                    f"flatten them to {nesting_max} levels",
                )
        elif token["close"]:
            open_keys.pop()
        elif token["number"]:
            if parse_number(token["number"]) is None:
                fault = "this number is past the range of float64", "send it as a string"
        elif not token["string"]:
            fault = "JSON has no NaN or Infinity", "send null, or leave the field out"
        elif _SURROGATE.search(string := json.loads(token["string"])):
            fault = "invalid Unicode: half of a surrogate pair", "send whole characters"
        elif token["colon"]:
            if string in open_keys[-1]:
                fault = "this key is repeated in its object", "keep one, or make it a list"
            open_keys[-1].add(string)
        if fault:
            return _fault(text, token.start(), *fault)
    raise AssertionError("the parser refused text in which there is no fault")


def _not_json(text: str, offset: int, why: str) -> InvalidJson:
    fix = "check the quotes, commas and brackets here"
    return _fault(text, offset, f"this is not JSON ({why})", fix)


def _more_follows(text: str, offset: int) -> InvalidJson:
    return _fault(text, offset, "more follows the first value", "send one JSON value")


def _fault(text: str, offset: int, problem: str, fix: str) -> InvalidJson:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return InvalidJson(f"line {line}, column {column}", problem, fix)
