"""An endless source of request bodies, made by cycling through a pool of events.

Each event gains a `seq` field, from which the subscriber can tell its request and its index in that
request. The pool is serialised once. Only the request number differs from one cycle to the next, so
building a body costs a single `join`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import orjson

from pubsub_loadgen.workloads import Event

T = TypeVar("T")

SEQ = "seq"
BATCH_MAX = 5000  # This many events of the widest workload still fit in one request.

_INDEX_DIGITS = 4
SEQ_STRIDE = 10**_INDEX_DIGITS  # seq = request * SEQ_STRIDE + index
_PLACEHOLDER = b"\0"  # A placeholder for the request number. JSON text never has this byte.


def in_batches(pool: Sequence[T], batch: int) -> list[list[T]]:
    """Splits the pool into equal batches, filling up the last from the start of the pool."""
    starts = range(0, len(pool), batch)
    return [[pool[(start + index) % len(pool)] for index in range(batch)] for start in starts]


class RequestSource:
    """Numbers requests from 1: `seq` starts with that number, and JSON allows no leading zero."""

    def __init__(self, events: Sequence[Event], batch: int) -> None:
        if not 1 <= batch <= BATCH_MAX:
            raise ValueError(f"a batch has 1 to {BATCH_MAX} events")
        self._bodies = [
            b"\n".join(map(_numbered, range(batch), lines)).split(_PLACEHOLDER)
            for lines in in_batches(list(map(orjson.dumps, events)), batch)
        ]

    def body(self, request: int) -> bytes:
        """The NDJSON body of the request with this number."""
        return (b"%d" % request).join(self._bodies[(request - 1) % len(self._bodies)])


def _numbered(index: int, line: bytes) -> bytes:
    """Inserts `seq` as the first field of a serialised event, with the request number left open."""
    return b'{"%b":%b%0*d,%b' % (SEQ.encode(), _PLACEHOLDER, _INDEX_DIGITS, index, line[1:])
