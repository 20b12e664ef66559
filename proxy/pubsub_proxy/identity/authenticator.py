"""Decides who a request is from."""

from __future__ import annotations

from functools import lru_cache, partial

from pubsub_proxy.identity.certificates import read_certificate
from pubsub_proxy.identity.credential import (
    NO_CREDENTIAL,
    Credential,
    invalid_credential,
    missing_credential,
)
from pubsub_proxy.identity.tickets import Tickets
from pubsub_proxy.identity.tokens import read_token
from pubsub_proxy.identity.trust import Trust
from pubsub_proxy.settings import Settings

# Verifying a signature costs more than all the rest of a small publish. Refusals are not cached.
_CACHED_CREDENTIALS = 4096


class Authenticator:
    def __init__(self, trust: Trust, tickets: Tickets, settings: Settings) -> None:
        self.trust = trust
        self.tickets = tickets
        self._settings = settings
        self._read_token = lru_cache(_CACHED_CREDENTIALS)(partial(read_token, trust.token_key))
        self._read_certificate = lru_cache(_CACHED_CREDENTIALS)(read_certificate)

    async def authenticate(
        self,
        now_s: float,
        ticket: str | None,
        authorization: bytes | None,
        certificate: bytes | None,
    ) -> Credential:
        """The first that is given decides. A bad one never falls back on the next."""
        if ticket is not None:
            credential = self.tickets.read(ticket, now_s)
        elif authorization is not None:
            scheme, _, token = authorization.partition(b" ")
            if scheme.lower() != b"bearer":
                raise invalid_credential("the Authorization header is not `Bearer TOKEN`")
            credential = self._read_token(token.strip())
        elif certificate is not None:
            credential = self._read_certificate(self.trust.dropped_cas, certificate)
        elif self._settings.anonymous:
            return NO_CREDENTIAL
        else:
            raise missing_credential()
        credential.check_current(now_s)
        if len(credential.identity.groups) > self._settings.max_groups:
            raise invalid_credential(f"the credential has over {self._settings.max_groups} groups")
        return credential
