"""Nested events as flat ones, for subscribers whose filters know no paths."""

from collections.abc import Callable
from typing import Any

import flatten_json

from pubsub_sgx._core import codec
from pubsub_sgx._errors import InputError


def encoder(flat: bool) -> Callable[[object], bytes]:
    return (lambda event: codec.encode(flatten(event))) if flat else codec.encode_event


def flatten(event: object) -> dict[str, Any]:
    """`{"a": {"b": [1]}}` as `{"a_b_0": 1}`. Raises InputError rather than lose a value."""
    # flatten_json descends only into plain dicts, and would follow a cycle for ever.
    plain = codec.decode(codec.encode_event(event))
    flat = {str(key): value for key, value in flatten_json.flatten(plain).items()}
    if plain and len(flat) != _count_values(plain):
        problem = 'two fields would get the same flat key, as {"a": {"b": 1}, "a_b": 2} do'
        raise InputError(f"{problem}; rename one, or do not flatten")
    return flat


def _count_values(value: object) -> int:
    if value and isinstance(value, dict | list):
        return sum(map(_count_values, value.values() if isinstance(value, dict) else value))
    return 1
