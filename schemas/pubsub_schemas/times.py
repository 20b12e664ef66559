"""RFC 3339 times, as integer nanoseconds since the Unix epoch."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache

SECOND_NS = 10**9

_GRAMMAR = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)[Tt ]([01]\d|2[0-3]):([0-5]\d):([0-5]\d|60)(?:\.(\d+))?"
    r"(?:[Zz]|([+-])([01]\d|2[0-3]):([0-5]\d))?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def parse_time(text: object) -> int | None:
    """None for anything but a time. No offset means UTC; digits past the ninth are dropped."""
    match = _GRAMMAR.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        return None
    year, month, day, hour, minute, second, fraction, sign, offset_h, offset_m = match.groups("")
    try:
        days = date(int(year), int(month), int(day)).toordinal() - _EPOCH.toordinal()
    except ValueError:
        return None
    minutes = (days * 24 + int(hour)) * 60 + int(minute)
    if sign:
        minutes -= int(sign + offset_h) * 60 + int(sign + offset_m)
    return (minutes * 60 + int(second)) * SECOND_NS + int(fraction[:9].ljust(9, "0"))


def format_time(time_ns: int) -> str:
    """In UTC, to the microsecond, and of fixed width so that text order is time order."""
    seconds, microseconds = divmod(time_ns // 1000, 10**6)
    return f"{_format_seconds(seconds)}.{microseconds:06}Z"


@lru_cache(maxsize=64)  # Events of the same second come together.
def _format_seconds(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")
