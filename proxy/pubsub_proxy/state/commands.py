"""What users can write to the log, and the rules for when they may.

A command looks at the state and adds entries to a draft, or raises before adding any. It may run
again if the draft loses a race, so it has no other effect.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from pubsub_policy.audience import parse_audience
from pubsub_proxy.log import records
from pubsub_proxy.state import log_time
from pubsub_proxy.state.draft import Draft
from pubsub_proxy.state.model import LISTED_PREFIX, Block, StoredPolicy, Subscription
from pubsub_proxy.state.receipts import Receipt
from pubsub_proxy.state.shelf import Shelf, T
from pubsub_proxy.state.state import State
from pubsub_schemas import strict_json
from pubsub_schemas.errors import KeyReused, NotFound, OverQuota
from pubsub_schemas.identity import Owner
from pubsub_schemas.requests import SubscriptionRequest
from pubsub_schemas.times import format_time


class Publication(NamedTuple):
    lines: bytes  # The events, as compact JSON, one a line.
    event_count: int
    to: list[str] | None = None
    key: str | None = None
    fingerprint: str | None = None


def publish(owner: Owner, request: Publication, state: State, draft: Draft) -> int | Receipt:
    """The position of the last event or, for a repeated key, the first request's receipt."""
    if request.key is not None:
        draft.claim(("key", owner, request.key))
        if receipt := state.receipts.find(owner, request.key):
            if receipt.fingerprint != request.fingerprint:
                raise KeyReused(
                    "this key was used for another request",
                    "draw a new key for each new request",
                    field="Idempotency-Key",
                )
            return receipt
        if state.receipts.is_full(owner, state.limits.max_idempotency_keys, draft.time_ns):
            problem = "too many idempotency keys in 10 minutes"
            raise OverQuota(problem, "send larger batches", code="too_many_keys")
    if request.to is None:
        log_time.check_grants_are_certain(owner.org, state, draft)
    if state.history.is_over_share(owner.org, draft.now_ns):
        fix = "publish less, or wait for its older events to expire"
        raise OverQuota("your org has used its share of the log", fix, code="over_log_share")
    lines, count, to, key, fingerprint = request
    draft.add(records.Published(draft.time_ns, *owner, count, len(lines), to, key, fingerprint))
    draft.add_events(lines, count)
    return draft.position


def put_subscriptions(
    owner: Owner, requests: dict[str, SubscriptionRequest], state: State, draft: Draft
) -> list[tuple[Subscription, bool]]:
    """Each subscription, and whether it is new."""
    draft.claim(*(("subscription", owner, subscription_id) for subscription_id in requests))
    shelf, limits = state.subscriptions(owner), state.limits
    results, changed = [], []
    for subscription_id, request in requests.items():
        old = shelf.get(subscription_id)
        start = state.history.horizon.position if request.earliest else draft.position
        new = Subscription(
            subscription_id, request.filter, old.start if old else start, request.ttl_s
        )
        results.append((new, old is None))
        if new != old or new.ttl_s is not None:  # Every proxy must start that count again.
            changed.append(new)
    if changed:
        count_max = limits.max_subscriptions if owner.org else limits.max_anonymous_subscriptions
        _reserve("subscriptions", owner, shelf, changed, count_max, state, draft)
        rows = [(each.id, each.filter, each.start, each.ttl_s) for each in changed]
        draft.add(records.Subscribed(draft.time_ns, *owner, rows), sum(s.size for s in changed))
    return results


def delete_subscription(owner: Owner, subscription_id: str, state: State, draft: Draft) -> None:
    draft.claim(("subscription", owner, subscription_id))
    state.subscription(owner, subscription_id)
    draft.add(records.Unsubscribed(draft.time_ns, *owner, [subscription_id]))


def expire_subscriptions(
    expired: dict[Owner, list[Subscription]], state: State, draft: Draft
) -> None:
    """Leaves any that was replaced or streamed in the meantime."""
    draft.claim(*(("subscription", owner, s.id) for owner in expired for s in expired[owner]))
    for owner, subscriptions in expired.items():
        shelf = state.subscriptions(owner)
        unchanged = (each.id for each in subscriptions if shelf.get(each.id) is each)
        if ids := [each for each in unchanged if not state.holds.is_streamed(owner, each)]:
            draft.add(records.Unsubscribed(draft.time_ns, *owner, ids), sum(map(len, ids)))


