"""What users can write to the log, and the rules for when they may.

A command looks at the state and adds entries to the pending record, or raises before adding any. It
runs again if that record loses a race with another proxy's, so it has no other effect.
"""

from __future__ import annotations

from functools import partial
from operator import attrgetter
from typing import NamedTuple

from pubsub_proxy.log import entries, levels
from pubsub_proxy.state import feature_level, log_time
from pubsub_proxy.state.dedup import DedupEntry
from pubsub_proxy.state.model import Block, Subscription
from pubsub_proxy.state.pending_record import PendingRecord
from pubsub_proxy.state.quotas import reserve
from pubsub_proxy.state.state import State
from pubsub_proxy.state.table import Usage
from pubsub_schemas.errors import KeyReused, NotFound, OverQuota
from pubsub_schemas.identity import Owner
from pubsub_schemas.requests import SubscriptionRequest

# What a subscription counts for in a record's size beside its filter. It stands for the time that
# applying it takes, which is that of far more bytes of events.
_ROW_BYTES = 512


class Publication(NamedTuple):
    lines: bytes  # The events, as compact JSON, one a line.
    event_count: int
    to: list[str] | None = None
    key: str | None = None
    fingerprint: str | None = None
    level: int = levels.FIRST  # The feature level that its lines need.


def publish(
    owner: Owner, request: Publication, state: State, pending: PendingRecord
) -> int | DedupEntry:
    """The position of the last event or, for a repeated key, the first request's result."""
    pending.check_room(len(request.lines))
    if first := find_repeat(owner, request, state, pending):
        return first
    lines, count, to, key, fingerprint, level = request
    check_publishable(owner, to, state, pending)
    published = entries.Published(pending.time_ns, *owner, count, len(lines), to, key, fingerprint)
    pending.add(published, level=max(level, feature_level.of_audiences(to)) if to else level)
    pending.add_events(lines, count)
    return pending.position


def find_repeat(
    owner: Owner, request: Publication, state: State, pending: PendingRecord
) -> DedupEntry | None:
    """The result of an earlier request with its idempotency key. Raises if the key is unusable."""
    if request.key is None:
        return None
    pending.claim(("keys", owner), [request.key])
    if entry := state.dedup.find(owner, request.key):
        if entry.fingerprint != request.fingerprint:
            raise KeyReused(
                "this key was used for another request",
                "draw a new key for each new request",
                field="Idempotency-Key",
            )
        return entry
    if state.dedup.is_full(owner, state.limits.max_idempotency_keys, pending.time_ns):
        problem = "too many idempotency keys in 10 minutes"
        raise OverQuota(problem, "send larger batches", code="too_many_keys")
    return None


def check_publishable(
    owner: Owner, to: list[str] | None, state: State, pending: PendingRecord
) -> None:
    if to is None:
        log_time.check_unambiguous(partial(state.policy_bounds_ns, owner.org), pending)
    if state.retention.is_over_share(owner.org, pending.now_ns):
        fix = "publish less, or wait for its older events to expire"
        raise OverQuota("your org has used its share of the log", fix, code="over_log_share")


def put_subscription(
    owner: Owner,
    subscription_id: str,
    request: SubscriptionRequest,
    state: State,
    pending: PendingRecord,
    *,
    level: int,
) -> tuple[Subscription, bool]:
    """The subscription, and whether it is new. `level` is the feature level of its filter."""
    old = state.subscription_tables.find(owner, subscription_id)
    rows = put_subscriptions(owner, {subscription_id: request}, level, state, pending)
    return (old, False) if old and not rows else (Subscription(*rows[0]), old is None)


def put_subscriptions(
    owner: Owner,
    requests: dict[str, SubscriptionRequest],
    level: int,
    state: State,
    pending: PendingRecord,
) -> list[tuple[str, str, int, float | None]]:
    """Returns the fields of each subscription that it has written, which is each that changes.

    `level` is the highest feature level of their filters.
    """
    usage = Usage.of(list(map(attrgetter("filter"), requests.values())))
    pending.check_room(size := usage.size + _ROW_BYTES * len(requests))
    pending.claim(("subscriptions", owner), requests)
    tables, limits = state.subscription_tables, state.limits
    olds = tables.of(owner).among(requests)
    growth = usage.plus(tables.usage_of(olds.values()), -1)
    count_max = limits.max_subscriptions if owner.org else limits.max_anonymous_subscriptions
    reserve("subscriptions", owner, tables.of(owner).usage, growth, count_max, state, pending)
    now, earliest = pending.position, state.retention.log_start.position
    rows = [
        (name, text, old.start if old else earliest if is_earliest else now, ttl_s)
        for name, (_, text, is_earliest, ttl_s, _, _) in requests.items()
        # One with a TTL is always written, since every proxy must restart its timer.
        if (old := olds.get(name)) is None or old.filter != text or old.ttl_s or ttl_s
    ]
    if rows:
        pending.add(entries.Subscribed(pending.time_ns, *owner, rows), size, level)
    return rows


def delete_subscription(
    owner: Owner, subscription_id: str, state: State, pending: PendingRecord
) -> None:
    pending.claim(("subscriptions", owner), [subscription_id])
    state.subscription(owner, subscription_id)
    pending.add(entries.Unsubscribed(pending.time_ns, *owner, [subscription_id]))


def expire_subscriptions(
    expired: dict[Owner, list[Subscription]], state: State, pending: PendingRecord
) -> None:
    """Deletes these subscriptions, except any that has since been replaced or has a stream."""
    for owner, subscriptions in expired.items():
        pending.claim(("subscriptions", owner), [each.id for each in subscriptions])
    for owner, subscriptions in expired.items():
        table = state.subscriptions(owner)
        unchanged = (each.id for each in subscriptions if table.get(each.id) is each)
        if ids := [each for each in unchanged if not state.is_in_use(owner, each)]:
            pending.add(entries.Unsubscribed(pending.time_ns, *owner, ids), sum(map(len, ids)))


def acknowledge(
    owner: Owner, consumer: str, position: int, state: State, pending: PendingRecord
) -> None:
    pending.claim(("consumers", owner), [consumer])
    old = state.consumers(owner).get(consumer)
    if old is None or position > old.position:
        pending.add(entries.Acked(pending.time_ns, *owner, consumer, position), len(consumer))


def delete_consumer(owner: Owner, consumer: str, state: State, pending: PendingRecord) -> None:
    pending.claim(("consumers", owner), [consumer])
    if consumer not in state.consumers(owner):
        raise NotFound("you have no consumer with this id", "see GET /v1/consumers")
    pending.add(entries.ConsumerDeleted(pending.time_ns, *owner, consumer))


def block(by: Owner, name: str, state: State, pending: PendingRecord) -> tuple[Block, bool]:
    """The block, and whether it is new."""
    pending.claim(("blocks", by.org))
    blocks = state.blocks(by.org)
    if name in blocks and not blocks[name].lifted:
        return blocks[name], False
    if name not in blocks and len(blocks) >= state.limits.max_blocks:
        raise OverQuota("the org has blocked too many identities", "raise `max_blocks`")
    made = Block(name, pending.time_ns, by.name)
    pending.add(entries.Blocked(pending.time_ns, *by, name))
    pending.close()  # So that the identity's next command is checked against the block.
    return made, True


def unblock(by: Owner, name: str, state: State, pending: PendingRecord) -> None:
    pending.claim(("blocks", by.org))
    found = state.blocks(by.org).get(name)
    if found is None or found.lifted:
        raise NotFound("this identity is not blocked", "see GET /v1/blocks")
    pending.add(entries.Unblocked(pending.time_ns, *by, name))
