"""Invitations: one-time codes for which a proxy signs a certificate.

A code holds the whole invitation, under a MAC whose key is derived from the CA's. So the broker's
owner can make one offline, and a proxy refuses a false one without reading the log. The log gets
only the credential's id, which is a hash of the code's content, and the fact that it was used.

    psgx1.CA.CONTENT.MAC, each in base64url

CA is the root of the server's certificate, in DER, so that the joiner can check the server before
it sends a byte. It is empty if the broker does not know that root.
"""

from __future__ import annotations

import base64
import hashlib
import hmac
import secrets
from dataclasses import dataclass, field
from functools import cached_property

import orjson
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding

from pubsub_proxy.identity.authority import Certified
from pubsub_proxy.identity.certificates import subject_of
from pubsub_proxy.identity.credential import Credential
from pubsub_proxy.identity.credential_ids import make_id
from pubsub_proxy.identity.settings import IdentitySettings
from pubsub_proxy.identity.validity import CLOCK_SKEW_S, format_time
from pubsub_schemas.errors import Invalid, Unauthenticated
from pubsub_schemas.identity import Identity
from pubsub_schemas.limits import KIB

_VERSION = "psgx1"
_MAC_BYTES = 16
_CSR_BYTES = 2 * KIB  # The room that a request to join needs beside the code.


@dataclass(frozen=True)
class Invitation:
    identity: Identity
    term_s: int  # Of the certificate, and of each renewal.
    issued_at_s: float
    lifetime_s: int  # Of the code.
    maker: Credential | None = None  # None for the broker's owner.
    nonce: str = field(default_factory=lambda: secrets.token_urlsafe(16))

    @property
    def expires_at_s(self) -> float:
        return self.issued_at_s + self.lifetime_s

    @cached_property
    def id(self) -> str:
        """The id that the credential will have. Revoking it also ends an unused invitation."""
        last_end_s = self.expires_at_s + self.term_s
        return make_id(self.identity.org, _content(self), last_end_s, self.term_s)

    @property
    def credential(self) -> Credential:
        """The code as a credential of the invited identity, to check it against blocks."""
        return Credential(self.identity, self.issued_at_s, self.expires_at_s, id=self.id)


def write_code(
    invitation: Invitation,
    authority: Certified,
    server_root: x509.Certificate | None,
    settings: IdentitySettings,
) -> str:
    """Raises if the code could not be used."""
    subject_of(invitation.identity)  # Raises if the name is too long for a certificate.
    pin = server_root.public_bytes(Encoding.DER) if server_root else b""
    signed = f"{_VERSION}.{_encoded(pin)}.{_encoded(_content(invitation))}"
    if len(signed) + _CSR_BYTES > settings.max_csr_bytes:
        problem = f"a request to join would have over {settings.max_csr_bytes} bytes"
        raise Invalid("groups", problem, "give fewer, or raise `max_csr_bytes`")
    return f"{signed}.{_mac(authority, signed)}"


def read_code(code: str, authority: Certified, now_s: float) -> Invitation:
    code = "".join(code.split())  # Mail programs wrap long lines.
    signed, _, mac = code.rpartition(".")
    if not code.isascii() or not hmac.compare_digest(mac, _mac(authority, signed)):
        raise invalid_invitation("the code is damaged, or is not from this broker's current CA")
    version, _, content = signed.split(".", 2)
    if version != _VERSION:
        raise invalid_invitation("the code is from a later release than this proxy's")
    invitation = _parse(base64.urlsafe_b64decode(content + "=="))
    if not invitation.issued_at_s - CLOCK_SKEW_S <= now_s < invitation.expires_at_s:
        problem = "has expired" if now_s > invitation.issued_at_s else "is dated in the future"
        clock = f"the broker's clock says {format_time(now_s)}"
        raise invalid_invitation(f"the invitation {problem} ({clock})")
    return invitation


def invalid_invitation(problem: str) -> Unauthenticated:
    return Unauthenticated(problem, "ask for a new invitation", code="invalid_invitation")


def _content(invitation: Invitation) -> bytes:
    who, maker = invitation.identity, invitation.maker
    rights = who.org, who.name, sorted(who.groups), sorted(who.roles)
    times = invitation.term_s, invitation.issued_at_s, invitation.lifetime_s
    made_by = maker and (maker.identity.name, maker.issued_at_s, maker.id, maker.issuer)
    return orjson.dumps([*rights, *times, made_by, invitation.nonce])


def _parse(content: bytes) -> Invitation:
    org, name, groups, roles, *rest = orjson.loads(content)
    term_s, issued_at_s, lifetime_s, made_by, nonce = rest
    maker = None
    if made_by is not None:
        maker_name, maker_issued_at_s, maker_id, issuer = made_by
        who = Identity(org, maker_name)
        maker = Credential(who, maker_issued_at_s, 0, id=maker_id, issuer=issuer)
    identity = Identity(org, name, frozenset(groups), frozenset(roles))
    return Invitation(identity, term_s, issued_at_s, lifetime_s, maker, nonce)


def _mac(authority: Certified, signed: str) -> str:
    secret = authority.key.private_numbers().private_value.to_bytes(66)  # Enough for any curve.
    key = HKDF(hashes.SHA256(), 32, None, b"pubsub-sgx invitations 1").derive(secret)
    return _encoded(hmac.digest(key, signed.encode(), hashlib.sha256)[:_MAC_BYTES])


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
