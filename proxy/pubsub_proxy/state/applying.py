"""How each record changes the state."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import filterfalse
from operator import attrgetter
from typing import Any

from pubsub_policy.audience import Audience
from pubsub_proxy.log import entries, records
from pubsub_proxy.log.cursors import Mark
from pubsub_proxy.log.log_start import LogStart
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.state import rewinding
from pubsub_proxy.state.dedup import DedupEntry
from pubsub_proxy.state.model import (
    Action,
    AuditEntry,
    Block,
    Change,
    Consumer,
    ErasuresDropped,
    EventsErased,
    IdentityBlocked,
    IndexesChanged,
    Lease,
    LeasesReleased,
    MatcherState,
    OrgBlock,
    OrgBlockChanged,
    PartnerChanged,
    PolicyChanged,
    RevocationAdded,
    StoredErasure,
    StoredIndex,
    StoredPartner,
    StoredPolicy,
    Subscription,
    SubscriptionsChanged,
)
from pubsub_proxy.state.retained import Last
from pubsub_proxy.state.state import BROKER, State
from pubsub_schemas import strict_json
from pubsub_schemas.identity import Owner

# As `Subscription._make`, without running any Python code for each of a large batch.
_subscription_of: Callable[[Any], Subscription] = partial(tuple.__new__, Subscription)


def apply_record(state: State, record: records.Record) -> list[Change]:
    changes: list[Change] = []
    position = position_of(record.number, 0)
    for entry in record.entries:
        state.time_ns = entry.time_ns
        if not isinstance(entry, entries.Published):
            changes.extend(_apply(state, entry, record.number))
            continue
        position += entry.count
        if entry.to is not None and entry.count:
            trail = state.audits.get(entry.org)
            state.addressing_trail(entry.org).count(entry, trail.last_number if trail else 0)
        skipped = None
        if isinstance(entry, entries.PublishedWithIds):
            state.id_windows.add(Owner(entry.org, entry.name), entry.ids, entry.window)
            skipped = entry.skipped
        elif isinstance(entry, entries.PublishedRetained):
            topics = [topic for _, topic, _ in entry.retained]
            state.retained.add(entry.org, topics, Last(record.number, entry.name))
        if entry.key is not None and entry.fingerprint is not None:
            mark = Mark(position, record.digest)
            result = DedupEntry(entry.fingerprint, entry.time_ns, entry.count, mark, skipped)
            state.dedup.add(Owner(entry.org, entry.name), entry.key, result)
    state.retention.add(record, state.time_ns)
    for change in changes:
        if isinstance(change, PolicyChanged | PartnerChanged):
            state.grant_index.follow(change)
    return changes


def _apply(state: State, entry: entries.Entry, number: int) -> Iterator[Change]:
    org, owner = entry.org, Owner(entry.org, entry.name)
    match entry:
        case entries.Subscribed():
            yield _subscribe(state, owner, entry)
        case entries.Unsubscribed():
            state.subscription_tables.pop_all(owner, entry.ids)
            yield SubscriptionsChanged(owner, [], entry.ids, [], [])
        case entries.Acked():
            consumer = Consumer(entry.consumer, entry.position, entry.time_ns)
            state.consumer_tables.put(owner, consumer)
        case entries.ConsumerDeleted():
            state.consumer_tables.pop_all(owner, [entry.consumer])
        case entries.IdWindowDeleted():
            state.id_windows.delete(Owner(org, entry.target))
        case entries.PolicyPut():
            audience = Audience(entry.audience)
            policy = StoredPolicy(entry.id, audience, entry.policy, entry.since_given)
            state.forget_policy_bounds(org)
            old = state.policy_tables.put(org, policy)
            _audit(state, entry, Action.POLICY_PUT, entry.id, entry.policy, old is None)
            yield PolicyChanged(org, entry.id, old, policy)
        case entries.PolicyDeleted():
            state.forget_policy_bounds(org)
            _audit(state, entry, Action.POLICY_DELETE, entry.id)
            [deleted] = state.policy_tables.pop_all(org, [entry.id])
            yield PolicyChanged(org, entry.id, deleted, None)
        case entries.PartnerPut():
            yield _put_partner(state, entry)
        case entries.PartnerDeleted():
            state.forget_policy_bounds(org)
            _audit(state, entry, Action.PARTNER_DELETE, entry.partner)
            [partner] = state.partner_tables.pop_all(org, [entry.partner])
            yield PartnerChanged(org, entry.partner, partner, None)
        case entries.Erased():
            _audit(state, entry, Action.ERASURE_CREATE, entry.id)
            if entry.through > state.retention.log_start.position:
                erasure = StoredErasure(entry.id, entry.filter, entry.through)
                state.erasure_tables.put(org, erasure)
            else:  # Its events are trimmed, but a lane or an outbox may still hold some.
                yield ErasuresDropped(org, [], entry.through)
            yield EventsErased(org, entry.id)
        case entries.Blocked():
            state.block_tables.put(org, Block(entry.target, entry.time_ns, entry.name))
            _audit(state, entry, Action.BLOCK_PUT, entry.target)
            yield IdentityBlocked(Owner(org, entry.target))
        case entries.Unblocked():
            state.block_tables.put(org, state.blocks(org)[entry.target]._replace(lifted=True))
            _audit(state, entry, Action.BLOCK_DELETE, entry.target)
        case entries.OrgBlocked() | entries.OrgUnblocked():
            yield _change_org_block(state, entry)
        case entries.Invited():
            _audit_rights(state, entry, Action.INVITATION_CREATE, entry.target)
        case entries.CredentialIssued():
            state.credentials.issue(entry)
            _audit_rights(state, entry, Action.CREDENTIAL_ISSUE, entry.name)
        case entries.CredentialRenewed():
            state.credentials.renew(entry, _last_audit_id(state, org))
        case entries.CredentialRevoked():
            state.credentials.revoke(entry)
            _audit(state, entry, Action.CREDENTIAL_REVOKE, entry.id)
            yield RevocationAdded(org, entry.id)
        case entries.CredentialsForgotten():
            state.credentials.forget(entry)
        case entries.WebhookPut():
            yield state.webhooks.put(entry)
        case entries.WebhookDeleted():
            yield state.webhooks.delete(entry)
        case entries.WebhooksProgressed():
            state.webhooks.advance(entry)
        case entries.IndexPut():
            state.index_tables.put(org, StoredIndex(entry.id, entry.path))
            yield IndexesChanged(org)
        case entries.IndexDeleted():
            state.index_tables.pop_all(org, [entry.id])
            yield IndexesChanged(org)
        case entries.MqttConnected():
            yield state.mqtt_sessions.connect(owner, entry)
        case entries.MqttSubscribed():
            state.mqtt_sessions.subscribe(owner, entry)
        case entries.MqttIdsReceived():
            state.mqtt_sessions.receive_ids(owner, entry)
        case entries.MqttIdsReleased():
            state.mqtt_sessions.release_ids(owner, entry)
        case entries.MqttSessionSaved():
            yield from state.mqtt_sessions.save(owner, entry)
        case entries.LeasesChanged():
            released = [Lease(*fields) for fields in entry.released]
            taken = [Lease(*fields) for fields in entry.taken]
            state.leases.change(entry.proxy, taken, released, entry.time_ns)
            yield LeasesReleased(entry.proxy, released)
        case entries.MatcherSet():
            state.matchers[entry.address] = MatcherState(entry.state)
        case entries.Checkpointed():
            state.retention.checkpointed(entry.number, entry.size)
        case entries.Trimmed():
            digest = bytes.fromhex(entry.digest)
            state.retention.trim(LogStart(entry.number, digest, entry.last_event))
            state.retained.trim(entry.number)
            yield from _drop_spent_erasures(state)
        case entries.TimeRewound():
            yield from rewinding.apply(state, rewinding.plan(state, number, entry.to_ns))


def _subscribe(state: State, owner: Owner, entry: entries.Subscribed) -> SubscriptionsChanged:
    put = list(map(_subscription_of, entry.subscriptions))
    olds = state.subscription_tables.put_all(owner, put)
    new = state.subscriptions(owner).among(olds)
    refiltered = [each for each, old in olds.items() if old.filter != new[each].filter]
    created = list(filterfalse(olds.__contains__, map(attrgetter("id"), put)))
    return SubscriptionsChanged(owner, put, [], refiltered, created)


def _put_partner(state: State, entry: entries.PartnerPut) -> PartnerChanged:
    org, document = entry.org, entry.document
    if document is None:
        document = state.partner(org, entry.partner).document
        action = Action.PARTNER_SUSPEND if entry.suspended else Action.PARTNER_RESUME
        _audit(state, entry, action, entry.partner)
    else:
        audited = f'{{"suspended":{json.dumps(entry.suspended)},{document[1:]}'
        is_new = entry.partner not in state.partners(org)
        _audit(state, entry, Action.PARTNER_PUT, entry.partner, audited, is_new)
    state.forget_policy_bounds(org)
    new = StoredPartner(entry.partner, document, entry.suspended)
    return PartnerChanged(org, new.id, state.partner_tables.put(org, new), new)


def _change_org_block(
    state: State, entry: entries.OrgBlocked | entries.OrgUnblocked
) -> OrgBlockChanged:
    org, is_blocked = entry.target, isinstance(entry, entries.OrgBlocked)
    if is_blocked:
        by = Owner(entry.org, entry.name).id
        state.org_block_tables.put(BROKER, OrgBlock(org, entry.time_ns, by))
    else:
        state.org_block_tables.pop_all(BROKER, [org])
    # It goes into the trail of the org that it concerns, which is not told who the operator is.
    action = Action.ORG_BLOCK if is_blocked else Action.ORG_UNBLOCK
    _audit(state, entries.Entry(entry.time_ns, org, ""), action, org)
    return OrgBlockChanged(org, is_blocked)


def _drop_spent_erasures(state: State) -> Iterator[Change]:
    start = state.retention.log_start.position
    for org, table in list(state.erasure_tables.items()):
        if ids := [each.id for each in table.snapshot() if each.through <= start]:
            spent = state.erasure_tables.pop_all(org, ids)
            yield ErasuresDropped(org, ids, max(each.through for each in spent))


def _last_audit_id(state: State, org: str) -> str:
    """An id that sorts after those of the org's audit entries and uses of `?to=` so far."""
    number = state.audits[org].last_number if org in state.audits else 0
    serial = state.addressing[org].last_serial if org in state.addressing else 0
    return f"{number:012}.{serial:015}"


def _audit_rights(
    state: State, entry: entries.Invited | entries.CredentialIssued, action: Action, name: str
) -> None:
    document = strict_json.dumps({"name": name, **json.loads(entry.rights)})
    _audit(state, entry, action, entry.id, document)


def _audit(
    state: State,
    entry: entries.Entry,
    action: Action,
    target: str,
    document: str | None = None,
    is_creation: bool = False,
) -> None:
    trail, by = state.audit_trail(entry.org), entry.name or None
    made = AuditEntry(trail.next_id, entry.time_ns, by, action.value, target, document)
    trail.add(made, is_creation)
