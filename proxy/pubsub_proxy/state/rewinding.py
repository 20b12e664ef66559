"""What a rewind of the log's time does to the state. See `log.rewinds`."""

from __future__ import annotations

import json
from collections.abc import Iterator

from pubsub_policy import partners
from pubsub_proxy.log.rewinds import Rewind
from pubsub_proxy.state.model import (
    Change,
    EventsRedated,
    PartnerChanged,
    PolicyChanged,
    StoredPolicy,
)
from pubsub_proxy.state.state import BROKER, State
from pubsub_schemas import strict_json
from pubsub_schemas.times import format_time


def plan(state: State, number: int, to_ns: int) -> Rewind:
    starts_ns = {start_ns for _, _, start_ns in _policies_started_after(state, to_ns)}
    for _, partner in state.all_partners():
        starts_ns.update(each for each in partner.assigned_times_ns() if each > to_ns)
    return Rewind(number, to_ns, sorted(starts_ns))


def apply(state: State, rewind: Rewind) -> Iterator[Change]:
    """Redates every time that the broker assigned. Times that users stated stay as they are."""
    for org, old, start_ns in _policies_started_after(state, rewind.to_ns):
        since = format_time(rewind.redate(start_ns))
        document = strict_json.dumps({**json.loads(old.document), "since": since})
        state.policy_tables.put(org, new := old._replace(document=document))
        yield PolicyChanged(org, old.id, old, new)
    for org, partner in state.all_partners():
        stored = partners.redated(json.loads(partner.document), rewind.redate)
        if (redated := partner._replace(document=strict_json.dumps(stored))) != partner:
            state.partner_tables.put(org, redated)
            yield PartnerChanged(org, partner.id, partner, redated)
    for org, blocks in state.block_tables.items():
        for block in blocks.snapshot():
            state.block_tables.put(org, block._replace(time_ns=rewind.redate(block.time_ns)))
    for owner, consumers in state.consumer_tables.items():
        acked = [c._replace(acked_ns=rewind.redate(c.acked_ns)) for c in consumers.snapshot()]
        state.consumer_tables.put_all(owner, acked)
    for each in state.org_blocks().snapshot():
        state.org_block_tables.put(BROKER, each._replace(time_ns=rewind.redate(each.time_ns)))
    for trail in state.audits.values():
        trail.redate(rewind.redate)
    for addressing in state.addressing.values():
        addressing.redate(rewind.redate)
    state.credentials.redate(rewind.redate)
    state.mqtt_sessions.redate(rewind.redate)
    state.dedup.redate(rewind.redate)
    state.webhooks.redate(rewind.redate)
    state.retention.rewind(rewind)
    yield EventsRedated()


def _policies_started_after(state: State, time_ns: int) -> Iterator[tuple[str, StoredPolicy, int]]:
    """Yields (org, policy, since) wherever the broker filled `since` in with a later time."""
    for org, policy in state.all_policies():
        start_ns = None if policy.since_given else policy.time_ns("since")
        if start_ns is not None and start_ns > time_ns:
            yield org, policy, start_ns
