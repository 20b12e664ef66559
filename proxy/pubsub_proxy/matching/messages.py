"""The proxy's messages to matchers, as frames. `pubsub_schemas.link` has the protocol."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from pubsub_proxy.matching.readers import Reader
from pubsub_proxy.state.model import StoredPolicy, Subscription
from pubsub_schemas import link
from pubsub_schemas.limits import KIB

_BODY_BYTES = 256 * KIB


class Terms(NamedTuple):
    """The options of a `match`: which readers it is for, and how much time an org may take."""

    readers: list[int] | None = None
    without: Sequence[int] = ()
    follows: bool = False
    share_s: float | None = None
    limit_s: float | None = None


def match(runs: list[link.Run], events: list[bytes], terms: Terms) -> bytes:
    head = orjson.dumps({"type": "match", "runs": list(map(tuple, runs)), **terms._asdict()})
    return link.frame(head, link.events_body(events))


PING = match([], [], Terms())


def reader(of: Reader[Any]) -> bytes:
    who = {"org": of.identity.org, "name": of.identity.name, "groups": list(of.identity.groups)}
    return link.encode({"type": "reader", "reader": of.number, "by": of.by, **who})


def forget(number: int) -> bytes:
    return link.encode({"type": "forget", "reader": number})


def subscribe(number: int, subscriptions: Iterable[Subscription]) -> Iterator[bytes]:
    rows = ((each.id, each.start, orjson.Fragment(each.filter)) for each in subscriptions)
    return (link.encode({"type": "subscribe", "reader": number}, body) for body in bodies(rows))


def unsubscribe(number: int, ids: Iterable[str]) -> Iterator[bytes]:
    return (link.encode({"type": "unsubscribe", "reader": number}, body) for body in bodies(ids))


def grant(policies: Iterable[tuple[str, StoredPolicy]]) -> Iterator[bytes]:
    rows = ((org, policy.id, orjson.Fragment(policy.document)) for org, policy in policies)
    return (link.encode({"type": "grant"}, body) for body in bodies(rows))


def revoke(org: str, policy_id: str) -> bytes:
    return link.encode({"type": "revoke", "org": org, "id": policy_id})


def bodies(rows: Iterable[object]) -> Iterator[bytes]:
    """Yields the rows as JSON lines, split into frame bodies of about _BODY_BYTES."""
    lines, size = [], 0
    for row in rows:
        lines.append(orjson.dumps(row))
        size += len(lines[-1])
        if size >= _BODY_BYTES:
            yield b"\n".join(lines)
            lines, size = [], 0
    if lines:
        yield b"\n".join(lines)
