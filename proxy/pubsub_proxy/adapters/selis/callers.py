"""Reads `authHash` and `subscriptionId`, with which every call of a subscriber begins."""

from __future__ import annotations

from typing import Any, NamedTuple

from pubsub_proxy.service.gateway import Service
from pubsub_proxy.service.streams import TransientSubscriber
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid, Unauthenticated
from pubsub_schemas.limits import KIB

# The token is inside, so this much is read of a caller who is not yet known.
CALL_BYTES_MAX = 64 * KIB


class Call(NamedTuple):
    org: str
    subscriber: TransientSubscriber
    name: str | None  # The client's id of a subscription.
    document: dict[str, Any]


async def read_call(content: bytes, service: Service) -> Call:
    fields = "authHash", "subscriptionId", "data"
    document = check_object(strict_json.loads(content), "", optional=fields)
    token, name = document.get("authHash"), document.get("subscriptionId")
    if not isinstance(token, str) or not token:
        raise Unauthenticated("this needs a credential", "give a bearer token", field="authHash")
    caller = await service.authenticate(authorization=b"Bearer " + token.encode())
    subscriber = caller.acting_as(TransientSubscriber)
    if not isinstance(name, str | None):
        raise Invalid("subscriptionId", "this is not text", "give a string, or leave it out")
    return Call(caller.identity.org, subscriber, name or None, document)
