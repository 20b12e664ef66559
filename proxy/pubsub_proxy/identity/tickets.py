"""Tickets: a credential, encrypted so that it can stand in a URL for a short while.

Browsers cannot set headers on a websocket. A ticket is stored nowhere, so any proxy can read it.
"""

from __future__ import annotations

import base64

import orjson
from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.credential_ids import UNKNOWN
from pubsub_proxy.identity.validity import CLOCK_SKEW_S
from pubsub_schemas.errors import Unauthenticated
from pubsub_schemas.identity import Identity

LIFETIME_S = 30

# A proxy of the first release fails on a ticket with one more field, but ignores an unknown role.
# So the credential's id is the last of the roles, under a prefix that no role can have.
_ID_PREFIX = "credential:"


class Tickets:
    def __init__(self, keys: list[bytes]) -> None:
        self.use_keys(keys)

    def use_keys(self, keys: list[bytes]) -> None:
        """The first key encrypts new tickets. All of the keys decrypt."""
        self._cipher = MultiFernet([Fernet(base64.urlsafe_b64encode(key)) for key in keys])

    def issue(self, credential: Credential, now_s: float) -> str:
        who = credential.identity
        times = [now_s + LIFETIME_S, credential.issued_at_s, credential.expires_at_s]
        roles = [*who.roles, _ID_PREFIX + credential.id]
        content = orjson.dumps([who.org, who.name, list(who.groups), roles, *times])
        return self._cipher.encrypt(content).decode().rstrip("=")

    def read(self, ticket: str, now_s: float) -> Credential:
        try:
            content = self._cipher.decrypt((ticket + "=" * (-len(ticket) % 4)).encode())
        except InvalidToken:
            raise _refused("the ticket is not one of this broker's") from None
        org, name, groups, roles, usable_until_s, issued_at_s, expires_at_s = orjson.loads(content)
        if now_s > usable_until_s:
            raise _refused(f"the ticket is over {LIFETIME_S} s old")
        if now_s < usable_until_s - LIFETIME_S - CLOCK_SKEW_S:
            raise _refused("the ticket is dated in the future, so a proxy's clock is or was wrong")
        has_id = roles and roles[-1].startswith(_ID_PREFIX)
        credential_id = roles.pop().removeprefix(_ID_PREFIX) if has_id else UNKNOWN
        identity = Identity(org, name, frozenset(groups), frozenset(roles))
        return Credential(identity, issued_at_s, expires_at_s, id=credential_id)


def _refused(problem: str) -> Unauthenticated:
    return Unauthenticated(problem, "get a new one from POST /v1/tickets", code="invalid_ticket")
