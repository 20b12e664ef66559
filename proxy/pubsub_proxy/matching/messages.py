"""The proxy's requests to matchers, and the rows of a change. See `pubsub_schemas.link`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from pubsub_proxy.matching.batch import MatchBatch
from pubsub_proxy.matching.readers import Reader
from pubsub_proxy.state.model import StoredErasure, StoredPartner, StoredPolicy, Subscription
from pubsub_schemas import link


class Message(NamedTuple):
    header: dict[str, Any]
    body: bytes = b""

    def frame(self, request_id: int) -> bytes:
        return link.frame(orjson.dumps({**self.header, "id": request_id}), self.body)


PING = Message({"type": "ping"})
CANCEL = Message({"type": "cancel"})


def match(queue: str, batch: MatchBatch, scope: link.Scope) -> Message:
    runs = [tuple(span.run) for span in batch.spans]
    header = {"type": "match", "queue": queue, "runs": runs, **scope._asdict()}
    return Message(header, link.events_body(batch.events))


def query(org: str, line: bytes, with_views: bool, batch: MatchBatch, scope: link.Scope) -> Message:
    header, body = match(f"query {org}", batch, scope)
    return Message({**header, "type": "query", "views": with_views}, b"%b\n%b" % (line, body))


def change(org: str, rows: list[bytes]) -> Message:
    return Message({"type": "change", "queue": f"changes {org}", "org": org}, b"\n".join(rows))


# Each of these rows removes what it names if it is given None.


def policy_row(
    policy_id: str, policy: StoredPolicy | None, pseudonym_key: Callable[[], bytes]
) -> bytes:
    content: list[object] = [orjson.Fragment(policy.document)] if policy else []
    if policy and '"pseudonym"' in policy.document:
        content.append(pseudonym_key().hex())
    return orjson.dumps(["policy", policy_id, *content])


def partner_row(org: str, partner: StoredPartner | None) -> bytes:
    content = [orjson.Fragment(partner.document), partner.suspended] if partner else []
    return orjson.dumps(["partner", org, *content])


def erasure_row(erasure_id: str, erasure: StoredErasure | None) -> bytes:
    content = [erasure.through, orjson.Fragment(erasure.filter)] if erasure else []
    return orjson.dumps(["erasure", erasure_id, *content])


def subscription_row(name: str, subscription_id: str, found: Subscription | None) -> bytes:
    content = [found.start, orjson.Fragment(found.filter)] if found else []
    return orjson.dumps(["subscription", name, subscription_id, *content])


def reader_row(number: int, reader: Reader[Any] | None) -> bytes:
    content = [reader.owner.name, list(reader.identity.groups), reader.by] if reader else []
    is_throttled = [True] if reader and reader.is_throttled else []
    return orjson.dumps(["reader", number, *content, *is_throttled])
