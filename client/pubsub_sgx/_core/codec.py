"""JSON at orjson's speed, without the changes that orjson makes to values.

It reads an integer past 64 bits as a float, refuses to write one, and writes NaN as null. Each
direction has a cheap test for those cases, and a slower, exact path behind it.
"""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from enum import Enum
from typing import Any
from uuid import UUID

import orjson

from pubsub_sgx._errors import InputError

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
# The shortest literals that can lie outside orjson's range of -2**63 to 2**64 - 1.
_LONG_POSITIVE = b"0" * 20
_LONG_NEGATIVE = b"-" + b"0" * 19
# Under orjson's own limit, and far over the broker's default.
_DEPTH_MAX = 250
_FLOAT64_BITS_MAX = 1024


def decode(text: bytes) -> Any:
    """Read JSON from the broker. Raises ValueError if it is not JSON."""
    shape = text.translate(_DIGITS_TO_ZERO)
    if _LONG_POSITIVE in shape or _LONG_NEGATIVE in shape:
        return json.loads(text)
    return orjson.loads(text)


def encode(value: object) -> bytes:
    """Write a value exactly, or raise InputError."""
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATACLASS)
        # A null that stands for NaN does not read back as what was written.
        if b"null" not in text or (type(value) is dict and _reads_back(text, value)):
            return text
    exact = _exact(value, depth=0)
    with suppress(orjson.JSONEncodeError):
        return orjson.dumps(exact)
    # Raised out here so that orjson's error, which holds the text, is not its context.
    raise InputError("a string is not valid Unicode, or a time cannot be written in RFC 3339")


def encode_event(event: object) -> bytes:
    if type(event) is not dict and not isinstance(event, Mapping):
        raise InputError(f"an event must be a dict, not {type(event).__name__}")
    return encode(event)


def _reads_back(text: bytes, value: object) -> bool:
    return bool(orjson.loads(text) == value)


def _exact(value: object, depth: int) -> object:
    """Copy a value into a form that orjson writes faithfully."""
    if depth > _DEPTH_MAX:
        raise InputError(f"a value is nested over {_DEPTH_MAX} deep, or contains itself")
    if isinstance(value, Enum):
        return _exact(value.value, depth + 1)
    if value is None or isinstance(value, str | bool | date | time | UUID):
        return value
    if isinstance(value, int):
        if value.bit_length() > _FLOAT64_BITS_MAX:
            raise InputError("an integer is past float64's range; send it as a string")
        return orjson.Fragment(int.__repr__(value))
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InputError("JSON has no NaN or Infinity; use None, or leave the field out")
        return float(value)
    if isinstance(value, Mapping):
        if any(type(key) is not str for key in value):
            raise InputError("a key is not a plain string; convert it with str()")
        return {key: _exact(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_exact(item, depth + 1) for item in value]
    raise InputError(
        f"JSON has no {type(value).__name__}; convert it to a dict, list, string or number"
    )
