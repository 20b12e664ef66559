"""Times as flags take them: ISO 8601, a duration before now such as 2h, or a day's name."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import click

from pubsub_cli.durations import UNITS_S, parse_seconds
from pubsub_schemas.times import SECOND_NS, format_time, parse_time

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

_DAY_NS = UNITS_S["d"] * SECOND_NS
_DAYS_AGO = {"today": 0, "yesterday": 1}


def absolute_time(text: str, now_ns: int) -> str | None:
    """In ISO 8601, or None if it is no time. A day starts at midnight UTC, as a date does."""
    if (ago_s := parse_seconds(text)) is not None:
        return format_time(max(0, now_ns - ago_s * SECOND_NS))
    if text in _DAYS_AGO:
        return format_time((now_ns // _DAY_NS - _DAYS_AGO[text]) * _DAY_NS)
    if text == "now":
        return format_time(now_ns)
    return None if parse_time(text) is None else text


def time_option(*names: str, help: str) -> Callable[[CommandT], CommandT]:  # noqa: A002
    return click.option(*names, metavar="TIME", callback=_time, help=help)


def _time(_context: object, _option: object, text: str | None) -> str | None:
    if text is None:
        return None
    if (absolute := absolute_time(text, time.time_ns())) is None:
        forms = "2026-03-03, 2026-03-03T08:15+01:00, 2h for that long ago, yesterday, today or now"
        raise click.BadParameter(f"write a time such as {forms}")
    return absolute
