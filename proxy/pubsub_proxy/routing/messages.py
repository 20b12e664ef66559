"""The proxy's messages to matchers, as frames. `pubsub_schemas.link` has the protocol."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import orjson

from pubsub_proxy.state.model import StoredPolicy, Subscription
from pubsub_schemas import link
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

_BODY_BYTES = 256 * KIB


def match(runs: list[link.Run], events: list[bytes], readers: list[int] | None) -> bytes:
    head = orjson.dumps({"type": "match", "runs": list(map(tuple, runs)), "readers": readers})
    return link.frame(head, link.events_body(events))


def reader(number: int, identity: Identity) -> bytes:
    who = {"org": identity.org, "name": identity.name, "groups": list(identity.groups)}
    return link.encode({"type": "reader", "reader": number, **who})


def forget(number: int) -> bytes:
    return link.encode({"type": "forget", "reader": number})


def subscribe(number: int, subscriptions: Iterable[Subscription]) -> Iterator[bytes]:
    rows = ((each.id, each.start, orjson.Fragment(each.filter)) for each in subscriptions)
    return (link.encode({"type": "subscribe", "reader": number}, body) for body in bodies(rows))


def unsubscribe(number: int, subscription_id: str) -> bytes:
    return link.encode({"type": "unsubscribe", "reader": number, "id": subscription_id})


def grant(policies: Iterable[tuple[str, StoredPolicy]]) -> Iterator[bytes]:
    rows = ((org, policy.id, orjson.Fragment(policy.document)) for org, policy in policies)
    return (link.encode({"type": "grant"}, body) for body in bodies(rows))


def revoke(org: str, policy_id: str) -> bytes:
    return link.encode({"type": "revoke", "org": org, "id": policy_id})


def bodies(rows: Iterable[object]) -> Iterator[bytes]:
    """Bodies of a moderate size, with a row a line, which hold all the rows between them."""
    lines, size = [], 0
    for row in rows:
        lines.append(orjson.dumps(row))
        size += len(lines[-1])
        if size >= _BODY_BYTES:
            yield b"\n".join(lines)
            lines, size = [], 0
    if lines:
        yield b"\n".join(lines)
