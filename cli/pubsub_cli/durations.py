"""Durations as flags take them, such as 30s, 12h or 90d."""

import math
import re

import click

UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}

_DURATION = re.compile(r"([1-9][0-9]{0,9})([smhdwy])")


def parse_seconds(duration: str) -> int | None:
    found = _DURATION.fullmatch(duration)
    return None if found is None else int(found[1]) * UNITS_S[found[2]]


def spell_seconds(duration_s: float) -> str:
    """The shortest duration that a flag takes and that is no less than this."""
    whole_s = math.ceil(duration_s)
    unit = next(each for each in "dhms" if whole_s % UNITS_S[each] == 0)
    return f"{whole_s // UNITS_S[unit]}{unit}"


def _seconds(_context: object, _option: object, duration: str | None) -> int:
    seconds = 0 if duration is None else parse_seconds(duration)
    if seconds is None:
        raise click.BadParameter("write a whole number and a unit, such as 30s, 15m, 12h or 1d")
    return seconds


every_option = click.option(
    "--every",
    "every_s",
    metavar="DURATION",
    callback=_seconds,
    help="Of each window this long, such as 10s or 1m, get only the last event for each --by.",
)
delay_option = click.option(
    "--delay",
    "delay_s",
    metavar="DURATION",
    callback=_seconds,
    help="Get each event once it is this old, such as 15m or 12h, as a policy's delay_s demands.",
)
age_option = click.option(
    "--delay",
    "delay_s",
    metavar="DURATION",
    callback=_seconds,
    help="Leave out events that are not this old, such as 15m, as a policy's delay_s demands.",
)
