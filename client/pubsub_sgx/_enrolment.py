"""`join` and `renew`: they get a certificate for a key that is made here, and never leaves."""

import base64
import os
import ssl
import sys
import tempfile
from http import HTTPStatus
from pathlib import Path
from typing import Any

from pubsub_sgx import _keys
from pubsub_sgx._attestation.expectations import Attestation, CasAttestation
from pubsub_sgx._blocking.client import Client
from pubsub_sgx._errors import InputError, RefusedError, UnavailableError
from pubsub_sgx._network import RETRY_FOR_S, FilePath

_CA_NAME = "ca.pem"
_CODE_VERSION = "psgx1"


def join(
    code: str,
    url: str,
    out: FilePath,
    *,
    ca: FilePath | None = None,
    retry_for_s: float = RETRY_FOR_S,
    attest: Attestation | CasAttestation | None = None,
) -> dict[str, Any]:
    """Use an invitation: write a new key and its certificate to `out`, and `ca.pem` beside it.

    Only the CA in the code is trusted. `ca`, or else the system's CAs, serves for a code that has
    none. If the answer is lost, call it again with the same `out`. Returns the broker's answer.
    """
    code, path = "".join(code.split()), Path(out)
    pinned, beside = _ca_in(code), path.with_name(_CA_NAME)
    if path == beside or os.path.lexists(path):
        raise InputError(f"{path} exists already, or is the CA's place; name a new file")
    if pinned and beside.exists() and not _holds(beside, pinned):
        raise InputError(f"{beside} is not this broker's CA; join in another folder")
    # A code works again only for the key that used it. So the key is on disk before it is sent,
    # and stays there for as long as the broker may have signed it.
    draft = path.with_name(f".{path.name}.key")
    if is_first_try := not draft.exists():
        _write(draft, _keys.new_key())
    key = _read_own(draft)
    with tempfile.TemporaryDirectory() as folder:
        if pinned:
            (ca := Path(folder, _CA_NAME)).write_text(pinned)
        try:
            with Client(url, ca=ca, retry_for_s=retry_for_s, attest=attest) as client:
                answer = client.request_certificate(_keys.signing_request(key), invitation=code)
        except (InputError, RefusedError) as error:
            # A 403 is about one proxy. Another may have signed for a try whose answer was lost.
            if is_first_try and getattr(error, "status", None) != HTTPStatus.FORBIDDEN:
                draft.unlink()
            raise
    pem = _with_key(answer, key)
    if answer["ca"] is not None and not beside.exists():
        _write(beside, answer["ca"].encode(), mode=0o644)
    _write(path, pem)
    draft.unlink()
    return answer


def renew(
    url: str,
    cert: FilePath,
    *,
    out: FilePath | None = None,
    ca: FilePath | None = None,
    retry_for_s: float = RETRY_FOR_S,
    attest: Attestation | CasAttestation | None = None,
) -> dict[str, Any]:
    """Replace the certificate and key in `cert` with new ones, or write those to `out`.

    They have the same id, rights and term. The old ones stay valid until they expire, so clients
    that are running carry on. Returns the broker's answer.
    """
    key = _keys.new_key()
    with Client(url, ca=ca, cert=cert, retry_for_s=retry_for_s, attest=attest) as client:
        answer = client.request_certificate(_keys.signing_request(key))
    _write(Path(out or cert).resolve(), _with_key(answer, key))
    return answer


def _ca_in(code: str) -> str | None:
    """The CA that a code pins, as PEM."""
    try:
        version, ca, _, _ = code.split(".")
        der = base64.urlsafe_b64decode(ca + "==")
        if der:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=der)
    except (ValueError, ssl.SSLError):
        version = ""
    if version != _CODE_VERSION:
        raise InputError(f"this is not a whole invitation; copy all of it, from {_CODE_VERSION} on")
    return ssl.DER_cert_to_PEM_cert(der) if der else None


def _read_own(draft: Path) -> bytes:
    """In a shared folder, someone else could plant a key, and so have it certified."""
    if sys.platform != "win32" and (draft.is_symlink() or draft.stat().st_uid != os.getuid()):
        raise InputError(f"{draft} is not a file of yours; join in a folder of your own")
    return draft.read_bytes()


def _holds(bundle: Path, pem: str) -> bool:
    return "".join(pem.split()) in "".join(bundle.read_text(errors="replace").split())


def _with_key(answer: dict[str, Any], key: bytes) -> bytes:
    certificate = str(answer.get("certificate")).encode()
    if not _keys.is_for_key(certificate, key):
        raise UnavailableError("the answer has no certificate for this key; check the URL")
    return certificate + key


def _write(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replaces the file atomically, and syncs it. Nobody else can read it in between."""
    try:
        descriptor, temporary = tempfile.mkstemp(prefix=".", dir=path.parent)
    except OSError as error:
        raise InputError(f"cannot write in {path.parent}: {error.strerror}") from None
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(descriptor)
    Path(temporary).chmod(mode)
    Path(temporary).replace(path)
    if os.name == "posix":  # Elsewhere a folder cannot be opened.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
