"""Checks shared by everything that reads a JSON object from a user."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pubsub_schemas.errors import Invalid

_PLAIN_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,31}")


def member(place: str, name: str) -> str:
    """The place of a member. `place` is empty at the top of a request body."""
    return f"{place}.{name}" if place else name


def quotable(name: str) -> str:
    """A mistyped field name is worth showing; anything longer or stranger may be data."""
    return name if _PLAIN_WORD.fullmatch(name) else "(unprintable)"


def check_object(
    value: object,
    place: str,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    error: type[Invalid] = Invalid,
) -> dict[str, Any]:
    """An object with the required fields and no unknown one: a typo is never skipped."""
    if not isinstance(value, dict):
        names = ", ".join([*required, *optional])
        raise error(place or "body", "this is not an object", f"give one, with the fields {names}")
    for name in value:
        if name not in required and name not in optional:
            names = ", ".join([*required, *optional])
            raise error(member(place, quotable(name)), "unknown field", f"use only {names}")
    for name in required:
        if name not in value:
            raise error(member(place, name), "this field is missing", "add it")
    return value


def take_answer_fields(document: object, informative: Sequence[str] = ()) -> object:
    """Removes what the broker adds to an item in an answer, so that the answer can be put back.

    Gives its `etag`, which is a precondition of the write, or None. Its `warnings`, and the fields
    named as `informative`, mean nothing in a request.
    """
    if not isinstance(document, dict):
        return None
    for name in ("warnings", *informative):
        document.pop(name, None)
    return document.pop("etag", None)
