"""Checks shared by everything that reads a JSON object from a user.

A `place` is where a value lies in the request, such as `filter[0].op`. Errors name it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pubsub_schemas.errors import Invalid

_PLAIN_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,31}")


def member(place: str, name: str) -> str:
    """Returns the place of an object's member. `place` is empty at the top of a request body."""
    return f"{place}.{name}" if place else name


def quotable(name: str) -> str:
    """Returns the name if an error may quote it. A long or odd one may be a user's data."""
    return name if _PLAIN_WORD.fullmatch(name) else "(unprintable)"


def check_object(
    value: object,
    place: str,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    error: type[Invalid] = Invalid,
) -> dict[str, Any]:
    """Requires an object with all the required fields and no unknown one, so typos are caught."""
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
    """Removes the fields that only responses have, so that an item can be read, edited and PUT.

    Returns its `etag`, which is a precondition of the write, or None. Its `warnings`, and the
    fields named as `informative`, mean nothing in a request.
    """
    if not isinstance(document, dict):
        return None
    for name in ("warnings", *informative):
        document.pop(name, None)
    return document.pop("etag", None)
