"""Decides who a request is from."""

from __future__ import annotations

import asyncio
import hashlib
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pubsub_proxy.identity.certificates import read_certificate
from pubsub_proxy.identity.credential import (
    NO_CREDENTIAL,
    Credential,
    invalid_credential,
    missing_credential,
)
from pubsub_proxy.identity.invitations import Invitation, invalid_invitation, read_code
from pubsub_proxy.identity.issuer_keys import IssuerKeys
from pubsub_proxy.identity.issuer_tokens import UnknownKey, claimed_issuer, read_issuer_token
from pubsub_proxy.identity.issuers import parse_issuers
from pubsub_proxy.identity.settings import IdentitySettings
from pubsub_proxy.identity.tickets import Tickets
from pubsub_proxy.identity.tokens import read_token
from pubsub_proxy.identity.trust import Trust
from pubsub_proxy.identity.validity import Validity
from pubsub_schemas.errors import Forbidden, OverQuota
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

_CACHED_CREDENTIALS = 4096
_CACHED_BYTES_MAX = 8 * KIB  # Longer credentials are not cached: outside issuers choose the size.


class _Cache:
    """Caches verified credentials, since a signature costs more than the rest of a small publish.

    Refusals are not cached.
    """

    def __init__(self, read: Callable[[bytes], Credential], groups_max: int) -> None:
        self._read = read
        self._groups_max = groups_max
        self._cached = lru_cache(_CACHED_CREDENTIALS)(self._verify)
        self.clear = self._cached.cache_clear

    def read(self, proof: bytes) -> Credential:
        return self._cached(proof) if len(proof) <= _CACHED_BYTES_MAX else self._verify(proof)

    def _verify(self, proof: bytes) -> Credential:
        credential = self._read(proof)
        if len(credential.identity.groups) > self._groups_max:
            problem = f"the credential has over {self._groups_max} groups"
            raise invalid_credential(problem, "get one with fewer")
        return credential


class _Attempts:
    """Counts the requests for a certificate under each id in this minute, as each costs a write.

    Only genuine codes and certificates are counted, which bounds the table.
    """

    def __init__(self, count_max: int, what: str) -> None:
        self._what = what
        self._count_max = count_max
        self._minute = 0.0
        self._counts = Counter[str]()

    def count(self, credential_id: str, now_s: float) -> None:
        minute, past_s = divmod(now_s, 60)
        if minute != self._minute:
            self._minute, self._counts = minute, Counter()
        self._counts[credential_id] += 1
        if self._counts[credential_id] > self._count_max:
            problem = f"{self._what} was tried {self._count_max} times within a minute"
            raise OverQuota(problem, "wait", code="over_rate", retry_after_s=60 - past_s)


class Authenticator:
    def __init__(self, trust: Trust, tickets: Tickets, settings: IdentitySettings) -> None:
        self.trust = trust
        self.tickets = tickets
        self._settings = settings
        token_key = trust.token_key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self._token_key_id = hashlib.sha256(token_key).hexdigest()
        self._tokens = _Cache(self._read_token, settings.max_groups)
        self._certificates = _Cache(self._read_certificate, settings.max_groups)
        self._joins = _Attempts(settings.max_enrolments_per_min, "the invitation")
        self._renewals = _Attempts(settings.max_enrolments_per_min, "renewing this credential")
        trust.listeners.append(self._certificates.clear)
        self._issuers: dict[str | None, IssuerKeys] = {
            issuer.url: IssuerKeys(issuer, self._tokens.clear) for issuer in parse_issuers(settings)
        }

    async def watch(self) -> None:
        """Keeps the broker's certificates and the issuers' keys up to date, for ever."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.trust.watch())
            for source in self._issuers.values():
                tasks.create_task(source.watch())

    async def authenticate(
        self,
        now_s: float,
        ticket: str | None,
        authorization: bytes | None,
        certificate: bytes | None,
    ) -> Credential:
        """Uses the ticket, else the token, else the certificate. A bad one is never skipped."""
        if ticket is not None:
            credential = self.tickets.read(ticket, now_s)
        elif authorization is not None:
            scheme, _, token = authorization.partition(b" ")
            if scheme.lower() != b"bearer":
                raise invalid_credential("the Authorization header is not `Bearer TOKEN`")
            try:
                credential = self._tokens.read(token.strip())
            except UnknownKey as unknown:
                credential = await self._read_with_new_keys(unknown.issuer_url, token.strip())
        elif certificate is not None:
            credential = self._certificates.read(certificate)
        elif self._settings.anonymous:
            return NO_CREDENTIAL
        else:
            raise missing_credential()
        credential.check_current(now_s)
        return credential

    def read_invitation(self, code: str, now_s: float) -> Invitation:
        invitation = read_code(code, self.trust.signing_authority(), now_s)
        self._joins.count(invitation.id, now_s)
        if invitation.maker is not None and not self._is_trusted(invitation.maker.issuer):
            raise invalid_invitation("the CA or issuer of the invitation's maker has been removed")
        return invitation

    def admit_renewal(self, credential: Credential, now_s: float) -> None:
        credential.require_identity()
        credential.check_not_superseded()
        if not credential.is_renewable:
            problem = "only a certificate of the broker's own CA can be renewed here"
            raise Forbidden(problem, "get a new credential from its issuer", code="not_renewable")
        self._renewals.count(credential.id, now_s)

    def anchor_of(self, credential: Credential) -> str:
        """Names what vouches for it: a CA, an outside issuer, or the broker's key for tokens."""
        return credential.issuer or self._token_key_id

    def trusted_until_s(self, anchor: str, identity: Identity) -> float:
        """Until when that anchor is trusted to vouch for the identity. 0 if it is not."""
        if anchor == self._token_key_id:
            return math.inf
        if source := self._issuers.get(anchor):
            return math.inf if source.issuer.mapping.may_give(identity) else 0
        for signer in self.trust.signers:
            if signer.fingerprint == anchor and signer.may_give(identity):
                return Validity.of(signer.certificate).end_s
        return 0

    def _is_trusted(self, issuer: str) -> bool:
        cas = (each.fingerprint for each in self.trust.signers)
        return not issuer or issuer in self._issuers or issuer in cas

    async def _read_with_new_keys(self, issuer_url: str, token: bytes) -> Credential:
        await self._issuers[issuer_url].refresh()
        try:
            return self._tokens.read(token)
        except UnknownKey:
            problem = "the token is not signed by a key that its issuer publishes"
            raise invalid_credential(problem, "get a new one from its issuer") from None

    def _read_token(self, token: bytes) -> Credential:
        if self._issuers and (source := self._issuers.get(claimed_issuer(token))):
            credential = read_issuer_token(source.issuer, source.keys, token)
            return replace(credential, issuer=source.issuer.url)
        return read_token(self.trust.token_key, token)

    def _read_certificate(self, der: bytes) -> Credential:
        return read_certificate(self.trust.signers, der)
