"""Reads `authHash` and `subscriptionId`, with which every call of a subscriber begins."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from pubsub_proxy.identity.authenticator import Authenticator
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.state.state import State
from pubsub_schemas import strict_json
from pubsub_schemas.documents import check_object
from pubsub_schemas.errors import Invalid, Unauthenticated
from pubsub_schemas.limits import KIB

# The token is inside, so this much is read of a caller who is not yet known.
CALL_BYTES_MAX = 64 * KIB


class Call(NamedTuple):
    credential: Credential
    name: str | None  # The client's id of a subscription.
    document: dict[str, Any]


async def read_call(content: bytes, authenticator: Authenticator, state: State) -> Call:
    fields = "authHash", "subscriptionId", "data"
    document = check_object(strict_json.loads(content), "", optional=fields)
    token, name = document.get("authHash"), document.get("subscriptionId")
    if not isinstance(token, str) or not token:
        raise Unauthenticated("this needs a credential", "give a bearer token", field="authHash")
    authorization = b"Bearer " + token.encode()
    credential = await authenticator.authenticate(time.time(), None, authorization, None)
    state.check_admitted(credential)
    credential.require("subscribe")
    if not isinstance(name, str | None):
        raise Invalid("subscriptionId", "this is not text", "give a string, or leave it out")
    return Call(credential, name or None, document)
