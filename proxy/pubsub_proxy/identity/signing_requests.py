"""Reads a certificate signing request (CSR), of which only the public key counts."""

from __future__ import annotations

import hashlib

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pubsub_proxy.identity.authority import PublicKey
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Invalid, InvalidJson

_DER_SEQUENCE = b"\x30\x81", b"\x30\x82"
_CURVES = "secp256r1", "secp384r1"
_RSA_BITS = range(2048, 4096 + 1)
_RSA_EXPONENT = 65537


def requested_key(csr: bytes, field: str) -> PublicKey:
    """The key of a CSR in PEM or DER, once its signature shows that its maker has the secret.

    The key is checked first, since the sender could choose one that is slow to verify with, here
    and at every later handshake.
    """
    try:
        request = _parse(csr)
        if (key := _if_supported(request.public_key())) is None:
            fix = "use P-256, P-384, Ed25519, or RSA of 2,048 to 4,096 bits with exponent 65537"
            raise Invalid(field, "its key is of a kind that the broker does not take", fix)
        if not request.is_signature_valid:
            raise Invalid(field, "its signature is wrong", "sign it with its own key, and SHA-256")
    except (ValueError, InvalidJson, UnsupportedAlgorithm, x509.InvalidVersion):
        fix = "give one in PEM, as `openssl req -new` writes it"
        raise Invalid(field, "this is not a readable certificate signing request", fix) from None
    return key


def key_hash(key: PublicKey) -> str:
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def _parse(csr: bytes) -> x509.CertificateSigningRequest:
    if csr.startswith(_DER_SEQUENCE):
        return x509.load_der_x509_csr(csr)
    lines = strict_json.decode_text(csr).splitlines()
    return x509.load_pem_x509_csr("\n".join(map(str.strip, lines)).encode())


def _if_supported(key: object) -> PublicKey | None:
    if isinstance(key, rsa.RSAPublicKey):
        is_usual = key.key_size in _RSA_BITS and key.public_numbers().e == _RSA_EXPONENT
        return key if is_usual else None
    if isinstance(key, ec.EllipticCurvePublicKey):
        return key if key.curve.name in _CURVES else None
    return key if isinstance(key, ed25519.Ed25519PublicKey) else None
