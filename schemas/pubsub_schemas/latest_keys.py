"""The keys by which `latest` and `every_s` keep the last event."""

from __future__ import annotations

import hashlib
from typing import Any

from pubsub_schemas.meter import CHARS_PER_STEP, UNMETERED, Meter

_KEY_CHARS_MAX = 64


def latest_keys(values: list[Any], meter: Meter = UNMETERED) -> list[str]:
    """Returns a text for each distinct scalar among an event's values at `by`.

    Two texts are equal exactly when filters call their values equal. A hash such as `shard_key`
    will not do, since a collision would drop another key's event.
    """
    keys: dict[str, None] = {}
    for value in values:
        meter.spend(4 + (len(value) // CHARS_PER_STEP if type(value) is str else 0))
        if isinstance(value, str):
            keys[f'"{value}'] = None
        elif type(value) is float:
            keys[str(int(value)) if value.is_integer() else repr(value)] = None
        elif not isinstance(value, dict):
            keys[str(value)] = None
    return list(keys)


def shortened(key: str) -> str:
    """Returns the hash of a long key, which bounds what the proxy keeps of it."""
    if len(key) <= _KEY_CHARS_MAX:
        return key
    return "#" + hashlib.blake2s(key.encode()).hexdigest()  # No key starts with that sign.
