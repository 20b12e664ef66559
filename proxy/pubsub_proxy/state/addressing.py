"""The part of one org's audit trail that records uses of `?to=`, summed by the hour."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

from pubsub_proxy.log.entries import Published
from pubsub_proxy.state.model import AddressedEvents
from pubsub_proxy.state.table import encoded_size
from pubsub_schemas.times import SECOND_NS

_HOUR_NS = 3600 * SECOND_NS
_ENTRY_BYTES = 180  # The most that an entry takes in a checkpoint, beside its names.


class AddressingTrail:
    """Overflow: the oldest entries are dropped."""

    def __init__(self, org: str, count_max: int) -> None:
        self.entries: OrderedDict[str, AddressedEvents] = OrderedDict()  # By id.
        self.encoded_bytes = 0
        self._org = org
        self._count_max = count_max
        self._latest: dict[tuple[str, str], str] = {}  # The id of each sender's and group's latest.

    @property
    def last_serial(self) -> int:
        return int(next(reversed(self.entries)).partition(".")[2]) if self.entries else 0

    def count(self, request: Published, audit_number: int) -> None:
        """`audit_number` is that of the latest entry in the org's `AuditTrail`."""
        by, time_ns = request.name, request.time_ns
        for audience in request.to or ():
            old = self.entries.get(self._latest.get((by, audience), ""))
            if old is not None and old.first_ns // _HOUR_NS == time_ns // _HOUR_NS:
                sums = old.requests + 1, old.events + request.count
                self.entries[old.id] = AddressedEvents(
                    old.id, by, audience, old.first_ns, time_ns, *sums
                )
            else:
                entry_id = self._next_id(audit_number)
                self.add(
                    AddressedEvents(entry_id, by, audience, time_ns, time_ns, 1, request.count)
                )

    def add(self, entry: AddressedEvents) -> None:
        self.entries[entry.id] = entry
        self._latest[entry.by, entry.audience] = entry.id
        self.encoded_bytes += self._encoded_size(entry)
        if len(self.entries) > self._count_max:
            _, dropped = self.entries.popitem(last=False)
            self.encoded_bytes -= self._encoded_size(dropped)
            if self._latest[dropped.by, dropped.audience] == dropped.id:
                del self._latest[dropped.by, dropped.audience]

    def redate(self, new_time: Callable[[int], int]) -> None:
        for entry in list(self.entries.values()):
            first_ns, last_ns = new_time(entry.first_ns), new_time(entry.last_ns)
            self.entries[entry.id] = entry._replace(first_ns=first_ns, last_ns=last_ns)

    def _next_id(self, audit_number: int) -> str:
        """An id that sorts after that audit entry's and before the next one's.

        These entries take no numbers from the `AuditTrail`, since a proxy of the first release
        does not count them, and would then number the same log's entries differently.
        """
        return f"{audit_number:012}.{self.last_serial + 1:015}"

    def _encoded_size(self, entry: AddressedEvents) -> int:
        return _ENTRY_BYTES + encoded_size((self._org, entry.by, entry.audience))