def acknowledge(owner: Owner, consumer: str, position: int, state: State, draft: Draft) -> None:
    draft.claim(("consumer", owner, consumer))
    old = state.consumers(owner).get(consumer)
    if old is None or position > old.position:
        draft.add(records.Acked(draft.time_ns, *owner, consumer, position), len(consumer))


def delete_consumer(owner: Owner, consumer: str, state: State, draft: Draft) -> None:
    draft.claim(("consumer", owner, consumer))
    if consumer not in state.consumers(owner):
        raise NotFound("you have no consumer with this id", "see GET /v1/consumers")
    draft.add(records.ConsumerDeleted(draft.time_ns, *owner, consumer))


def put_policy(
    by: Owner, policy_id: str, normal: dict[str, Any], state: State, draft: Draft
) -> tuple[StoredPolicy, bool]:
    """The policy, and whether it is new. `normal` is from `pubsub_policy.policies.normalize`."""
    draft.claim(("policy", by.org, policy_id))
    shelf = state.policies(by.org)
    old = shelf.get(policy_id)
    if old and _is_same(old, normal):
        return old, False
    since = normal.get("since", format_time(draft.time_ns))
    document = strict_json.dumps({**normal, "since": since})
    audience, since_given = parse_audience(normal["group"], by.org), "since" in normal
    new = StoredPolicy(policy_id, audience, document, since_given)
    _reserve("policies", by.org, shelf, [new], state.limits.max_policies, state, draft)
    entry = records.PolicyPut(draft.time_ns, *by, policy_id, audience, document, since_given)
    draft.add(entry, new.size)
    return new, old is None


def delete_policy(by: Owner, policy_id: str, state: State, draft: Draft) -> None:
    draft.claim(("policy", by.org, policy_id))
    state.policy(by.org, policy_id)
    draft.add(records.PolicyDeleted(draft.time_ns, *by, policy_id))


def delete_unlisted_policies(listed: set[tuple[str, str]], state: State, draft: Draft) -> None:
    """Remove the policies from earlier settings that are not among these (org, id) pairs."""
    for org, policy in state.all_policies():
        if policy.id.startswith(LISTED_PREFIX) and (org, policy.id) not in listed:
            delete_policy(Owner(org, ""), policy.id, state, draft)


def block(by: Owner, name: str, state: State, draft: Draft) -> tuple[Block, bool]:
    """The block, and whether it is new."""
    draft.claim(("blocks", by.org))
    blocks = state.blocks(by.org)
    if name in blocks and not blocks[name].lifted:
        return blocks[name], False
    if name not in blocks and len(blocks) >= state.limits.max_blocks:
        raise OverQuota("the org has blocked too many identities", "raise `max_blocks`")
    made = Block(name, draft.time_ns, by.name)
    draft.add(records.Blocked(draft.time_ns, *by, name))
    draft.close()  # What the identity sends next must meet the block.
    return made, True


def unblock(by: Owner, name: str, state: State, draft: Draft) -> None:
    draft.claim(("blocks", by.org))
    found = state.blocks(by.org).get(name)
    if found is None or found.lifted:
        raise NotFound("this identity is not blocked", "see GET /v1/blocks")
    draft.add(records.Unblocked(draft.time_ns, *by, name))


def _is_same(old: StoredPolicy, normal: dict[str, Any]) -> bool:
    stored = json.loads(old.document)
    if "since" not in normal and not old.since_given:
        del stored["since"]
    # As text, since Python takes `true` for `1`.
    return strict_json.dumps(stored, sort_keys=True) == strict_json.dumps(normal, sort_keys=True)


def _reserve(
    what: str,
    owner: Owner | str,
    shelf: Shelf[T],
    items: Sequence[T],
    count_max: int,
    state: State,
    draft: Draft,
) -> None:
    replaced = [shelf[item.id] for item in items if item.id in shelf]
    count = len(items) - len(replaced)
    size = sum(item.size for item in items) - sum(item.size for item in replaced)
    earlier_count, earlier_size = draft.growth(owner)
    if count > 0 and len(shelf) + earlier_count + count > count_max:
        raise OverQuota(f"this would make over {count_max} {what}", "delete some first")
    if size > 0 and shelf.size + earlier_size + size > state.limits.max_stored_bytes:
        problem = f"the {what} would take over {state.limits.max_stored_bytes} bytes"
        raise OverQuota(problem, "delete some first")
    draft.grow(owner, count, size)
