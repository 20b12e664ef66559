"""Finds the readers with broad subscriptions that an event could be granted to.

The index finds subscriptions, and their grants are then looked up. It cannot find a broad one, so
here the order is the other way round: from the event's grants to their audiences. The engine judges
whoever is named here like any other reader, so naming too many is slow but never wrong.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from pubsub_matcher.grants import Grant, Grants, Shelf
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.stopwatch import Stopwatch
from pubsub_matcher.subscriptions import Reader
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, audience_of_one, audience_of_ref
from pubsub_schemas.evaluator import Meter, values


def broad_readers(
    chunk: Chunk, grants: Grants, members: Mapping[Audience, set[Reader]], stopwatch: Stopwatch
) -> dict[int, list[Collection[Reader]]]:
    """By each item's number, groups of readers. One reader may be in several of them."""
    found: dict[int, list[Collection[Reader]]] = {}
    if not members:
        return found
    by_org: dict[str, set[Reader]] = {}
    envelope: Envelope | None = None
    for item in chunk.items:
        if item.envelope is not envelope:
            envelope, org = item.envelope, item.envelope.sender.org
            named = [audience_of_one(envelope.sender), *(envelope.to or ())]
            groups: list[Collection[Reader]] = [members[a] for a in named if a in members]
            if envelope.to is None:
                if org not in by_org:
                    stopwatch.switch_to_publisher(org)
                    shelves = grants.shelves(envelope)
                    by_org[org] = _search_shelves(chunk, org, shelves, members, found, stopwatch)
                    stopwatch.switch(None)
                groups += [by_org[org]] if by_org[org] else []
        if groups:
            found.setdefault(item.number, []).extend(groups)
    return found


def _search_shelves(
    chunk: Chunk,
    org: str,
    shelves: Mapping[Audience, Shelf],
    members: Mapping[Audience, set[Reader]],
    found: dict[int, list[Collection[Reader]]],
    meter: Meter,
) -> set[Reader]:
    """Adds the readers that some of the org's events may reach to `found`, and gives the rest."""
    always: set[Reader] = set()
    for audience in shared_audiences(shelves, members):
        pairs = None if shelves[audience].unconditional else chunk.search(shelves[audience], org)
        if pairs is None:
            always |= members[audience]
            continue
        for item, grant in pairs:
            groups = found.setdefault(item.number, [])
            if grant.naming is not None:
                groups += named_by(item, grant, members, meter)
            elif not groups or groups[-1] is not members[audience]:
                groups.append(members[audience])
    return always


def shared_audiences(one: Collection[Audience], other: Collection[Audience]) -> list[Audience]:
    fewer, more = (one, other) if len(one) < len(other) else (other, one)
    return [audience for audience in fewer if audience in more]


def named_by(
    item: Item, grant: Grant, members: Mapping[Audience, set[Reader]], meter: Meter
) -> list[set[Reader]]:
    assert grant.naming is not None
    names = values(grant.naming.source, item.event, item.envelope.sender, meter)
    audiences = [audience_of_ref(grant.naming.ref, n) for n in names if isinstance(n, str)]
    return [members[audience] for audience in audiences if audience in members]
