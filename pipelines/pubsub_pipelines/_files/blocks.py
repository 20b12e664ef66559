"""Cuts text into blocks of whole lines, for the fast paths of both JSON and CSV."""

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
    """Blocks of about BLOCK_CHARS. Each ends at a line's end, unless the line is longer."""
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
    """Whether the pattern occurs. It uses Arrow's RE2, which scans many times as fast as `re`."""
    return bool(pc.match_substring_regex(pa.scalar(block), pattern).as_py())
