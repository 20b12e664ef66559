"""An endless series of requests, cut from a pool of events that is serialised once.

Each event gains a `seq`, which tells the subscriber its request and its place in it. The request's
number is all that differs from one round of the pool to the next, so a body costs one `join`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import orjson

from pubsub_loadgen.workloads import Event

T = TypeVar("T")

SEQ = "seq"
BATCH_MAX = 5000  # Of the widest workload's events, this many fit a request.

_PLACE_DIGITS = 4
PLACES = 10**_PLACE_DIGITS  # seq = request * PLACES + place
_NUMBER = b"\0"  # Stands for the request's number. JSON text never holds this byte.


def in_batches(pool: Sequence[T], batch: int) -> list[list[T]]:
    """The last batch is filled up from the pool's start."""
    starts = range(0, len(pool), batch)
    return [[pool[(start + place) % len(pool)] for place in range(batch)] for start in starts]


class Tape:
    """Requests are numbered from 1, since a JSON number cannot start with a zero."""

    def __init__(self, events: Sequence[Event], batch: int) -> None:
        if not 1 <= batch <= BATCH_MAX:
            raise ValueError(f"a batch has 1 to {BATCH_MAX} events")
        self._bodies = [
            b"\n".join(map(_numbered, range(batch), lines)).split(_NUMBER)
            for lines in in_batches(list(map(orjson.dumps, events)), batch)
        ]

    def body(self, request: int) -> bytes:
        """NDJSON."""
        return (b"%d" % request).join(self._bodies[(request - 1) % len(self._bodies)])


def _numbered(place: int, line: bytes) -> bytes:
    return b'{"%b":%b%0*d,%b' % (SEQ.encode(), _NUMBER, _PLACE_DIGITS, place, line[1:])
