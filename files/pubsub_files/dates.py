"""Rewrites dates such as 31.01.2026 in ISO 8601, which filters can compare."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

# A format is checked by writing this date and reading it back. Its parts all differ, and its hour
# is after noon, so a format that confuses two parts fails the check.
_EXAMPLE = datetime(2026, 1, 31, 13, 45, 56, tzinfo=UTC)
_EXAMPLE_CLOCKS = {(0, 0), (13, 0), (13, 45)}
_SERIAL = re.compile(r"[0-9]{3,6}([.,][0-9]+)?")
_SERIAL_EPOCH = datetime(1899, 12, 30)  # noqa: DTZ001 (a spreadsheet has no zones)


class SerialDates:
    """Days as a spreadsheet counts them, which a cell shows once it has lost its date format."""

    example = "46053"

    def to_iso(self, text: str) -> str | None:
        found = _SERIAL.fullmatch(text)
        if found is None:
            return None
        read = _SERIAL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
        return read.isoformat() if found[1] else read.date().isoformat()


class DatePattern:
    """A format in the directives of `strptime`. Raises ValueError if it cannot give a date."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        if "%Z" in pattern:  # `strptime` takes some names of zones, and then ignores them.
            raise ValueError("names of zones (%Z) are not read; use %z for an offset")
        self.example = _EXAMPLE.strftime(pattern)
        read = self._parse(self.example)
        if read is None or read.date() != _EXAMPLE.date():
            raise ValueError("this does not give a year, month and day; write it like %d.%m.%Y")
        if (read.hour, read.minute) not in _EXAMPLE_CLOCKS:
            raise ValueError("this does not give the hour; write %H:%M, or %I:%M %p")
        self._has_time = bool(read.hour or read.tzinfo)

    def to_iso(self, text: str) -> str | None:
        read = self._parse(text)
        if read is None:
            return None
        return read.isoformat() if self._has_time else read.date().isoformat()

    def _parse(self, text: str) -> datetime | None:
        with suppress(ValueError, re.error):  # The second is for a repeated directive.
            return datetime.strptime(text, self._pattern)  # noqa: DTZ007 (%z is the user's choice)
        return None


# `to_iso` gives None for text that does not fit the format.
DateFormat = SerialDates | DatePattern


def parse_date_format(text: str) -> DateFormat:
    """Raises ValueError, with the problem and its fix."""
    return SerialDates() if text == "serial" else DatePattern(text)
