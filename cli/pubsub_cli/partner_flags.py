"""The flags that name a partner's tags and values, and the time from which they count."""

import time
from typing import Any

import click

from pubsub_cli.times import absolute_time
from pubsub_schemas import strict_json
from pubsub_schemas.errors import InvalidJson
from pubsub_schemas.values import is_scalar

Values = dict[str, list[Any]]


def spell_value(name: str, value: Any) -> str:
    """The argument of `--value` that gives this value."""
    is_plain = isinstance(value, str) and _is_plain(value)
    return f"{name}={value}" if is_plain else f"{name}:={strict_json.dumps(value)}"


def _new_tags(_context: object, _option: object, tags: tuple[str, ...]) -> tuple[str, ...]:
    if any("," in tag for tag in tags):
        raise click.BadParameter("a comma does not separate tags; repeat --tag for each")
    return tags


def _values(_context: object, _option: object, pairs: tuple[str, ...]) -> Values:
    values: Values = {}
    for name, equals, text in (pair.partition("=") for pair in pairs):
        if not equals or not name.removesuffix(":"):
            raise click.BadParameter("write NAME=TEXT, or NAME:=JSON for a number")
        # No name holds a colon, so `:=` cannot be the end of one.
        read = _json_values if name.endswith(":") else _text_value
        values.setdefault(name.removesuffix(":"), []).extend(read(text))
    return values


def _text_value(text: str) -> list[Any]:
    if not _is_plain(text):
        raise click.BadParameter(
            "this text is empty, or has a comma, or a space, quote or bracket at an end; repeat "
            """--value for each value, or give exactly this text as JSON: 'NAME:="a,b"'"""
        )
    return [text]


def _is_plain(text: str) -> bool:
    """Whether the text can hardly be meant as a list or as JSON, or come from an unset variable."""
    return bool(text) and "," not in text and text == text.strip().strip("\"'[]")


def _json_values(text: str) -> list[Any]:
    try:
        value = strict_json.loads(text)
    except (InvalidJson, UnicodeError):
        raise click.BadParameter("what follows := is not JSON; for text, write NAME=TEXT") from None
    values = value if isinstance(value, list) else [value]
    if not values or not all(map(is_scalar, values)):
        raise click.BadParameter("after :=, give a string, number, boolean or null, or some in [ ]")
    return values


def _since(_context: object, _option: object, text: str) -> str:
    if text in ("now", "earliest", "null"):
        return "now" if text == "now" else "earliest"
    if (since := absolute_time(text, time.time_ns())) is None:
        raise click.BadParameter("give a time such as 2026-03-01, 2h or yesterday, or earliest")
    return since


new_tag_option = click.option(
    "--tag",
    "tags",
    metavar="TAG",
    multiple=True,
    callback=_new_tags,
    help="Puts it in the group partner:TAG. Repeatable.",
)
value_option = click.option(
    "--value",
    "values",
    metavar="NAME=V",
    multiple=True,
    callback=_values,
    help="A value in the list partner.NAME. V is always text, even 007 or 4012345000009. If your "
    "events hold a number or boolean there, write NAME:=JSON, as in dock:=7. Repeatable.",
)
since_option = click.option(
    "--since",
    metavar="TIME",
    default="now",
    show_default=True,
    callback=_since,
    help="What is added counts for events from this time on; 'earliest' for all history.",
)
