"""Translates our filters into the peers' patterns, refusing any whose meaning would change."""

from __future__ import annotations

import re
from typing import Any

from pubsub_loadgen.workloads import Filter
from pubsub_schemas.values import is_number

Pattern = dict[str, list[Any]]

_PLAIN_KEY = re.compile(r"[\w-]+")
_LOWER_BOUNDS = {"gt": ">", "ge": ">="}
_UPPER_BOUNDS = {"lt": "<", "le": "<="}


class Unavailable(Exception):
    """The peer cannot run this benchmark. The message says why."""


def for_event_ruler(constraints: Filter) -> Pattern:
    return {
        key: [_range(tests) if (text := _text(tests)) is None else text]
        for key, tests in _by_key(constraints).items()
    }


def for_quamina(constraints: Filter) -> Pattern:
    pattern = {}
    for key, tests in _by_key(constraints).items():
        if tests.keys() & {*_LOWER_BOUNDS, *_UPPER_BOUNDS}:
            raise Unavailable("it has no ranges")
        if (text := _text(tests)) is None:
            raise _untranslated()
        pattern[key] = [text]
    return pattern


def _by_key(constraints: Filter) -> dict[str, dict[str, Any]]:
    """The filter as `{field: {op: value}}`. Raises Unavailable if it does not fit that form."""
    if not constraints:
        raise _untranslated()
    tests: dict[str, dict[str, Any]] = {}
    for constraint in constraints:
        key = constraint.get("key")
        plain = isinstance(key, str) and _PLAIN_KEY.fullmatch(key) and "as" not in constraint
        if not plain or constraint["op"] in tests.setdefault(constraint["key"], {}):
            raise _untranslated()
        tests[constraint["key"]][constraint["op"]] = constraint["val"]
    return tests


def _text(tests: dict[str, Any]) -> str | dict[str, str] | None:
    """The pattern for a single `eq` or `prefix` test on text, or None for any other tests."""
    match list(tests.items()):
        case [("eq", str(text))]:
            return text
        case [("prefix", str(text))]:
            return {"prefix": text}
    return None


def _range(tests: dict[str, Any]) -> dict[str, list[Any]]:
    """Merges a field's bounds into one event-ruler range, as separate patterns would be ORed."""
    lower, upper = (
        [(sign, tests[op]) for op, sign in signs.items() if is_number(tests.get(op))]
        for signs in (_LOWER_BOUNDS, _UPPER_BOUNDS)
    )
    if len(lower) > 1 or len(upper) > 1 or len(lower + upper) != len(tests):
        raise _untranslated()
    if lower and upper and lower[0][1] >= upper[0][1]:
        raise Unavailable("it refuses a range whose ends meet or cross")
    return {"numeric": [part for bound in lower + upper for part in bound]}


def _untranslated() -> Unavailable:
    return Unavailable(
        "its harness takes only equal text, prefixes and number ranges on top-level fields"
    )
