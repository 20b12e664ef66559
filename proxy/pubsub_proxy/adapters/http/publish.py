"""POST /v1/events."""

from __future__ import annotations

import hashlib
from functools import partial

import orjson

from pubsub_policy.audience import parse_audience
from pubsub_proxy.adapters.http import cloudevents
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.ingest.events import parse_events
from pubsub_proxy.net.http.bodies import Body
from pubsub_proxy.net.http.replies import Reply, ok
from pubsub_proxy.net.http.request import Query, Receive, Scope
from pubsub_proxy.service.broker import Broker
from pubsub_proxy.service.publishing import parse_and_store
from pubsub_proxy.state.commands import Publication
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import Limits

_KEY_BYTES_MAX = 255


async def publish(
    broker: Broker,
    credential: Credential,
    scope: Scope,
    headers: dict[bytes, bytes],
    body: Body,
    receive: Receive,
) -> Reply:
    credential.require("publish")
    to = _recipients(Query(scope, ["to"]).all("to"), credential, broker.settings)
    key = headers.get(b"idempotency-key")
    if key is not None and not 0 < len(key) <= _KEY_BYTES_MAX:
        raise Invalid(
            "Idempotency-Key", "it is empty or too long", f"use 1 to {_KEY_BYTES_MAX} bytes"
        )
    attributes = cloudevents.attributes_of(headers)
    content = await body.read(credential.identity.org, headers, receive, is_json=attributes is None)
    parse = partial(_publication, content, attributes, to, key, broker.settings)
    accepted = await parse_and_store(broker, credential, len(content), parse)
    return ok(accepted._asdict())


def _recipients(groups: list[str], credential: Credential, limits: Limits) -> list[str] | None:
    if not groups:
        return None
    credential.require("grant")
    if len(groups) > limits.max_groups:
        raise Invalid("to", f"over {limits.max_groups} groups", "use a standing policy")
    return sorted({parse_audience(group, credential.identity.org, "to") for group in groups})


def _publication(
    content: bytes,
    attributes: dict[str, str] | None,
    to: list[str] | None,
    key: bytes | None,
    limits: Limits,
) -> Publication:
    if attributes is not None:
        content = cloudevents.structured(attributes, content, limits.max_nesting)
    events = parse_events(content, limits)
    if key is None:
        return Publication(*events, to)
    return Publication(*events, to, _hash(key), _hash(orjson.dumps(to), content))


def _hash(*parts: bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
