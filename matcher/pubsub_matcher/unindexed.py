"""Finds the readers whose unindexed subscriptions must be tried on an event.

A filter such as `[]` or a lone `contains` gives the index nothing to look up. So the search runs
the other way round: from the policies that cover the event, to their audiences, to the readers in
those. The verifier still checks each reader's access, so returning too many is slow but never
wrong.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from pubsub_matcher.grants import Grant, Grants, PolicySet
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import ReaderState
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, audience_of_one, audience_of_ref
from pubsub_schemas.evaluator import Meter, values


def unindexed_readers(
    chunk: Chunk, grants: Grants, members: Mapping[Audience, set[ReaderState]], stopwatch: Stopwatch
) -> dict[int, list[Collection[ReaderState]]]:
    """Maps an item's number to groups of readers. One reader may be in several of the groups."""
    found: dict[int, list[Collection[ReaderState]]] = {}
    if not members:
        return found
    by_org: dict[str, set[ReaderState]] = {}
    envelope: Envelope | None = None
    for item in chunk.items:
        if item.envelope is not envelope:
            envelope, org = item.envelope, item.envelope.sender.org
            named = [audience_of_one(envelope.sender), *(envelope.to or ())]
            groups: list[Collection[ReaderState]] = [members[a] for a in named if a in members]
            if envelope.to is None:
                if org not in by_org:
                    stopwatch.switch_to_publisher(org)
                    policy_sets = grants.policy_sets(envelope)
                    by_org[org] = _search_policy_sets(
                        chunk, org, policy_sets, members, found, stopwatch
                    )
                    stopwatch.switch(None)
                groups += [by_org[org]] if by_org[org] else []
        if groups:
            found.setdefault(item.number, []).extend(groups)
    return found


def _search_policy_sets(
    chunk: Chunk,
    org: str,
    policy_sets: Mapping[Audience, PolicySet],
    members: Mapping[Audience, set[ReaderState]],
    found: dict[int, list[Collection[ReaderState]]],
    meter: Meter,
) -> set[ReaderState]:
    """Finds the readers that the org's policies may grant its events to.

    Those found for particular events are added to `found`. Those to be tried on every event of the
    org are returned.
    """
    always: set[ReaderState] = set()
    for audience in shared_audiences(policy_sets, members):
        pairs = (
            None
            if policy_sets[audience].unconditional
            else chunk.search(policy_sets[audience], org)
        )
        if pairs is None:
            always |= members[audience]
            continue
        for item, grant in pairs:
            groups = found.setdefault(item.number, [])
            if grant.subscriber_ref is not None:
                groups += readers_named_by(item, grant, members, meter)
            elif not groups or groups[-1] is not members[audience]:
                groups.append(members[audience])
    return always


def shared_audiences(one: Collection[Audience], other: Collection[Audience]) -> list[Audience]:
    """Returns the audiences that are in both, going through the smaller collection."""
    fewer, more = (one, other) if len(one) < len(other) else (other, one)
    return [audience for audience in fewer if audience in more]


def readers_named_by(
    item: Item, grant: Grant, members: Mapping[Audience, set[ReaderState]], meter: Meter
) -> list[set[ReaderState]]:
    """Returns the readers whose org or id the event has in the field that the policy refers to."""
    assert grant.subscriber_ref is not None
    names = values(grant.subscriber_ref.source, item.event, item.envelope.sender, meter)
    audiences = [audience_of_ref(grant.subscriber_ref.ref, n) for n in names if isinstance(n, str)]
    return [members[audience] for audience in audiences if audience in members]
