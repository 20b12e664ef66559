"""Picks the last event of each key from matches that come newest first. It does no I/O."""

from __future__ import annotations

from collections import defaultdict, deque

import orjson

from pubsub_proxy.base.scheduler import Steps
from pubsub_proxy.queries.matching import Hit
from pubsub_schemas.errors import QueryTooCostly


class LatestPage:
    """A page has the oldest winners, and those are found last. So only so many are kept."""

    def __init__(self, limit: int, keys_max: int) -> None:
        self.positions = deque[int](maxlen=limit)  # In log order.
        self.has_more = self.has_skipped = False
        self._keys_free = self._keys_max = keys_max
        self.met = defaultdict[str, set[str]](set)  # The keys so far, by publishing org.

    def add(self, hits: list[Hit]) -> Steps[None]:
        """`hits` are in log order, and all earlier than those before."""
        for hit in reversed(hits):
            self.has_skipped |= hit.is_skipped
            _, *keys = orjson.loads(hit.note)
            seen = self.met[hit.span.run.org]
            before = len(seen)
            seen.update(keys)
            self._keys_free -= len(seen) - before
            if self._keys_free < 0:
                problem = f"the query has met over {self._keys_max} keys"
                raise QueryTooCostly(problem, "narrow its filter")
            if len(seen) > before and passes_having(hit):
                self.has_more |= len(self.positions) == self.positions.maxlen
                self.positions.appendleft(hit.position)
            yield


def passes_having(hit: Hit) -> bool:
    return not hit.note.startswith(b"[0")
