"""Substring search that takes linear time on every interpreter.

On PyPy, `str.find` can take time in proportion to the product of the two lengths: 6 s for 20,000
characters in 500,000, in one call that nothing can interrupt. CPython's has been linear since 3.10.
"""

from __future__ import annotations

import sys

_FIND_IS_LINEAR = sys.implementation.name == "cpython" and sys.version_info >= (3, 10)
_SHORT_CHARS = 32


def find(text: str, part: str, start: int, end: int) -> int:
    """As `text.find(part, start, end)`, with bounds inside the text."""
    if _FIND_IS_LINEAR or len(part) <= _SHORT_CHARS:
        return text.find(part, start, end)
    if len(part) > end - start:
        return -1
    start = text.find(part[:_SHORT_CHARS], start, end)
    if start < 0 or text.startswith(part, start, end):
        return start
    return _knuth_morris_pratt(text, part, start, end)


def _knuth_morris_pratt(text: str, part: str, start: int, end: int) -> int:
    wanted = [ord(character) for character in part]
    # For each length matched, the longest shorter match that ends at the same place.
    fallbacks, matched = [0, 0], 0
    for code in wanted[1:]:
        while matched and code != wanted[matched]:
            matched = fallbacks[matched]
        matched += code == wanted[matched]
        fallbacks.append(matched)
    matched = 0
    for stop, character in enumerate(text[start:end], start + 1):
        while matched and ord(character) != wanted[matched]:
            matched = fallbacks[matched]
        matched += ord(character) == wanted[matched]
        if matched == len(wanted):
            return stop - matched
    return -1
