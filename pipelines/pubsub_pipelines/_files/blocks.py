"""What the readers of both formats share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._columns.column import pa, pc
from pubsub_schemas.limits import KIB
from pubsub_schemas.paths import Event

BLOCK_CHARS = 512 * KIB

_EVENTS_AT_ONCE = 4096


def in_batches(events: Iterable[Event]) -> Iterator[Batch]:
    unread = iter(events)
    while some := list(islice(unread, _EVENTS_AT_ONCE)):
        yield Batch.of_events(some)


def blocks(pieces: Iterable[str]) -> Iterator[str]:
    """Each ends with a line, unless that line is longer than a block."""
    gathered, size = [], 0
    for piece in pieces:
        gathered.append(piece)
        if (size := size + len(piece)) >= BLOCK_CHARS:
            text = "".join(gathered)
            end = text.rfind("\n") + 1 or size
            gathered, size = [text[end:]], size - end
            yield text[:end]
    if size:
        yield "".join(gathered).removesuffix("\n") + "\n"


def has(block: str, pattern: str) -> bool:
    """RE2 scans many times as fast as `re`."""
    return bool(pc.match_substring_regex(pa.scalar(block), pattern).as_py())
