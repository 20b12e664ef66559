"""Rebuilds the versions of an org's policies and partners from its audit trail."""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from typing import NamedTuple

from pubsub_policy.partners import DEFAULT_ENTRY
from pubsub_proxy.state.model import Action, AuditEntry, StoredPartner, StoredPolicy
from pubsub_schemas.meter import Meter, metered

_ENTRY_STEPS = 4


class PolicyVersion(NamedTuple):
    id: str
    document: str
    put: AuditEntry | None  # None if the trail has dropped it.
    ended: AuditEntry | None  # What replaced or deleted it. None if it is still stored.

    @property
    def from_ns(self) -> int:
        return self.put.time_ns if self.put else 0

    @property
    def until_ns(self) -> float:
        return self.ended.time_ns if self.ended else math.inf


class PartnerVersion(NamedTuple):
    document: str | None  # None while the org was not registered, or if the trail has dropped it.
    suspended: bool
    from_ns: int = 0
    until_ns: float = math.inf


class History(NamedTuple):
    policies: list[PolicyVersion]
    partners: dict[str, list[PartnerVersion]]  # By org. Each list covers all time, in order.
    # The trail may have dropped a version that was stored up to this time. None if it has all.
    lost_until_ns: int | None


def rebuild(
    trail: list[AuditEntry],
    creations: Set[str],
    policies: list[StoredPolicy],
    partners: list[StoredPartner],
    meter: Meter,
) -> History:
    """`policies` and `partners` are those stored now. The trail may have dropped their puts."""
    of_policies, of_partners = (_by_target(trail, each, meter) for each in ("policy.", "partner."))
    versions = [
        PolicyVersion(each.id, each.document, None, None)
        for each in metered(policies, meter)
        if each.id not in of_policies
    ]
    for entries in of_policies.values():
        for entry, ended in zip(metered(entries, meter), [*entries[1:], None], strict=True):
            if entry.document is not None:
                versions.append(PolicyVersion(entry.target, entry.document, entry, ended))
    current = {each.id: each for each in metered(partners, meter)}
    register = {
        org: _partner_versions(of_partners.get(org, []), current.get(org), meter)
        for org in (current.keys() | of_partners.keys()) - {DEFAULT_ENTRY}
    }
    if not trail or int(trail[0].id) == 1:
        return History(versions, register, None)
    ends_ns = (_end_of_dropped(each, creations, meter) for each in (of_policies, of_partners))
    return History(versions, register, max(trail[0].time_ns, *ends_ns))


def _by_target(trail: list[AuditEntry], prefix: str, meter: Meter) -> dict[str, list[AuditEntry]]:
    found: dict[str, list[AuditEntry]] = {}
    for entry in metered(trail, meter, _ENTRY_STEPS):
        if entry.action.startswith(prefix):
            found.setdefault(entry.target, []).append(entry)
    return found


def _first_write(entries: list[AuditEntry]) -> AuditEntry | None:
    """The first put or delete. Suspending and resuming leave a partner's document as it is."""
    keeping = Action.PARTNER_SUSPEND, Action.PARTNER_RESUME
    return next((each for each in entries if each.action not in keeping), None)


def _end_of_dropped(
    by_target: Mapping[str, list[AuditEntry]], creations: Set[str], meter: Meter
) -> int:
    """The last time at which a version was ended whose own put is no longer in the trail."""
    writes = map(_first_write, metered(by_target.values(), meter, _ENTRY_STEPS))
    return max((each.time_ns for each in writes if each and each.id not in creations), default=0)


def _partner_versions(
    entries: list[AuditEntry], current: StoredPartner | None, meter: Meter
) -> list[PartnerVersion]:
    meter.spend(_ENTRY_STEPS)
    version = PartnerVersion(None, False)
    if current is not None and _first_write(entries) is None:
        version = PartnerVersion(current.document, current.suspended)
    if entries:
        version = version._replace(suspended=entries[0].action == Action.PARTNER_RESUME)
    versions = []
    for entry in metered(entries, meter, _ENTRY_STEPS):
        versions.append(version._replace(until_ns=entry.time_ns))
        is_write = entry.action in (Action.PARTNER_PUT, Action.PARTNER_DELETE)
        document = entry.document if is_write else version.document
        version = PartnerVersion(document, entry.leaves_suspended, entry.time_ns)
    return [*versions, version]
