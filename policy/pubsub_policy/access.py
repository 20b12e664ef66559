"""The plain definition of who gets which event, and which fields of it.

Explanations call these functions, and seeded tests hold the matcher's faster engine to `delivery`.
An event's topic is one of its members here, at `paths.TOPIC`. So a view has it only if the view is
whole or lists `$topic`, and no filter can test it otherwise.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pubsub_policy.audience import Audience, audiences_of
from pubsub_policy.partners import Partner, is_suspended
from pubsub_policy.policies import Policy
from pubsub_policy.views import WHOLE, View, union
from pubsub_schemas.evaluator import Parties, matches
from pubsub_schemas.filters import Filter, tested_keys
from pubsub_schemas.identity import Identity, Owner
from pubsub_schemas.meter import UNMETERED, Meter
from pubsub_schemas.paths import Event, Key, Meta


class Envelope(NamedTuple):
    """What the broker knows about an event besides its content."""

    sender: Owner
    time_ns: int
    to: frozenset[Audience] | None = None  # Set if the publisher named the recipients itself.
    position: int = 0  # In the log. Only erasures look at it.


class Erasure(NamedTuple):
    """Hides for good an org's events that match, up to a position in the log."""

    org: str
    filter: Filter
    through: int


class Context(NamedTuple):
    """All that decides a delivery, beside the policies, the subscriber and the event."""

    partners: Mapping[tuple[str, str], Partner] = {}  # By the register's org, and the partner's.
    erasures: Sequence[Erasure] = ()
    now_ns: int = 0  # The time of delivery.
    delay_s: float = 0  # What the subscriber has asked for.

    def partner(self, org: str, partner_org: str) -> Partner | None:
        return self.partners.get((org, partner_org))


_PLAIN = Context()


class Subscriber:
    def __init__(self, identity: Identity) -> None:
        self.owner = identity.owner
        self.anonymous = identity.anonymous
        self.audiences = audiences_of(identity)


def parties_of(subscriber: Subscriber, envelope: Envelope, context: Context = _PLAIN) -> Parties:
    partner = context.partner(envelope.sender.org, subscriber.owner.org)
    return Parties(envelope.sender, subscriber.owner, partner, envelope.time_ns)


def audiences_for(
    subscriber: Subscriber, envelope: Envelope, context: Context = _PLAIN
) -> frozenset[Audience]:
    """The subscriber's audiences, with those that the publisher's register adds for this event."""
    partner = context.partner(envelope.sender.org, subscriber.owner.org)
    return subscriber.audiences.union(partner.audiences_at(envelope.time_ns) if partner else ())


def grants(
    policy: Policy,
    subscriber: Subscriber,
    envelope: Envelope,
    event: Event,
    context: Context = _PLAIN,
    meter: Meter = UNMETERED,
) -> bool:
    if not covers(policy, subscriber, envelope, context):
        return False
    return matches(policy.filter, event, parties_of(subscriber, envelope, context), meter)


def covers(
    policy: Policy, subscriber: Subscriber, envelope: Envelope, context: Context = _PLAIN
) -> bool:
    """Whether the policy applies to this subscriber and envelope, leaving its filter aside."""
    return (
        envelope.to is None
        and policy.org == envelope.sender.org
        and policy.audience in audiences_for(subscriber, envelope, context)
        and in_force(policy, envelope.time_ns)
        and counts(policy, context.now_ns, context.delay_s)
        and not is_suspended(policy.org, subscriber.owner.org, context.partner)
        # An anonymous subscriber never passes a policy that has a `ref`. Otherwise, under `not`,
        # having no org would earn it a grant.
        and not (policy.has_ref and subscriber.anonymous)
    )


def in_force(policy: Policy, time_ns: int) -> bool:
    """Whether the policy covers events that were published at that time."""
    has_begun = policy.since_ns is None or time_ns >= policy.since_ns
    return has_begun and (policy.until_ns is None or time_ns < policy.until_ns)


def counts(policy: Policy, now_ns: int, delay_s: float) -> bool:
    """Whether the policy grants anything at that time, to one who asks for that delay."""
    return policy.delay_s <= delay_s and (policy.expires_ns is None or now_ns < policy.expires_ns)


def is_erased(
    erasures: Iterable[Erasure], envelope: Envelope, event: Event, meter: Meter = UNMETERED
) -> bool:
    parties = Parties(envelope.sender, envelope.sender)
    return any(
        erasure.org == envelope.sender.org
        and envelope.position <= erasure.through
        and matches(erasure.filter, event, parties, meter)
        for erasure in erasures
    )


def sees_whole(subscriber: Owner, audiences: Iterable[Audience], envelope: Envelope) -> bool:
    """Whether the event needs no policy: it is the subscriber's own, or was sent to it."""
    if subscriber == envelope.sender:
        return True
    return envelope.to is not None and not envelope.to.isdisjoint(audiences)


def view_of(
    policies: Iterable[Policy],
    subscriber: Subscriber,
    envelope: Envelope,
    event: Event,
    context: Context = _PLAIN,
    meter: Meter = UNMETERED,
) -> View | None:
    """Returns what the subscriber may see of the event. None if it may not learn of it at all."""
    if is_suspended(envelope.sender.org, subscriber.owner.org, context.partner):
        return None
    if is_erased(context.erasures, envelope, event, meter):
        return None
    if sees_whole(subscriber.owner, audiences_for(subscriber, envelope, context), envelope):
        return WHOLE
    views = [p.view for p in policies if grants(p, subscriber, envelope, event, context, meter)]
    return union(views, meter).bind(parties_of(subscriber, envelope, context)) if views else None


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
    context: Context = _PLAIN,
    meter: Meter = UNMETERED,
) -> Event | None:
    """Returns what one subscription gets of one event, or None. The matcher must agree with this.

    The key that a stream is sharded `by` counts as tested, because which shard gets an event
    reveals something of that key's value.
    """
    tested = tested_keys(constraints) | (set() if by is None else {by})
    view = view_of(policies, subscriber, envelope, event, context, meter)
    if view is None or not may_test(tested, view, subscriber, envelope):
        return None
    shown = view.cut(event, meter)
    parties = Parties(envelope.sender, subscriber.owner)
    return shown if matches(constraints, shown, parties, meter) else None
