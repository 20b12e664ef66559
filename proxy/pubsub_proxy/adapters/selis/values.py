"""Typed values: SELIS clients send a value as text, with the type to read it as."""

from __future__ import annotations

from typing import Any

from pubsub_schemas.errors import Invalid
from pubsub_schemas.values import as_number

Scalar = str | bool | int | float

_BOOLEANS = {"true": True, "false": False}


def typed_value(item: dict[str, Any], place: str, error: type[Invalid]) -> Scalar:
    """The `val` of a rule or of a publication's member, converted to its `type` if it has one."""
    val, kind = item["val"], item.get("type")
    if not isinstance(val, Scalar):
        raise error(f"{place}.val", "this is not a value", "give a string, number or boolean")
    value: Scalar | None
    match kind:
        case None | "":
            value = val
        case "string":
            value = val if isinstance(val, str) else str(val).lower()
        case "int" | "float":
            value = as_number(val)
        case "boolean":
            value = _BOOLEANS.get(str(val).lower())
        case _:
            raise error(f"{place}.type", "unknown type", "use string, int, float or boolean")
    if value is None:
        fix = 'write one like "true"' if kind == "boolean" else 'write one like "20" or "1.5"'
        raise error(f"{place}.val", f"this is not a value of the type {kind}", fix)
    return value
