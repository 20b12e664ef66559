"""Identities in bearer tokens: JWTs that the broker's own key signs."""

from __future__ import annotations

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.types import Options

from pubsub_proxy.identity.credential import Credential, invalid_credential
from pubsub_proxy.identity.credential_ids import make_id
from pubsub_proxy.identity.validity import CLOCK_SKEW_S
from pubsub_schemas.errors import Invalid
from pubsub_schemas.identity import Identity, check_identity
from pubsub_schemas.values import is_number

ISSUER = AUDIENCE = "pubsub-sgx"
ALGORITHM = "ES256"
# A verified token is cached, so `Credential.check_current` checks its times at each use instead.
SKIP_TIME_CHECKS: Options = {"verify_exp": False, "verify_iat": False, "verify_nbf": False}


def sign_token(
    key: ec.EllipticCurvePrivateKey, identity: Identity, now_s: float, valid_for_s: float
) -> str:
    claims = {
        "iss": ISSUER,
        "aud": AUDIENCE,
        "iat": now_s,  # With its fraction, which decides whether the token predates a block.
        # Without `nbf`, a token from a clock that is ahead would work at once, last far longer than
        # was meant, and count as newer than any block.
        "nbf": now_s - CLOCK_SKEW_S,
        "exp": now_s + valid_for_s,
        "org": identity.org,
        "sub": identity.name,
        "groups": sorted(identity.groups),
        "roles": sorted(identity.roles),
    }
    return jwt.encode(claims, key, ALGORITHM)


def read_token(key: ec.EllipticCurvePublicKey, token: bytes) -> Credential:
    try:
        claims = jwt.decode(
            token,
            key,
            [ALGORITHM],
            audience=AUDIENCE,
            issuer=ISSUER,
            options={**SKIP_TIME_CHECKS, "require": ["exp", "sub", "org"]},
        )
        identity = check_identity(
            claims["org"], claims["sub"], claims.get("groups", []), claims.get("roles", [])
        )
    except jwt.PyJWTError:
        problem = "the token is malformed, or is not this broker's or a listed issuer's"
        raise invalid_credential(problem) from None
    except Invalid as error:
        raise invalid_credential(f"the token's {error.field} is invalid") from None
    times = [claims.get(name, 0) for name in ("iat", "exp", "nbf")]
    if not all(map(is_number, times)):
        raise invalid_credential("the token's iat, exp or nbf is not a number")
    issued_at_s, expires_at_s, valid_from_s = times
    credential_id = token_id(identity.org, token, expires_at_s)
    return Credential(identity, issued_at_s, expires_at_s, valid_from_s, credential_id)


def token_id(org: str, token: bytes, expires_at_s: float) -> str:
    header_and_claims, _, _ = token.rpartition(b".")
    return make_id(org, header_and_claims, expires_at_s)
