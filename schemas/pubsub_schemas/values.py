"""JSON values as filters see them: types that never mix, and the conversions behind `as`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Hashable
from typing import Any, Union

from pubsub_schemas.meter import CHARS_PER_STEP, UNMETERED, Meter
from pubsub_schemas.times import parse_time

Number = Union[int, float]

# Gives None for a value that does not convert.
Conversion = Callable[[Any], Any]

NUMBER_GRAMMAR = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"

_NUMBER = re.compile(NUMBER_GRAMMAR)
_INTEGER_CHARS_MAX = len(str(-int(sys.float_info.max)))
# Python hashes numbers modulo 2**61 - 1. With larger ones, a user could choose values that all
# collide, and make building a set take seconds.
_PLAIN_NUMBER_MAX = 2**61 - 1
_CONVERSION_STEPS = 8
_TRUE, _FALSE, _OBJECT = object(), object(), object()


def is_number(value: object) -> bool:
    return type(value) is float or type(value) is int


def is_scalar(value: object) -> bool:
    """Whether JSON can hold it. Filters come from TOML too, which has dates, `inf` and `nan`."""
    if isinstance(value, (int, float)):
        return abs(value) <= sys.float_info.max
    return value is None or isinstance(value, str)


def equality_key(value: Any) -> Hashable:
    """Returns a key that is equal for two values exactly when filters call them equal.

    The value itself will not do, since Python has `True == 1`. A very large number's key is its
    digits, as bytes.
    """
    if type(value) is bool:
        return _TRUE if value else _FALSE
    if is_number(value) and not -_PLAIN_NUMBER_MAX < value < _PLAIN_NUMBER_MAX:
        return b"%d" % value
    return _OBJECT if type(value) is dict else value


def value_of_key(key: Hashable) -> Any:
    """Returns a scalar that has this `equality_key`."""
    if key is _TRUE or key is _FALSE:
        return key is _TRUE
    return int(key) if isinstance(key, bytes) else key


def parse_number(text: str) -> Number | None:
    """The value of text in JSON's number grammar, or None if it is past float64's range."""
    number: Number
    if "." in text or "e" in text or "E" in text:
        number = float(text)
    elif len(text) <= _INTEGER_CHARS_MAX:
        number = int(text)
    else:
        return None
    return number if abs(number) <= sys.float_info.max else None


def as_number(value: Any) -> Any:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return parse_number(value)
    return value if is_number(value) else None


def as_lowercase(value: Any) -> str | None:
    # Greek's final sigma depends on what follows, so a prefix would not lower as its word does.
    return value.lower().replace("ς", "σ") if isinstance(value, str) else None


CONVERSIONS: dict[str, Conversion] = {
    "number": as_number,
    "time": parse_time,
    "lowercase": as_lowercase,
}


def convert_all(
    values: list[Any], conversion: Conversion | None, meter: Meter = UNMETERED
) -> list[Any]:
    if conversion is None:
        return values
    converted = []
    for value in values:
        meter.spend(_CONVERSION_STEPS + (len(value) // CHARS_PER_STEP if type(value) is str else 0))
        if (result := conversion(value)) is not None:
            converted.append(result)
    return converted


class DistinctValues(list[Any]):
    """Values without their repeats, which no constraint but `within` and `any` can tell apart."""

    def __init__(self, values: list[Any], meter: Meter) -> None:
        self.keys: set[Hashable] = set()  # The `equality_key` of each.
        for value in values:
            meter.spend(2)
            if (key := equality_key(value)) not in self.keys:
                self.keys.add(key)
                self.append(value)
