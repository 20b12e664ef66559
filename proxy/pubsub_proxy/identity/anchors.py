"""Reads trust anchors: the certificates that the `ca` of an outside issuer or CA names."""

from __future__ import annotations

import ssl
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from pubsub_proxy.identity.settings import IdentitySettings
from pubsub_schemas import enclaves, strict_json
from pubsub_schemas.errors import InvalidJson, InvalidSetting
from pubsub_schemas.limits import MIB

_PEM = "-----BEGIN "
_DER = b"\x30\x82"
_FILE_BYTES_MAX = 4 * MIB


def read_anchors(value: str, place: str, settings: IdentitySettings) -> list[x509.Certificate]:
    if _PEM in value:
        content = value.encode()
    elif settings.runtime == enclaves.NATIVE:
        content = _read(settings.dir / Path(value).expanduser(), place)
    else:
        problem = "in an enclave, the host could swap a file"
        raise InvalidSetting(place, problem, "put the PEM text itself in the settings")
    try:
        anchors = _parse(content)
        add_anchors(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), anchors)  # OpenSSL must read them too.
    except (ValueError, InvalidJson, x509.InvalidVersion, ssl.SSLError):
        raise InvalidSetting(place, "it holds no readable certificate", "give PEM or DER") from None
    return anchors


def add_anchors(tls: ssl.SSLContext, anchors: Iterable[x509.Certificate]) -> None:
    """Trusts each certificate directly, so an intermediate CA needs no root beside it."""
    for anchor in anchors:
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.load_verify_locations(cadata=anchor.public_bytes(Encoding.DER))


def _parse(content: bytes) -> list[x509.Certificate]:
    if content.startswith(_DER):
        return [x509.load_der_x509_certificate(content)]
    lines = strict_json.decode_text(content).splitlines()
    return x509.load_pem_x509_certificates("\n".join(map(str.strip, lines)).encode())


def _read(path: Path, place: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_FILE_BYTES_MAX + 1)
    except OSError as error:
        fix = "give a path from the broker's folder, or the PEM text itself"
        raise InvalidSetting(place, f"cannot read the file ({error.strerror})", fix) from None
    if len(content) > _FILE_BYTES_MAX:
        raise InvalidSetting(place, "the file is too large", "keep only the CAs that are needed")
    return content
