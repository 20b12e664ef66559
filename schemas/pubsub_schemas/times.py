"""ISO 8601 times, as integer nanoseconds since the Unix epoch."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache

SECOND_NS = 10**9

_GRAMMAR = re.compile(
    r"""
    (?!\d+\Z)  # Digits alone are an id or a Unix time far more often than a date.
    (\d{4}) (?P<extended>-)? (\d\d) (?(extended)-) (\d\d)
    (?:
        [Tt ] ([01]\d|2[0-3]) (?(extended):) ([0-5]\d)
        (?: (?(extended):) ([0-5]\d|60) (?:[.,](\d+))? )?
        (?: [Zz] | ([+-]) ([01]\d|2[0-3]) (?::?([0-5]\d))? )?
    )?
    """,
    re.ASCII | re.VERBOSE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def parse_time(text: object) -> int | None:
    """None for anything but a calendar date, with or without a time of day.

    Both the extended form (`2026-03-02T10:30:00Z`) and the basic one (`20260302T103000Z`) are read.
    Whatever is left off is zero, so no offset means UTC. Digits past the nanosecond are dropped.
    """
    match = _GRAMMAR.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        return None
    parts = match.groups("0")
    year, _, month, day, hour, minute, second, fraction, sign, offset_h, offset_m = parts
    try:
        days = date(int(year), int(month), int(day)).toordinal() - _EPOCH.toordinal()
    except ValueError:
        return None
    minutes = (days * 24 + int(hour)) * 60 + int(minute)
    if sign in "+-":
        minutes -= int(sign + offset_h) * 60 + int(sign + offset_m)
    return (minutes * 60 + int(second)) * SECOND_NS + int(fraction[:9].ljust(9, "0"))


def format_time(time_ns: int) -> str:
    """In UTC, to the microsecond, and of fixed width so that text order is time order."""
    seconds, microseconds = divmod(time_ns // 1000, 10**6)
    return f"{_format_seconds(seconds)}.{microseconds:06}Z"


@lru_cache(maxsize=64)  # Events of the same second come together.
def _format_seconds(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")
