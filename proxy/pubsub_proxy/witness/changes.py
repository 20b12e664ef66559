"""Decides which writes are answered only once a majority of the witnesses has them."""

from __future__ import annotations

from typing import Generic, TypeVar

from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.writer import Command

T = TypeVar("T")


class WitnessedCommand(Generic[T]):
    """A command that notes which record must be witnessed before its outcome is told.

    One that adds no entry may be the retry of a change that got 503, such as a DELETE that now
    finds nothing. Its outcome would say that the first is safe. So it has an empty record appended
    and witnessed, which covers all before it, and which no proxy on a fork could do.
    """

    def __init__(self, org: str, command: Command[T]) -> None:
        self._org = org
        self._command = command
        self.awaited: int | None = None

    def __call__(self, state: State, pending: PendingRecord) -> T:
        count = len(pending.entries)
        try:
            return self._command(state, pending)
        finally:
            added = pending.entries[count:]
            must_wait = not added or any(entry.is_witnessed for entry in added)
            self.awaited = pending.number if must_wait else None
            pending.require(self._org)
