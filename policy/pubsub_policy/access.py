"""The plain definition of who gets which event, and which fields of it.

Explanations call these functions, and seeded tests hold the matcher's faster engine to `delivery`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from pubsub_policy.audience import Audience, audiences_of
from pubsub_policy.policies import Policy
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.paths import Event, Key, Meta


class Envelope(NamedTuple):
    """What the broker knows about an event besides its content."""

    sender: Owner
    time_ns: int
    to: frozenset[Audience] | None = None  # Set if the publisher named the recipients itself.


class Subscriber:
    def __init__(self, identity: Identity) -> None:
        self.owner = identity.owner
        self.anonymous = identity.anonymous
        self.audiences = audiences_of(identity)


def grants(policy: Policy, subscriber: Subscriber, envelope: Envelope, event: Event) -> bool:
    parties = Parties(envelope.sender, subscriber.owner)
    return covers(policy, subscriber, envelope) and matches(policy.filter, event, parties)


def covers(policy: Policy, subscriber: Subscriber, envelope: Envelope) -> bool:
    """Whether the policy applies to this subscriber and envelope, leaving its filter aside."""
    return (
        envelope.to is None
        and policy.org == envelope.sender.org
        and policy.audience in subscriber.audiences
        and in_force(policy, envelope.time_ns)
        # An anonymous subscriber never passes a policy that has a `ref`. Otherwise, under `not`,
        # having no org would earn it a grant.
        and not (policy.has_ref and subscriber.anonymous)
    )


def in_force(policy: Policy, time_ns: int) -> bool:
    has_begun = policy.since_ns is None or time_ns >= policy.since_ns
    return has_begun and (policy.until_ns is None or time_ns < policy.until_ns)


def sees_whole(subscriber: Subscriber, envelope: Envelope) -> bool:
    """Whether the event needs no policy: it is the subscriber's own, or was sent to it."""
    if subscriber.owner == envelope.sender:
        return True
    return envelope.to is not None and not envelope.to.isdisjoint(subscriber.audiences)


def view_of(
    policies: Iterable[Policy], subscriber: Subscriber, envelope: Envelope, event: Event
) -> View | None:
    """Returns what the subscriber may see of the event. None if it may not learn of it at all."""
    if sees_whole(subscriber, envelope):
        return WHOLE
    views = [policy.view for policy in policies if grants(policy, subscriber, envelope, event)]
    return union(views) if views else None


def may_test(keys: Iterable[Key], view: View, subscriber: Subscriber, envelope: Envelope) -> bool:
    """Whether the subscriber may see all of these keys.

    A filter that tests anything hidden matches nothing. Otherwise a subscriber could find out a
    hidden value from which of its filters match.
    """
    for key in keys:
        if isinstance(key, Meta):
            if key is Meta.SENDER and subscriber.owner.org != envelope.sender.org:
                return False
        elif not view.shows(key):
            return False
    return True


def delivery(
    constraints: Filter,
    policies: Iterable[Policy],
    subscriber: Subscriber,
    envelope: Envelope,
    event: Event,
    by: Key | None = None,
) -> Event | None:
    """Returns what one subscription gets of one event, or None. The matcher must agree with this.

    The key that a stream is sharded `by` counts as tested, because which shard gets an event
    reveals something of that key's value.
    """
    tested = tested_keys(constraints) | (set() if by is None else {by})
    view = view_of(policies, subscriber, envelope, event)
    if view is None or not may_test(tested, view, subscriber, envelope):
        return None
    shown = view.cut(event)
    parties = Parties(envelope.sender, subscriber.owner)
    return shown if matches(constraints, shown, parties) else None
