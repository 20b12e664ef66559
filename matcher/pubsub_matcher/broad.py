"""Finds the readers with broad subscriptions that an event could be granted to.

The index finds subscriptions, and their grants are then looked up. It cannot find a broad one, so
here the order is the other way round: from the event's grants to their audiences. The engine judges
whoever is named here like any other reader, so naming too many is slow but never wrong.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from pubsub_matcher.grants import Grant, Grants
from pubsub_matcher.items import Chunk, Item
from pubsub_matcher.subscriptions import Reader
from pubsub_policy.access import Envelope
from pubsub_policy.audience import Audience, audience_of_one, audience_of_ref
from pubsub_schemas.evaluator import values


def broad_readers(
    chunk: Chunk, grants: Grants, members: Mapping[Audience, set[Reader]]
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
                    by_org[org] = _search_shelves(chunk, envelope, grants, members, found)
                groups += [by_org[org]] if by_org[org] else []
        if groups:
            found.setdefault(item.number, []).extend(groups)
    return found


def _search_shelves(
    chunk: Chunk,
    envelope: Envelope,
    grants: Grants,
    members: Mapping[Audience, set[Reader]],
    found: dict[int, list[Collection[Reader]]],
) -> set[Reader]:
    """Adds the readers of conditional grants to `found`, and gives those of unconditional ones."""
    always: set[Reader] = set()
    shelves = grants.shelves(envelope)
    fewer: Iterable[Audience] = shelves if len(shelves) < len(members) else members
    for audience in fewer:
        if audience not in shelves or audience not in members:
            continue
        if shelves[audience].unconditional:
            always |= members[audience]
            continue
        for item, grant in chunk.search(shelves[audience], envelope.sender.org):
            groups = found.setdefault(item.number, [])
            if grant.naming is not None:
                groups += _named_by(item, grant, members)
            elif not groups or groups[-1] is not members[audience]:
                groups.append(members[audience])
    return always


def _named_by(
    item: Item, grant: Grant, members: Mapping[Audience, set[Reader]]
) -> list[set[Reader]]:
    assert grant.naming is not None
    names = values(grant.naming.source, item.event, item.envelope.sender)
    audiences = [audience_of_ref(grant.naming.ref, n) for n in names if isinstance(n, str)]
    return [members[audience] for audience in audiences if audience in members]
