"""Which writes the log takes while it is short of space, or from an org that is over its share.

Events are refused first. Trimming, and deleting a policy or a partner, never are, since the store
keeps a reserve for them. Other writes can be repeated without end, so each org gets an allowance
for each kind. No org can then use up the reserve, or another's allowance, and an org's own acks
cannot use up what it needs to block an identity.

An org that fills the log with such writes, and so would push others' recent events out of it, is
held to the same allowances until it is within its share again.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import TypeVar

import orjson

from pubsub_proxy.log import entries
from pubsub_proxy.log.store import Room, Store
from pubsub_proxy.state.state import State
from pubsub_schemas.errors import OverQuota, Unavailable
from pubsub_schemas.limits import KIB

K = TypeVar("K")

# Each org's bytes for each kind of entry, while the room is LOW and while it is RESERVE. The kinds
# that are not listed are the broker's own and those two deletes, and have no limit.
_ALLOWANCES: dict[type[entries.Entry], tuple[float, float]] = {
    entries.Published: (0, 0),
    entries.PublishedWithIds: (0, 0),
    entries.PublishedRetained: (0, 0),
    entries.Subscribed: (256 * KIB, 0),
    entries.Acked: (256 * KIB, 0),
    entries.MqttConnected: (256 * KIB, 64 * KIB),
    entries.MqttSubscribed: (256 * KIB, 0),
    entries.MqttSessionSaved: (256 * KIB, 64 * KIB),
    entries.WebhookPut: (256 * KIB, 0),
    entries.WebhooksProgressed: (256 * KIB, 0),
    entries.IndexPut: (256 * KIB, 0),
    entries.Unblocked: (256 * KIB, 0),
    entries.OrgUnblocked: (256 * KIB, 0),
    entries.Invited: (256 * KIB, 0),
    entries.CredentialIssued: (256 * KIB, 0),
    entries.CredentialRenewed: (256 * KIB, 0),
    # These can take access away, so they may draw on the reserve.
    entries.PolicyPut: (256 * KIB, 64 * KIB),
    entries.PartnerPut: (256 * KIB, 64 * KIB),
    entries.Erased: (256 * KIB, 64 * KIB),
    entries.Blocked: (256 * KIB, 64 * KIB),
    entries.OrgBlocked: (256 * KIB, 64 * KIB),
    entries.CredentialRevoked: (256 * KIB, 64 * KIB),
    # A plain entry stands for the empty record that confirms a write which finds nothing to do.
    entries.Entry: (256 * KIB, 64 * KIB),
    # These make the state smaller, which may be the way out of a full disk.
    entries.Unsubscribed: (math.inf, 64 * KIB),
    entries.ConsumerDeleted: (math.inf, 64 * KIB),
    entries.IdWindowDeleted: (math.inf, 64 * KIB),
    entries.MqttIdsReleased: (math.inf, 64 * KIB),
    entries.WebhookDeleted: (math.inf, 64 * KIB),
    entries.IndexDeleted: (math.inf, 64 * KIB),
}
_RECORD_BYTES = 150  # About what sealing and the store add to a record of one entry.


class Rationing:
    def __init__(self, store: Store, state: State) -> None:
        self._store = store
        self._state = state
        self._spent = Counter[tuple[str, type, Room]]()  # Since the room was last ample.
        self._spent_over_share: dict[str, Counter[type]] = {}  # Since the org was last within it.

    def admit(self, entry: entries.Entry) -> None:
        """Counts the entry against its org's allowance, or raises."""
        room, kind = self._store.room, type(entry)
        if room is Room.AMPLE:
            self._spent.clear()
        if kind not in _ALLOWANCES:
            return
        when_low, on_reserve = _ALLOWANCES[kind]
        if room is not Room.AMPLE:
            allowance = when_low if room is Room.LOW else on_reserve
            if not _spend(self._spent, (entry.org, kind, room), entry, allowance):
                fix = "its operator must free some, or shorten retention; a policy can be deleted"
                raise Unavailable("the broker is out of disk space", fix, code="log_full")
        elif not self._state.retention.are_changes_over_share(entry.org, entry.time_ns):
            self._spent_over_share.pop(entry.org, None)
        else:
            spent = self._spent_over_share.setdefault(entry.org, Counter())
            if not _spend(spent, kind, entry, when_low):
                problem = (
                    "your org's changes of filters and settings have used its share of the log"
                )
                fix = "make them less often, and wait for the earlier ones to age"
                raise OverQuota(problem, fix, code="over_log_share")


def _spend(spent: Counter[K], key: K, entry: entries.Entry, allowance: float) -> bool:
    total = spent[key] + len(orjson.dumps(entry)) + _RECORD_BYTES
    if total <= allowance:
        spent[key] = total
    return total <= allowance
