"""Identities in client certificates: one O, one CN, groups as OU and roles as `OU=role:NAME`."""

from __future__ import annotations

from cryptography import x509
from cryptography.x509.oid import NameOID

from pubsub_proxy.identity.authority import issued_at_s
from pubsub_proxy.identity.credential import Credential, invalid_credential
from pubsub_schemas.errors import Invalid
from pubsub_schemas.identity import Identity, check_identity

_ROLE = "role:"
_COMMON_NAME_BYTES_MAX = 64  # RFC 5280


def subject_of(identity: Identity) -> x509.Name:
    if len(identity.name.encode()) > _COMMON_NAME_BYTES_MAX:
        problem = f"a certificate holds a name of up to {_COMMON_NAME_BYTES_MAX} bytes"
        raise Invalid("name", problem, "shorten it, or issue a token")
    units = sorted(identity.groups) + [_ROLE + role for role in sorted(identity.roles)]
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, identity.org),
            *(x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit) for unit in units),
            x509.NameAttribute(NameOID.COMMON_NAME, identity.name),
        ]
    )


def read_certificate(dropped_cas: frozenset[x509.Name], der: bytes) -> Credential:
    """TLS has verified the certificate. This reads who it is for."""
    try:
        certificate = x509.load_der_x509_certificate(der)
        orgs, names, units = (
            [str(attribute.value) for attribute in certificate.subject.get_attributes_for_oid(oid)]
            for oid in (
                NameOID.ORGANIZATION_NAME,
                NameOID.COMMON_NAME,
                NameOID.ORGANIZATIONAL_UNIT_NAME,
            )
        )
    except ValueError:
        raise invalid_credential("the certificate cannot be read") from None
    if certificate.issuer in dropped_cas:
        raise invalid_credential("the certificate is from a CA that is no longer trusted")
    if len(orgs) != 1 or len(names) != 1:
        raise invalid_credential("the certificate needs exactly one O and one CN")
    groups = [unit for unit in units if not unit.startswith(_ROLE)]
    roles = [unit.removeprefix(_ROLE) for unit in units if unit.startswith(_ROLE)]
    try:
        identity = check_identity(orgs[0], names[0], groups, roles)
    except Invalid as error:
        raise invalid_credential(f"the certificate's {error.field} is invalid") from None
    expires_at_s = certificate.not_valid_after_utc.timestamp()
    valid_from_s = certificate.not_valid_before_utc.timestamp()
    return Credential(identity, issued_at_s(certificate), expires_at_s, valid_from_s)
