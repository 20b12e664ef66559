"""Which writes the log takes while it is short of space.

Events are refused first. Deletes and trimming never are: each frees about as much as it takes, and
the store keeps a reserve for them. Any other write can be repeated without end, so each org gets an
allowance for each kind. No org can then use up the reserve, or another's allowance, and an org's
own acks cannot use up what it needs for a block.
"""

from __future__ import annotations

from collections import Counter
from typing import NoReturn

from pubsub_proxy.log import records
from pubsub_proxy.log.store import Room, Store
from pubsub_schemas.errors import Unavailable
from pubsub_schemas.limits import KIB

ALLOWANCE_BYTES = 256 * KIB

_NEVER_REFUSED = (
    records.PolicyDeleted,
    records.Unsubscribed,
    records.ConsumerDeleted,
    records.Checkpointed,
    records.Trimmed,
    records.TimeRewound,
)
# These may draw on the reserve, since they can take access away. A plain `Entry` stands for the
# empty record that confirms a revocation which finds nothing left to do.
_MAY_REVOKE = (records.PolicyPut, records.Blocked, records.Entry)
_OF_THE_BROKER = (records.LeasesChanged, records.MatcherSet)
_WRITE_BYTES = 256  # About what a record of one entry takes, beside a filter or policy.


class Rationing:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._spent: Counter[tuple[str, type]] = Counter()  # Since the store was last ample.

    def admit(self, entry: records.Entry, size: int) -> None:
        """Counts the entry against its org's allowance, or raises. `size` is of its documents."""
        room, kind = self._store.room, type(entry)
        if room is Room.AMPLE:
            self._spent.clear()
        elif kind is records.Published or (
            room is Room.RESERVE and kind not in (*_NEVER_REFUSED, *_MAY_REVOKE)
        ):
            _refuse("the broker is out of disk space")
        elif kind not in (*_NEVER_REFUSED, *_OF_THE_BROKER):
            if self._spent[entry.org, kind] + size + _WRITE_BYTES > ALLOWANCE_BYTES:
                _refuse("the broker is out of disk space, and this is more than your org may write")
            self._spent[entry.org, kind] += size + _WRITE_BYTES


def _refuse(problem: str) -> NoReturn:
    fix = "its operator must free some, or shorten retention; deletes still work"
    raise Unavailable(problem, fix, code="log_full")
