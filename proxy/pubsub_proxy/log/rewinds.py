"""Rewinds, which set the log's time back after a wrong clock has moved it into the future.

The log's time never falls by itself, so after such a clock is corrected it would stay ahead, and
`since` and `until` would be judged by the wrong date. A rewind sets it back. Sealed records cannot
change, so whatever was dated later is given a new time whenever it is read.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from pubsub_proxy.log.entries import TICK_NS


class Rewind(NamedTuple):
    number: int  # of the record that made it
    to_ns: int
    # The times after `to_ns` at which policies or partners were put without a `since`, in order.
    # New times keep every event on its side of each, so none of them gains or loses an event.
    policy_starts_ns: list[int]

    @property
    def end_ns(self) -> int:
        """The log's time afterwards, which is later than every time that `redate` gives."""
        return self.to_ns + (len(self.policy_starts_ns) + 2) * TICK_NS

    def redate(self, time_ns: int) -> int:
        if time_ns <= self.to_ns:
            return time_ns
        return self.to_ns + (bisect_right(self.policy_starts_ns, time_ns) + 1) * TICK_NS


def corrected_time(rewinds: Iterable[Rewind], number: int, time_ns: int) -> int:
    """The time of an entry of that record, after the rewinds that came later, oldest first."""
    for rewind in rewinds:
        if number < rewind.number:
            time_ns = rewind.redate(time_ns)
    return time_ns
