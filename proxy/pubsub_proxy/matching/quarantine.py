"""Isolates an event that keeps crashing matchers, so that all other delivery goes on. No I/O.

One crash proves nothing. A batch that crashes a matcher twice in a row is sent again one event at a
time. An event that then crashes one is a suspect, and is matched for one org at a time. If it
crashes a matcher twice more for an org, that org's streams get a `gap` in its place. If that
happens for several orgs, and it has been matched safely for none, every org gets the `gap`.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field

from pubsub_proxy.matching.batch import MatchBatch

_CRASHES_MAX = 2
_ORGS_FOR_ALL = 3
_REMEMBERED = 1000  # Overflow: the oldest entry is forgotten, and may have to be found again.


@dataclass
class _Suspect:
    fatal_for: set[str] = field(default_factory=set)
    has_matched_safely: bool = False


class Quarantine:
    def __init__(self) -> None:
        self._crashes: OrderedDict[tuple[int, str | None], int] = OrderedDict()
        self._one_by_one = range(0)  # Positions of the events to be sent one at a time.
        self._suspects: OrderedDict[int, _Suspect] = OrderedDict()

    def safe_count(self, batch: MatchBatch) -> int:
        """Returns how many of the batch's first events may be sent together."""
        if self._suspects or (self._one_by_one and batch.after < self._one_by_one.stop):
            for i, position in enumerate(batch.positions):
                if position in self._suspects or position in self._one_by_one:
                    return max(i, 1)
        return len(batch.events)

    def is_suspect(self, batch: MatchBatch) -> bool:
        return len(batch.events) == 1 and batch.positions[0] in self._suspects

    def is_fatal(self, batch: MatchBatch, org: str) -> bool:
        suspect = self._suspects[batch.positions[0]]
        for_all = len(suspect.fatal_for) >= _ORGS_FOR_ALL and not suspect.has_matched_safely
        return for_all or org in suspect.fatal_for

    def survived(self, batch: MatchBatch, org: str | None) -> None:
        first = batch.positions[0]
        self._crashes.pop((first, org), None)
        if suspect := self._suspects.get(first):
            suspect.has_matched_safely = True
        elif first == self._one_by_one.stop - 1:
            self._one_by_one = range(0)

    def killed(self, batch: MatchBatch, org: str | None) -> None:
        """Notes a crash. `org` is set if the batch was matched for that org alone."""
        first, last = batch.positions[0], batch.positions[-1]
        crashes = self._crashes.pop((first, org), 0) + 1
        is_proven = first == last and first in self._one_by_one and first not in self._suspects
        if crashes < _CRASHES_MAX and not is_proven:
            self._crashes[first, org] = crashes
        elif first != last:
            self._one_by_one = range(first, last + 1)
        elif first not in self._suspects:
            self._suspects[first] = _Suspect()
        elif org is not None:
            self._suspects[first].fatal_for.add(org)
        for kept in (self._crashes, self._suspects):
            if len(kept) > _REMEMBERED:
                kept.popitem(last=False)
