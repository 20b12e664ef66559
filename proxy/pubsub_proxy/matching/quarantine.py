"""Finds the event that keeps killing matchers, and for whom, so that all else can go on. No I/O.

One death proves nothing. A batch that kills twice in a row is sent again an event at a time. An
event that then kills is a suspect, and is tried for one org at a time. If it kills twice more, that
org's streams get a `gap` in its place. If it does so for several orgs and spares none, all do.
"""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field

from pubsub_proxy.matching.batch import MatchBatch

_STRIKES = 2
_ORGS_FOR_ALL = 3
_REMEMBERED = 1000  # Overflow: the oldest is forgotten, and would have to be found again.


@dataclass
class _Suspect:
    fatal_for: set[str] = field(default_factory=set)
    has_spared: bool = False


class Quarantine:
    def __init__(self) -> None:
        self._strikes: OrderedDict[tuple[int, str | None], int] = OrderedDict()
        self._careful = range(0)  # Positions of the events to be sent one by one.
        self._suspects: OrderedDict[int, _Suspect] = OrderedDict()

    def safe_count(self, batch: MatchBatch) -> int:
        """How many of its events may travel together."""
        if self._suspects or (self._careful and batch.after < self._careful.stop):
            for i, position in enumerate(batch.positions):
                if position in self._suspects or position in self._careful:
                    return max(i, 1)
        return len(batch.events)

    def is_suspect(self, batch: MatchBatch) -> bool:
        return len(batch.events) == 1 and batch.positions[0] in self._suspects

    def is_fatal(self, batch: MatchBatch, org: str) -> bool:
        suspect = self._suspects[batch.positions[0]]
        for_all = len(suspect.fatal_for) >= _ORGS_FOR_ALL and not suspect.has_spared
        return for_all or org in suspect.fatal_for

    def survived(self, batch: MatchBatch, org: str | None) -> None:
        first = batch.positions[0]
        self._strikes.pop((first, org), None)
        if suspect := self._suspects.get(first):
            suspect.has_spared = True
        elif first == self._careful.stop - 1:
            self._careful = range(0)

    def killed(self, batch: MatchBatch, org: str | None) -> None:
        """`org` is the only one that the batch was matched for, if it was."""
        first, last = batch.positions[0], batch.positions[-1]
        strikes = self._strikes.pop((first, org), 0) + 1
        is_proven = first == last and first in self._careful and first not in self._suspects
        if strikes < _STRIKES and not is_proven:
            self._strikes[first, org] = strikes
        elif first != last:
            self._careful = range(first, last + 1)
        elif first not in self._suspects:
            self._suspects[first] = _Suspect()
        elif org is not None:
            self._suspects[first].fatal_for.add(org)
        for kept in (self._strikes, self._suspects):
            if len(kept) > _REMEMBERED:
                kept.popitem(last=False)
