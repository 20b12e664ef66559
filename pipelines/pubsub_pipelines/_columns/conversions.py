"""Converts columns to numbers, times or lower case, as a filter's `as` does.

Text in the usual formats goes through Arrow's vectorised kernels. Any other value falls back on the
function in `pubsub_schemas` that defines the conversion.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pubsub_pipelines._columns.column import MISSING, Column, as_mask, pa, pc
from pubsub_schemas.times import parse_time
from pubsub_schemas.values import Conversion, as_lowercase, as_number

# A regular expression, and the Arrow kernel that converts the strings that match it in full.
FastPath = tuple[str, Callable[[Any], Any]]

# Only years that 64 bits of nanoseconds hold: older releases of Arrow wrap the others round.
_DATE = r"(1[7-9]|2[01])\d\d-\d\d-\d\d"
_TIME_OF_DAY = r"[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_FAST_PATHS: dict[Conversion, Sequence[FastPath]] = {
    as_number: [
        (r"-?(0|[1-9]\d{0,17})", lambda texts: texts.cast(pa.int64())),
        (r"-?(0|[1-9]\d{0,17})\.\d+", lambda texts: texts.cast(pa.float64())),
    ],
    parse_time: [
        (
            rf"{_DATE}{_TIME_OF_DAY}(Z|[+-]\d\d(:?\d\d)?)",
            lambda texts: texts.cast(pa.timestamp("ns", "UTC")).cast(pa.int64()),
        ),
        (
            f"{_DATE}({_TIME_OF_DAY})?",
            lambda texts: texts.cast(pa.timestamp("ns")).cast(pa.int64()),
        ),
    ],
    as_lowercase: [(r"[\x00-\x7f]*", pc.ascii_lower)],
}


def convert(column: Column, conversion: Conversion | None) -> Column:
    """Values that do not convert become missing."""
    if conversion is None or (conversion is as_number and column.holds(int, float).all()):
        return column

    def fallback(value: Any) -> Any:
        return MISSING if (converted := conversion(value)) is None else converted

    return convert_texts(column, _FAST_PATHS[conversion], fallback)


def convert_texts(
    column: Column, fast_paths: Sequence[FastPath], fallback: Callable[[Any], Any]
) -> Column:
    """Convert each value by the first fast path that matches, or else by `fallback`.

    A fast path must give exactly what `fallback` would.
    """
    converted, left = Column.missing(len(column)), column.present()
    for pattern, kernel in fast_paths:
        fits = left & as_mask(pc.match_substring_regex(column.texts, f"^(?:{pattern})$"))
        with suppress(pa.ArrowInvalid):  # A leap second, say.
            if fits.all():
                return Column(kernel(column.texts))
            rows = np.flatnonzero(fits)
            converted = converted.replaced(rows, Column(kernel(column.texts.take(rows))))
            left &= ~fits
    rows = np.flatnonzero(left)
    return converted.replaced(rows, column.take(rows).mapped(fallback))
