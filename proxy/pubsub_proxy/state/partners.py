"""The commands that change an org's register of partners. See `state.commands`."""

from __future__ import annotations

import json

from pubsub_policy import partners
from pubsub_proxy.log import entries
from pubsub_proxy.state import log_time, quotas
from pubsub_proxy.state.model import StoredPartner
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas import strict_json
from pubsub_schemas.identity import Owner
from pubsub_schemas.times import parse_time


def put_partner(
    by: Owner, org: str, request: partners.PartnerRequest, state: State, pending: PendingRecord
) -> tuple[StoredPartner, bool]:
    """The entry for `org`, and whether it is new."""
    pending.claim(("partners", by.org), [org])
    table = state.partners(by.org)
    old = table.get(org)
    stored = partners.updated(json.loads(old.document) if old else None, request, pending.time_ns)
    suspended = bool(old and old.suspended) if request.suspended is None else request.suspended
    new = StoredPartner(org, strict_json.dumps(stored), suspended)
    if old is not None and old.document == new.document:
        if old.suspended != suspended:  # A small entry, for which even a full disk has room.
            pending.add(entries.PartnerPut(pending.time_ns, *by, org, None, suspended))
        return new, False
    pending.check_room(new.size)
    if (since_ns := parse_time(request.since)) is not None:
        log_time.check_unambiguous(lambda: [since_ns], pending)
    growth = Usage.of([new.document]).plus(Usage.of([old.document] if old else []), -1)
    count_max = state.limits.max_partners
    quotas.reserve("partners", by.org, table.usage, growth, count_max, state, pending)
    pending.add(entries.PartnerPut(pending.time_ns, *by, org, new.document, suspended), new.size)
    return new, old is None


def delete_partner(by: Owner, org: str, state: State, pending: PendingRecord) -> None:
    pending.claim(("partners", by.org), [org])
    state.partner(by.org, org)
    pending.add(entries.PartnerDeleted(pending.time_ns, *by, org))
