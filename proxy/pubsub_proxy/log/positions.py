"""Positions in the log, as integers that sort in log order.

A position is a record's number and a count of that record's events. An event's position counts
the event itself, so being at a position means having passed everything up to and including it.
"""

from __future__ import annotations

COUNT_BITS = 24
ALL = 2**COUNT_BITS - 1  # The count that stands for the whole record.


def position_of(number: int, count: int = ALL) -> int:
    return number << COUNT_BITS | count


def split(position: int) -> tuple[int, int]:
    return position >> COUNT_BITS, position & ALL


def next_record(position: int) -> int:
    """The number of the first record that is not wholly passed."""
    return (position + 1) >> COUNT_BITS


BEGINNING = position_of(0)
