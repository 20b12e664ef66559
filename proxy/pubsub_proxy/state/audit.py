"""One org's audit trail."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from pubsub_proxy.state.model import AuditEntry
from pubsub_proxy.state.table import encoded_size
from pubsub_schemas.limits import Limits


class AuditTrail:
    """Overflow: the oldest entries are dropped, which shows in the number of the first one left."""

    def __init__(self, limits: Limits) -> None:
        self.entries: deque[AuditEntry] = deque()
        self.encoded_bytes = 0
        self._count_max = limits.max_audit_entries
        self._bytes_free = limits.max_stored_bytes

    @property
    def next_id(self) -> str:
        return f"{int(self.entries[-1].id) + 1 if self.entries else 1:012}"

    def add(self, entry: AuditEntry) -> None:
        self.entries.append(entry)
        self._bytes_free -= entry.size
        self.encoded_bytes += encoded_size(entry)
        while len(self.entries) > self._count_max or (
            self._bytes_free < 0 and len(self.entries) > 1
        ):
            dropped = self.entries.popleft()
            self._bytes_free += dropped.size
            self.encoded_bytes -= encoded_size(dropped)

    def redate(self, new_time: Callable[[int], int]) -> None:
        self.entries = deque(each._replace(time_ns=new_time(each.time_ns)) for each in self.entries)
        self.encoded_bytes = sum(map(encoded_size, self.entries))
