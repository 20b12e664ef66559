"""Multi-version concurrency: each batch is matched against what was loaded when it arrived.

A change may run while batches are suspended, and may itself be suspended. So a subscription, policy
or reader is first put in place unborn, where no batch sees it. One step then gives it an epoch of
birth, and gives the entry that it replaces an epoch of death. The dead entry is taken out once no
batch that sees it is left.

An entry that was born after a batch arrived is never kept for it. So however long a batch runs, it
keeps at most one old version of each entry.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

NEVER = sys.maxsize

T = TypeVar("T")


class Entry(Protocol):
    born: int
    died: int


# A dead entry, and the function that takes it out.
Garbage = tuple[Entry, Callable[[Any], None]]


class Snapshot:
    def __init__(self, epoch: int) -> None:
        self.epoch = epoch
        self.kept: dict[str, list[Garbage]] = {}  # Each org's dead entries that wait for it to end.

    def sees(self, entry: Entry) -> bool:
        return entry.born <= self.epoch < entry.died


class Versions:
    def __init__(self) -> None:
        self._epoch = 0
        self._snapshots: list[Snapshot] = []

    def open(self) -> Snapshot:
        self._snapshots.append(Snapshot(self._epoch))
        return self._snapshots[-1]

    def close(self, snapshot: Snapshot) -> None:
        """The caller must then `retire` again what the snapshot has kept."""
        self._snapshots.remove(snapshot)

    def advance(self, born: Entry | None = None, died: Entry | None = None) -> int:
        """Begins a new epoch, and returns it."""
        self._epoch += 1
        if born is not None:
            born.born = self._epoch
        if died is not None:
            died.died = self._epoch
        return self._epoch

    def retire(self, org: str, entry: Entry, discard: Callable[[Any], None]) -> None:
        """Discards a dead entry now, or leaves it with a snapshot that still sees it."""
        for snapshot in self._snapshots:
            if snapshot.sees(entry):
                snapshot.kept.setdefault(org, []).append((entry, discard))
                return
        discard(entry)


class Bag(Generic[T]):
    """An ordered set that may change while a suspended job is going through it."""

    __slots__ = ("_listed", "_members")

    def __init__(self) -> None:
        self._members: dict[T, None] = {}
        self._listed: list[T] | None = None

    def __len__(self) -> int:
        return len(self._members)

    def add(self, member: T) -> None:
        self._members[member] = self._listed = None

    def remove(self, member: T) -> None:
        del self._members[member]
        self._listed = None

    def listed(self) -> list[T]:
        """The present members, in a list that nobody may alter."""
        if self._listed is None:
            self._listed = list(self._members)
        return self._listed
