"""Identities in client certificates: one O, one CN, groups as OU and roles as `OU=role:NAME`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.x509.oid import NameOID

from pubsub_proxy.identity.authority import issued_at_s
from pubsub_proxy.identity.credential import Credential, invalid_credential
from pubsub_proxy.identity.validity import Validity
from pubsub_schemas.errors import Invalid
from pubsub_schemas.identity import Identity, check_identity

ROLE_PREFIX = "role:"

_COMMON_NAME_BYTES_MAX = 64  # RFC 5280
_UNREADABLE = (
    ValueError,
    TypeError,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


class Signer(NamedTuple):
    """A trusted CA, and how to read the certificates that it signs."""

    certificate: x509.Certificate
    identify: Callable[[x509.Certificate], Identity]


def subject_of(identity: Identity) -> x509.Name:
    if len(identity.name.encode()) > _COMMON_NAME_BYTES_MAX:
        problem = f"a certificate holds a name of up to {_COMMON_NAME_BYTES_MAX} bytes"
        raise Invalid("name", problem, "shorten it, or issue a token")
    units = sorted(identity.groups) + [ROLE_PREFIX + role for role in sorted(identity.roles)]
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, identity.org),
            *(x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit) for unit in units),
            x509.NameAttribute(NameOID.COMMON_NAME, identity.name),
        ]
    )


def read_certificate(signers: Iterable[Signer], der: bytes) -> Credential:
    """Reads whom a certificate is for. TLS has already shown that the caller holds its key.

    The CA whose key signed this very certificate decides how it is read. A chain or an issuer's
    name proves nothing, since one trusted CA can make an intermediate with any name, even with
    another CA's key.
    """
    try:
        certificate = x509.load_der_x509_certificate(der)
        if _is_ca(certificate):
            raise invalid_credential("this is a CA's own certificate", "use one that it has signed")
        # A CA that was renewed with the same key may be listed twice.
        signed = [each for each in signers if _has_signed(each, certificate)]
        if not signed:
            problem = "the CA that signed the certificate is not listed, or is no longer trusted"
            raise invalid_credential(problem, "get another, or have that CA added to `client_cas`")
        identity = signed[0].identify(certificate)
        own, ca = Validity.of(certificate), Validity.of(*(each.certificate for each in signed))
        valid_from_s, expires_at_s = max(own.start_s, ca.start_s), min(own.end_s, ca.end_s)
    except _UNREADABLE:
        raise invalid_credential("the certificate cannot be read") from None
    return Credential(identity, issued_at_s(certificate), expires_at_s, valid_from_s)


def attributes(oid: x509.ObjectIdentifier, certificate: x509.Certificate) -> list[str]:
    return [str(each.value) for each in certificate.subject.get_attributes_for_oid(oid)]


def own_identity(certificate: x509.Certificate) -> Identity:
    orgs = attributes(NameOID.ORGANIZATION_NAME, certificate)
    names = attributes(NameOID.COMMON_NAME, certificate)
    units = attributes(NameOID.ORGANIZATIONAL_UNIT_NAME, certificate)
    if len(orgs) != 1 or len(names) != 1:
        raise invalid_credential("the certificate needs exactly one O and one CN")
    groups = [unit for unit in units if not unit.startswith(ROLE_PREFIX)]
    roles = [unit.removeprefix(ROLE_PREFIX) for unit in units if unit.startswith(ROLE_PREFIX)]
    try:
        return check_identity(orgs[0], names[0], groups, roles)
    except Invalid as error:
        raise invalid_credential(f"the certificate's {error.field} is invalid") from None


def _is_ca(certificate: x509.Certificate) -> bool:
    values = (extension.value for extension in certificate.extensions)
    return any(isinstance(value, x509.BasicConstraints) and value.ca for value in values)


def _has_signed(signer: Signer, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(signer.certificate)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
