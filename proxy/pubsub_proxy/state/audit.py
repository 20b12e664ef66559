"""One org's audit trail."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable

from pubsub_policy import partners
from pubsub_proxy.state.model import Action, AuditEntry
from pubsub_proxy.state.table import encoded_size
from pubsub_schemas import strict_json
from pubsub_schemas.limits import Limits
from pubsub_schemas.times import format_time

_CREATION_BYTES = 16  # What an id of `creations` takes in a checkpoint.


class AuditTrail:
    """Overflow: the oldest entries are dropped, which shows in the number of the first one left."""

    def __init__(self, limits: Limits) -> None:
        self.entries: deque[AuditEntry] = deque()
        # The ids of the entries that put a policy or partner where there was none. Any other put
        # ended an earlier version, which is unknown if the trail has dropped it.
        self.creations: set[str] = set()
        self._entries_bytes = 0
        self._count_max = limits.max_audit_entries
        self._bytes_free = limits.max_stored_bytes

    @property
    def last_number(self) -> int:
        return int(self.entries[-1].id) if self.entries else 0

    @property
    def next_id(self) -> str:
        return f"{self.last_number + 1:012}"

    @property
    def encoded_bytes(self) -> int:
        return self._entries_bytes + len(self.creations) * _CREATION_BYTES

    def add(self, entry: AuditEntry, is_creation: bool = False) -> None:
        self.entries.append(entry)
        if is_creation:
            self.creations.add(entry.id)
        self._bytes_free -= entry.size
        self._entries_bytes += encoded_size(entry)
        while len(self.entries) > self._count_max or (
            self._bytes_free < 0 and len(self.entries) > 1
        ):
            dropped = self.entries.popleft()
            self.creations.discard(dropped.id)
            self._bytes_free += dropped.size
            self._entries_bytes -= encoded_size(dropped)

    def mark_creation(self, entry_id: str) -> None:
        """For a restore, in which a lowered limit may already have dropped that entry."""
        if entry_id >= self.entries[0].id:
            self.creations.add(entry_id)

    def redate(self, new_time: Callable[[int], int]) -> None:
        self._bytes_free += sum(each.size for each in self.entries)
        self.entries = deque(_redated(each, new_time) for each in self.entries)
        self._bytes_free -= sum(each.size for each in self.entries)
        self._entries_bytes = sum(map(encoded_size, self.entries))


def _redated(entry: AuditEntry, new_time: Callable[[int], int]) -> AuditEntry:
    """Also moves the starts that the broker filled in, which say what events a version covered."""
    time_ns, document = new_time(entry.time_ns), entry.document
    if time_ns == entry.time_ns or document is None:
        return entry._replace(time_ns=time_ns)
    stored = json.loads(document)
    if entry.action == Action.PARTNER_PUT:
        stored |= partners.redated(stored, new_time)
    elif entry.action == Action.POLICY_PUT and stored["since"] == format_time(entry.time_ns):
        stored["since"] = format_time(time_ns)
    return entry._replace(time_ns=time_ns, document=strict_json.dumps(stored))
