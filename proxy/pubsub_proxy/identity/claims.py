"""Reads an identity from the claims of an issuer's token, whose signature has been checked."""

from __future__ import annotations

from typing import Any

from pubsub_proxy.identity.credential import invalid_credential
from pubsub_proxy.identity.issuers import Issuer
from pubsub_proxy.identity.mapping import Sources
from pubsub_schemas.identity import Identity
from pubsub_schemas.paths import Path, values_at

# Claims that are one string of space-separated values: RFC 9068's `scope`, and Entra ID's `scp`.
_SCOPES = ("scope",), ("scp",)

# Claims that users can often set to anything, each with the claims by which an issuer confirms it.
# Entra ID sends `xms_edov` (email domain owner verified) in place of `email_verified`.
_CONFIRMED_BY: dict[Path, tuple[str, ...]] = {
    ("email",): ("email_verified", "xms_edov"),
    ("phone_number",): ("phone_number_verified",),
}
# OpenID Connect asks for a boolean, but Cognito may send "true", and Entra ID "1".
_TRUE = "true", "1"


def identity_in(claims: dict[str, Any], issuer: Issuer) -> Identity:
    sources = issuer.mapping.sources
    for path in sources:
        if path in _CONFIRMED_BY and values_at(claims, path):
            _check_confirmed(claims, path, issuer)
    stated = Sources(*(_values(claims, path) for path in sources))
    # A `roles` table may also list a whole scope string, such as "openid publish", as one value.
    roles = stated.roles + _texts(claims, sources.roles)
    return issuer.mapping.identity(stated._replace(roles=roles))


def _check_confirmed(claims: dict[str, Any], path: Path, issuer: Issuer) -> None:
    [name], confirming = path, _CONFIRMED_BY[path]
    answers = [str(claims[each]).lower() in _TRUE for each in confirming if each in claims]
    if not all(answers):
        raise invalid_credential(f"the token's {name} is not verified", "verify it with the issuer")
    if not answers and not issuer.assume_verified:
        problem = f"the token does not say that its {name} is verified"
        fix = (
            f"have its issuer send {' or '.join(confirming)}, "
            "or ask the broker's operator about `assume_verified`"
        )
        raise invalid_credential(problem, fix)


def _values(claims: dict[str, Any], path: Path) -> list[str]:
    texts = _texts(claims, path)
    if path in _SCOPES:
        return [scope for text in texts for scope in text.split(" ") if scope]
    return texts


def _texts(claims: dict[str, Any], path: Path) -> list[str]:
    """Returns a claim's values. An object stands for its keys, as in Keycloak's `organization`."""
    texts: list[str] = []
    for value in values_at(claims, path):
        if isinstance(value, dict):
            texts += value
        else:
            # "" is never a valid name.
            texts.append(str(value) if type(value) in (str, int) else "")
    return texts
