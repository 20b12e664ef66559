"""A credential: an identity, and the period for which a certificate, token or ticket proves it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pubsub_proxy.identity.validity import format_time
from pubsub_schemas.errors import Forbidden, Unauthenticated
from pubsub_schemas.identity import ANONYMOUS, Identity


@dataclass(frozen=True, slots=True)
class Credential:
    identity: Identity
    issued_at_s: float
    expires_at_s: float
    valid_from_s: float = 0
    id: str = ""  # See `credential_ids`. Empty where the caller has shown nothing.
    is_renewable: bool = False  # It is a certificate of the broker's own CA, and not superseded.
    ignores_org_block: bool = False  # Set only for an operator's request under /v1/cluster.
    is_superseded: bool = False  # See `certificates.Signer`.
    issuer: str = ""  # Its CA's fingerprint or its outside issuer's URL. Empty for our own tokens.

    def check_current(self, now_s: float) -> None:
        """Raises unless it is valid now. The error gives the broker's time, which may be wrong."""
        if now_s < self.valid_from_s:
            raise invalid_credential(
                f"the credential is not valid yet (the broker's clock says {format_time(now_s)})",
                "if that time is right, check its issuer's clock and CA, and get a new one",
            )
        if now_s >= self.expires_at_s:
            raise Unauthenticated(
                f"the credential has expired (the broker's clock says {format_time(now_s)})",
                "get a new one from its issuer, or with `pubsub-sgx issue`",
                code="credential_expired",
            )

    def require(self, role: str, *, or_anonymous: bool = False) -> None:
        if not or_anonymous:
            self.require_identity()
        if role not in self.identity.roles:
            raise Forbidden(
                f"this needs the role {role}",
                f"use a credential issued with `--role {role}`",
                code="missing_role",
            )

    def check_not_superseded(self) -> None:
        """Whoever stole an earlier CA's key, or a certificate of it, must get none of the next."""
        if self.is_superseded:
            raise Forbidden(
                "the certificate is not of the CA that signs now, so it cannot renew or invite",
                "ask the broker's owner for a new one, or to set `renew_old_cas` for the rollover",
                code="not_renewable",
            )

    def require_identity(self) -> None:
        if self.identity.anonymous:
            raise missing_credential()


NO_CREDENTIAL = Credential(ANONYMOUS, 0, math.inf)


def missing_credential() -> Unauthenticated:
    return Unauthenticated(
        "this needs a credential",
        "present a client certificate, or send `Authorization: Bearer TOKEN`",
    )


def invalid_credential(
    problem: str, fix: str = "get one from this broker with `pubsub-sgx issue`"
) -> Unauthenticated:
    return Unauthenticated(problem, fix, code="invalid_credential")
