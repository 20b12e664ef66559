"""Works out what each stream must get, and checks what it does get. There is no I/O here.

Every reader has the subscription ALL, which matches each numbered event that the reader may see.
So the events, their order and their views are checked whatever its other filters match. Which of
those other filters matched is not checked.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pubsub_loadgen.broker.errors import WrongDelivery
from pubsub_loadgen.workloads import Event

NUMBER = "n"  # The key of an event's number, which encodes its batch and its index there.
ALL = "all"
ALL_FILTER = [{"key": NUMBER, "op": "ge", "val": 0}]
GROUP = "partners"  # Every identity in a scenario is in this group of its own org.

_BATCH_EVENTS_MAX = 1_000_000
_WHOLE = "*"  # In a set of fields: the whole event.


def org_of(identity: str) -> str:
    return identity.partition("/")[0]


@dataclass
class Batch:
    """The events of one request. They are given without their numbers."""

    first: int  # The number of its first event.
    sender: str
    events: Sequence[Event]
    to: str | None
    follows: int  # How many batches had been accepted when it was sent. They precede it in the log.
    refused: bool = False


class History:
    """What the tenants of one trial have published and granted."""

    def __init__(self) -> None:
        self.sent: list[Batch] = []
        self.accepted: list[Batch] = []
        self._fields: dict[tuple[str, str], set[str]] = {}  # By granting org and group.

    def send(self, sender: str, events: Sequence[Event], to: str | None = None) -> Batch:
        first = len(self.sent) * _BATCH_EVENTS_MAX
        self.sent.append(Batch(first, sender, events, to, len(self.accepted)))
        return self.sent[-1]

    def grant(self, org: str, policy: dict[str, Any]) -> None:
        """Records a policy. It must be stored before its org publishes."""
        if policy.get("filter", ALL_FILTER) == ALL_FILTER:
            fields = self._fields.setdefault((org, policy["group"]), set())
            # An entry that is not a plain path has a `where` that keeps nothing.
            fields.update(each for each in policy.get("fields", [_WHOLE]) if isinstance(each, str))

    def view(self, reader: str, batch: Batch) -> set[str]:
        """The top-level fields of the batch's events that `reader` may see."""
        groups = "*", f"*/{GROUP}", f"org:{org_of(reader)}", f"user:{reader}"
        if reader == batch.sender or batch.to in groups:
            return {_WHOLE}
        if batch.to is not None:
            return set()
        org = org_of(batch.sender)
        return set().union(*(self._fields.get((org, group), ()) for group in groups))


class StreamChecker:
    """Checks that one stream gets all that it may see, once, in order and cut to its view."""

    def __init__(self, history: History, reader: str, by: str | None = None) -> None:
        self.delivered = 0
        self._history, self._reader = history, reader
        self._tested = {NUMBER, by or NUMBER}  # ALL matches only where these paths are in view.
        self._counts: dict[int, int] = {}  # Events delivered, by their batch's first number.
        self._complete = 0  # How many accepted batches, from the start, are known to be complete.
        self._batch: Batch | None = None
        self._view: set[str] = set()

    def check(self, deliveries: Sequence[dict[str, Any]]) -> None:
        for delivery in deliveries:
            data = delivery["data"]
            number = data.pop(NUMBER, None)
            if number is None and ALL not in delivery["subscriptions"]:
                continue
            batch = self._batch
            if batch is None or not 0 <= number - batch.first < _BATCH_EVENTS_MAX:
                batch = self._enter(number)
            index = self._counts.get(batch.first, 0)
            if number != batch.first + index or index == len(batch.events):
                raise WrongDelivery("an event was lost, repeated or overtaken")
            event = batch.events[index]
            if _WHOLE not in self._view:
                event = {key: value for key, value in event.items() if key in self._view}
            if data != event or ALL not in delivery["subscriptions"]:
                raise WrongDelivery("an event came with the wrong fields or subscriptions")
            self._counts[batch.first] = index + 1
            self.delivered += 1

    def has_reached(self, accepted: int) -> bool:
        """Whether the stream has had all that it should of the first `accepted` batches."""
        while self._complete < accepted:
            if self._missing(self._history.accepted[self._complete]):
                return False
            self._complete += 1
        return True

    def finish(self) -> int:
        """Makes the checks that must wait for every answer, and returns the events still due."""
        if any(self._history.sent[first // _BATCH_EVENTS_MAX].refused for first in self._counts):
            raise WrongDelivery("an event came although its request was refused")
        return sum(map(self._missing, self._history.accepted[self._complete :]))

    def _enter(self, number: int) -> Batch:
        batch = self._batch = self._history.sent[number // _BATCH_EVENTS_MAX]
        self._view = self._history.view(self._reader, batch)
        if not self._matches(self._view):
            raise WrongDelivery("an event came that was not granted")
        if not self.has_reached(batch.follows):
            raise WrongDelivery("an event was lost, repeated or overtaken")
        return batch

    def _matches(self, view: set[str]) -> bool:
        return _WHOLE in view or self._tested <= view

    def _missing(self, batch: Batch) -> int:
        if not self._matches(self._history.view(self._reader, batch)):
            return 0
        return len(batch.events) - self._counts.get(batch.first, 0)
