"""Edits the text of a config.toml for its new folder, and keeps its comments."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress

from pubsub_schemas.errors import InvalidSetting


def without_settings(text: str, names: Collection[str]) -> str:
    for name in names:
        if name in (document := tomllib.loads(text)):
            del document[name]
            text = _without_line(text, name, document)
    return text


def with_setting(text: str, name: str, value: str) -> str:
    """Adds the setting at the top, since in TOML a line after a table's heading is part of it."""
    return f"{name} = {json.dumps(value, ensure_ascii=False)}\n{text}"


def texts_in(value: object) -> Iterator[str]:
    """Every string of a parsed config.toml, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from texts_in(child)


def _without_line(text: str, name: str, wanted: dict[str, object]) -> str:
    """Tries each line that has the name, since it may also be in a comment, string or table."""
    lines = text.split("\n")
    for i in (i for i, line in enumerate(lines) if name in line):
        shorter = "\n".join(lines[:i] + lines[i + 1 :])
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(shorter) == wanted:
                return shorter
    raise InvalidSetting(f"config.toml: {name}", "it cannot be left out", "write it on one line")
