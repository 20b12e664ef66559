"""Isolates an event that keeps crashing matchers, so that all other delivery goes on. No I/O.

A matcher works on many batches at once, so a crash does not say which one caused it. The events of
a batch that is in flight during two crashes are put on probation: each is sent by itself, while no
other batch is in flight. One that then crashes a matcher is a suspect, and is matched for one org
at a time. If it crashes a matcher twice more for an org, that org's streams get a `gap` in its
place. If that happens for several orgs, and it has matched safely for none, every org gets the gap.
Queries go by the same rules, and their crashes count too.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from typing import Any

from pubsub_proxy.matching.batch import MatchBatch

_CRASHES_MAX = 2
_ORGS_FOR_ALL = 3
_REMEMBERED = 100_000  # Overflow: the oldest position is forgotten, and may have to be found again.


@dataclass
class _Suspect:
    crashes: Counter[str] = field(default_factory=Counter)  # by org
    has_matched_safely: bool = False


class Quarantine:
    """All three tables are keyed by an event's position in the log."""

    def __init__(self) -> None:
        self._crashes = OrderedDict[int, int]()  # For the first event of a batch.
        self._probation = OrderedDict[int, None]()
        self._suspects = OrderedDict[int, _Suspect]()

    def safe_count(self, batch: MatchBatch) -> int:
        """Returns how many of the batch's first events may be sent together."""
        if self._probation or self._suspects:
            for i, position in enumerate(batch.positions):
                if position in self._probation or position in self._suspects:
                    return max(i, 1)
        return len(batch.events)

    def must_go_alone(self, batch: MatchBatch) -> bool:
        return batch.positions[0] in self._probation or self.is_suspect(batch)

    def is_suspect(self, batch: MatchBatch) -> bool:
        return batch.positions[0] in self._suspects

    def is_fatal(self, batch: MatchBatch, org: str) -> bool:
        if (suspect := self._suspects.get(batch.positions[0])) is None:
            return False
        fatal_for = [each for each, count in suspect.crashes.items() if count >= _CRASHES_MAX]
        for_all = len(fatal_for) >= _ORGS_FOR_ALL and not suspect.has_matched_safely
        return for_all or org in fatal_for

    def survived(self, batch: MatchBatch, org: str) -> None:
        self._crashes.pop(first := batch.positions[0], None)
        self._probation.pop(first, None)
        if suspect := self._suspects.get(first):
            suspect.has_matched_safely = True
            del suspect.crashes[org]

    def killed(self, batch: MatchBatch, org: str, was_alone: bool) -> None:
        """Notes a crash. For a suspect, `org` is the one that it was matched for."""
        first = batch.positions[0]
        if was_alone and first in self._suspects:
            self._suspects[first].crashes[org] += 1
        elif was_alone:
            self._suspects[first] = _Suspect()
        elif (crashes := self._crashes.pop(first, 0) + 1) < _CRASHES_MAX:
            self._crashes[first] = crashes
        else:
            self._probation.update(dict.fromkeys(batch.positions))
        tables: list[OrderedDict[int, Any]] = [self._crashes, self._probation, self._suspects]
        for table in tables:
            while len(table) > _REMEMBERED:
                table.popitem(last=False)
