"""A certificate authority: signs the certificates of servers, clients and the matcher link."""

from __future__ import annotations

import ipaddress
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pubsub_proxy.identity.validity import CLOCK_SKEW_S, EARLIEST_PLAUSIBLE_S, Validity

AUTHORITY_LIFETIME_S = 20 * 365 * 86400

PublicKey = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | rsa.RSAPublicKey

_SERIAL_RANDOM_BITS = 96
# For client use only, so that no name lets such a certificate pass for a server's.
_CLIENT_USAGE = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])


@dataclass(frozen=True)
class Certified:
    """A certificate with its key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def from_pem(cls, pem: bytes) -> Certified:
        key = serialization.load_pem_private_key(pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("the key is not an elliptic-curve key")
        return cls(x509.load_pem_x509_certificate(pem), key)

    def public_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    def pem(self) -> bytes:
        return self.public_pem() + key_pem(self.key)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def common_name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def new_authority(name: str, now_s: float) -> Certified:
    subject = common_name(f"{name} {secrets.token_hex(4)}")
    key = new_key()
    builder = _describe(subject, key.public_key(), [], now_s, None)
    return Certified(_sign(builder, subject, key, is_authority=True), key)


def sign_client(
    authority: Certified, subject: x509.Name, now_s: float, valid_for_s: float | None
) -> Certified:
    return _with_new_key(authority, subject, [_CLIENT_USAGE], now_s, valid_for_s)


def sign_client_key(
    authority: Certified,
    subject: x509.Name,
    key: PublicKey,
    now_s: float,
    valid_for_s: float,
    *extensions: x509.ExtensionType,
) -> x509.Certificate:
    """As `sign_client`, for a key whose secret stays with the client."""
    builder = _describe(subject, key, [_CLIENT_USAGE, *extensions], now_s, valid_for_s)
    return _sign(builder, authority.certificate.subject, authority.key, is_authority=False)


def sign_server(
    authority: Certified, names: Iterable[str], now_s: float, valid_for_s: float | None
) -> Certified:
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    extensions = [usage, alternative_names(names)]
    return _with_new_key(authority, common_name("PubSub-SGX"), extensions, now_s, valid_for_s)


def alternative_names(names: Iterable[str]) -> x509.SubjectAlternativeName:
    def general_name(name: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(name))
        except ValueError:
            return x509.DNSName(name.encode("idna").decode())

    return x509.SubjectAlternativeName([general_name(name) for name in sorted(set(names))])


def issued_at_s(certificate: x509.Certificate) -> float:
    """Returns when the certificate was signed, which decides whether it predates a block.

    The start of validity is backdated and counts whole seconds, so the broker puts the exact time
    in its serial numbers. For another CA's certificate, the start of validity is the best there is.
    """
    start_s = certificate.not_valid_before_utc.timestamp()
    signed_s = (certificate.serial_number >> _SERIAL_RANDOM_BITS) / 1e6
    is_ours = abs(signed_s - (start_s + CLOCK_SKEW_S)) <= 1
    return signed_s if is_ours else start_s


def _validity(now_s: float, valid_for_s: float | None) -> Validity:
    """`valid_for_s` is None for CAs and the matcher link, which are valid from 1970 on.

    Those must work even if the clock is wrong at signing: they are copied to other machines, so the
    broker could not replace them later.
    """
    if valid_for_s is None:
        return Validity(0, max(now_s, EARLIEST_PLAUSIBLE_S) + AUTHORITY_LIFETIME_S)
    return Validity(now_s - CLOCK_SKEW_S, now_s + valid_for_s)


def _with_new_key(
    authority: Certified,
    subject: x509.Name,
    extensions: list[x509.ExtensionType],
    now_s: float,
    valid_for_s: float | None,
) -> Certified:
    key, issuer = new_key(), authority.certificate.subject
    builder = _describe(subject, key.public_key(), extensions, now_s, valid_for_s)
    return Certified(_sign(builder, issuer, authority.key, is_authority=False), key)


def _describe(
    subject: x509.Name,
    key: PublicKey,
    extensions: list[x509.ExtensionType],
    now_s: float,
    valid_for_s: float | None,
) -> x509.CertificateBuilder:
    start_s, end_s = _validity(now_s, valid_for_s)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(
            int(now_s * 1e6) << _SERIAL_RANDOM_BITS | secrets.randbits(_SERIAL_RANDOM_BITS)
        )
        .not_valid_before(datetime.fromtimestamp(start_s, UTC))
        .not_valid_after(datetime.fromtimestamp(end_s, UTC))
    )
    for extension in (x509.SubjectKeyIdentifier.from_public_key(key), *extensions):
        builder = builder.add_extension(extension, critical=False)
    return builder


def _sign(
    builder: x509.CertificateBuilder,
    issuer: x509.Name,
    signer: ec.EllipticCurvePrivateKey,
    *,
    is_authority: bool,
) -> x509.Certificate:
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        builder.issuer_name(issuer)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, critical=True)
        .add_extension(signer_id, critical=False)
        .sign(signer, hashes.SHA256())
    )
