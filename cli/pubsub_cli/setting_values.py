"""Reads the value of one setting, and checks it against the type of its field."""

from __future__ import annotations

import sys
from dataclasses import Field
from datetime import date, time
from pathlib import Path
from typing import Any

import click

from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson, InvalidSetting

TEXTS, TABLES = "tuple[str, ...]", "tuple[dict[str, Any], ...]"
# An empty one, as from a shell variable that is not set, must not pass for "attest nothing".
DEMANDS = frozenset({"mrenclave", "matcher_mrenclave", "settings_digest", "cas", "cas_ca_key"})


def is_number(field: Field[Any]) -> bool:
    return str(field.type).startswith("int")


def from_text(field: Field[Any], text: str, place: str) -> Any:
    value: Any = text
    if is_number(field) or field.type == "bool":
        try:
            value = int(text) if is_number(field) else click.BOOL.convert(text, None, None)
        except (ValueError, click.BadParameter):
            value = text
    elif field.type == TABLES or (field.type == TEXTS and text.startswith('["')):
        try:
            value = strict_json.loads(text)
        except InvalidJson as error:
            raise InvalidSetting(place, "this is not JSON", f"see {error.field}") from None
    elif field.type == TEXTS:
        value = [part.strip() for part in text.split(",") if part.strip()]
    return check(field, value, place)


def check(field: Field[Any], value: Any, place: str) -> Any:
    def expect(holds: bool, what: str) -> None:
        if not holds:
            raise InvalidSetting(place, "this value does not suit the setting", f"give {what}")

    if field.type == "int | str" and type(value) is str:
        return value
    if is_number(field):
        low, high = field.metadata["low"], field.metadata["high"]
        bounds = f"from {low} to {high}" if high < 2**62 else f"of {low} or more"
        expect(type(value) is int and low <= value <= high, f"a whole number {bounds}")
    elif field.type == "bool":
        expect(type(value) is bool, "true or false")
    elif field.type == TEXTS:
        expect(type(value) is list and all(type(v) is str for v in value), "a list of strings")
        expect(bool(value) or field.name not in DEMANDS, "a measurement")
        return tuple(value)
    elif field.type == TABLES:
        expect(type(value) is list and all(type(v) is dict for v in value), "a list of tables")
        return tuple(_as_json(table, place) for table in value)
    else:
        expect(type(value) is str and value != "", "a string")
    return Path(value).expanduser() if "Path" in str(field.type) else value


def _as_json(value: Any, place: str) -> Any:
    """TOML has times, which policies take as text, and NaN, which nothing takes."""
    if isinstance(value, dict):
        return {name: _as_json(child, place) for name, child in value.items()}
    if isinstance(value, list):
        return [_as_json(child, place) for child in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, int | float) and not abs(value) <= sys.float_info.max:
        raise InvalidSetting(place, "a number is not finite", "give one within float64's range")
    return value
