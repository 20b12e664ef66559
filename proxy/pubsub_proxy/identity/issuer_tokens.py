"""Verifies the tokens of an OpenID Connect issuer.

A token can only select among the configured issuers, and among that issuer's published keys.
Headers that point to other keys, such as `jku`, `x5u` and `jwk`, are never used.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from pubsub_proxy.identity.claims import identity_in
from pubsub_proxy.identity.credential import Credential, invalid_credential
from pubsub_proxy.identity.issuers import Issuer
from pubsub_proxy.identity.tokens import SKIP_TIME_CHECKS, token_id
from pubsub_schemas.errors import Unauthenticated
from pubsub_schemas.values import is_number

Keys = dict[tuple[str | None, str], jwt.PyJWK]  # By key id and algorithm.

_CLOCK_SKEW_S = 60  # Allowed for `iat` and `nbf`, if an issuer's clock is ahead. Not for `exp`.
_TIME_MAX_S = 2**40
_RSA_BITS = range(2048, 8192 + 1)
_CURVES = {"ES256": "secp256r1", "ES384": "secp384r1", "ES512": "secp521r1"}
_NOT_FOR_ACCESS = ("ID", "Refresh", "Offline", "Logout")  # Keycloak's claim `typ`.


class UnknownKey(Exception):
    """The token may be signed with a key that is not yet fetched, so it cannot be refused yet."""

    def __init__(self, issuer_url: str) -> None:
        self.issuer_url = issuer_url


def claimed_issuer(token: bytes) -> str | None:
    try:
        issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
    except (jwt.PyJWTError, RecursionError):
        return None
    return issuer if isinstance(issuer, str) else None


def usable_keys(listed: list[Any], algorithms: tuple[str, ...]) -> Keys:
    """Returns the keys that can verify tokens, skipping others, such as those for encryption."""
    keys: Keys = {}
    for algorithm in algorithms:
        found = list(_keys_for(listed, algorithm))
        keys.update({(key.key_id, algorithm): key for key in found if key.key_id is not None})
        if len(found) == 1:  # Only then may a token leave out `kid`.
            keys[None, algorithm] = found[0]
    return keys


def read_issuer_token(issuer: Issuer, keys: Keys, token: bytes) -> Credential:
    """Times are left to `Credential.check_current`, so that the result can be cached."""
    claims = _verified_claims(issuer, keys, token)
    times = [claims.get(name, 0) for name in ("iat", "exp", "nbf")]
    if not all(is_number(time_s) and 0 <= time_s < _TIME_MAX_S for time_s in times):
        raise _refused("the token's iat, exp or nbf is not a time")
    if claims.get("typ") in _NOT_FOR_ACCESS:
        raise invalid_credential("this is not an access token", "send the access token")
    if "cnf" in claims:
        problem = "the token is bound to a key, which the broker does not check"
        raise invalid_credential(problem, "get a plain bearer token")
    issued_at_s, expires_at_s, not_before_s = times
    identity = identity_in(claims, issuer)
    valid_from_s = max(issued_at_s, not_before_s) - _CLOCK_SKEW_S
    credential_id = token_id(identity.org, token, expires_at_s)
    return Credential(identity, issued_at_s, expires_at_s, valid_from_s, credential_id)


def _verified_claims(issuer: Issuer, keys: Keys, token: bytes) -> dict[str, Any]:
    try:
        header = jwt.get_unverified_header(token)
        key_id, algorithm = header.get("kid"), header.get("alg", "")
        if algorithm not in issuer.algorithms:
            fix = "ask the broker's operator to check `algorithms`"
            raise invalid_credential("the token's algorithm is not allowed for its issuer", fix)
        if (key := keys.get((key_id, algorithm))) is None:
            raise UnknownKey(issuer.url)
        return jwt.decode(
            token,
            key,
            [algorithm],
            audience=issuer.audience,
            issuer=issuer.url,
            options={**SKIP_TIME_CHECKS, "require": ["exp"]},
        )
    except jwt.InvalidSignatureError:
        if key_id is None:
            raise UnknownKey(issuer.url) from None
        raise _refused("the token's signature is wrong") from None
    except (jwt.InvalidAudienceError, jwt.MissingRequiredClaimError):
        fix = "have its issuer add the broker's `audience` to the claim aud, and set exp"
        raise invalid_credential("the token is not for this broker, or never ends", fix) from None
    except jwt.PyJWTError:
        raise _refused("the token is malformed") from None


def _keys_for(listed: list[Any], algorithm: str) -> Iterator[jwt.PyJWK]:
    for each in listed:
        try:
            is_meant = (
                each.get("alg", algorithm) == algorithm
                and each.get("use", "sig") == "sig"
                and "verify" in each.get("key_ops", ["verify"])
                and isinstance(each.get("kid", ""), str)
                and "d" not in each  # Anyone could sign with a key whose secret is published.
            )
            if is_meant and _suits((key := jwt.PyJWK(each, algorithm)).key, algorithm):
                yield key
        except (jwt.PyJWTError, AttributeError, LookupError, TypeError, ValueError):
            continue


def _suits(key: object, algorithm: str) -> bool:
    if isinstance(key, rsa.RSAPublicKey):
        return key.key_size in _RSA_BITS
    if isinstance(key, ec.EllipticCurvePublicKey):
        return key.curve.name == _CURVES.get(algorithm)
    return isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey)


def _refused(problem: str) -> Unauthenticated:
    return invalid_credential(problem, "get a new one from its issuer")
