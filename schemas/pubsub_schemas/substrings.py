"""Substring search that takes linear time on every interpreter, and can be interrupted.

On PyPy, `str.find` can take time in proportion to the product of the two lengths: 6 s for 20,000
characters in 500,000, in one call that nothing can interrupt. CPython's has been linear since 3.10.
"""

from __future__ import annotations

import sys

from pubsub_schemas.meter import CHARS_PER_STEP, UNMETERED, Meter, metered

_FIND_IS_LINEAR = sys.implementation.name == "cpython" and sys.version_info >= (3, 10)
_SHORT_CHARS = 32
_WINDOW_CHARS = 16 * 1024


def find(text: str, part: str, start: int, end: int, meter: Meter = UNMETERED) -> int:
    """As `text.find(part, start, end)`, with bounds inside the text."""
    if len(part) <= (_WINDOW_CHARS if _FIND_IS_LINEAR else _SHORT_CHARS):
        return _find_by_windows(text, part, start, end, meter)
    if len(part) > end - start:
        return -1
    start = _find_by_windows(text, part[:_SHORT_CHARS], start, end, meter)
    if start < 0 or text.startswith(part, start, end):
        return start
    return _knuth_morris_pratt(text, part, start, end, meter)


def _find_by_windows(text: str, part: str, start: int, end: int, meter: Meter) -> int:
    while True:
        stop = min(end, start + _WINDOW_CHARS + len(part))
        found = text.find(part, start, stop)
        meter.spend(1 + ((stop if found < 0 else found + len(part)) - start) // CHARS_PER_STEP)
        if found >= 0 or stop == end:
            return found
        start += _WINDOW_CHARS


def _knuth_morris_pratt(text: str, part: str, start: int, end: int, meter: Meter) -> int:
    wanted = [ord(character) for character in metered(part, meter)]
    # For each length matched, the longest shorter match that ends at the same place.
    fallbacks, matched = [0, 0], 0
    for code in wanted[1:]:
        meter.spend(1)
        while matched and code != wanted[matched]:
            matched = fallbacks[matched]
        matched += code == wanted[matched]
        fallbacks.append(matched)
    matched = 0
    for stop, character in enumerate(text[start:end], start + 1):
        meter.spend(1)
        while matched and ord(character) != wanted[matched]:
            matched = fallbacks[matched]
        matched += ord(character) == wanted[matched]
        if matched == len(wanted):
            return stop - matched
    return -1
