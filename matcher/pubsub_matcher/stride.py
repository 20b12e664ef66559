"""How many events search an index at once.

Searching for many is faster, but all their candidates are then held until they are verified, and a
single event may match the whole index. So a search that grows too large is abandoned, and is done
again for fewer events.
"""

from __future__ import annotations

from pubsub_matcher.items import Chunk

SEARCH_STEPS_MAX = 1_000_000  # For a search of several events. Each candidate takes a step or more.
_CHUNK_FOUND_MAX = 1_000_000
# A large index takes more steps for each event, so it starts with fewer.
_EVENTS_TIMES_ENTRIES = 16_000_000
_SHRINK_FACTOR = 16


def is_crowded(chunk: Chunk) -> bool:
    """Whether so much has been found that further searches must take one event at a time."""
    return chunk.found > _CHUNK_FOUND_MAX


class Stride:
    """The number of events in each search of one index, during one batch."""

    def __init__(self, index_size: int) -> None:
        self._events = max(1, _EVENTS_TIMES_ENTRIES // max(1, index_size))

    def stop(self, chunk: Chunk, start: int) -> int:
        return min(chunk.stop, start + (1 if is_crowded(chunk) else self._events))

    def shrink(self, abandoned_events: int) -> None:
        self._events = max(1, abandoned_events // _SHRINK_FACTOR)
