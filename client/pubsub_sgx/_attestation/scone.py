"""Attests a broker under SCONE, by way of its CAS (configuration and attestation service).

The CAS gives the keys under the broker's CA only to enclaves that it has attested. So the client
attests the CAS, fetches that CA's certificate from it, and trusts nothing else.

Only SCONE's own command can attest a CAS. It then vouches for the certificate by which the
CAS's REST API is checked.
"""

import hashlib
import os
import ssl
import subprocess
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pubsub_sgx._attestation.evidence import Proof, get_document
from pubsub_sgx._attestation.expectations import CasAttestation
from pubsub_sgx._errors import AttestationError

_SECRET = "server-ca"
_DEBUG_SUFFIX = "-debug"  # `enclave session` requires it in a development session's name.
_CAS_NAME = "cas"  # In the certificate of every CAS, whatever its address.
_REST_PORT = 8081
_COMMAND_TIMEOUT_S = 120
_FLAGS = {
    "SWHardeningNeeded": "--accept-sw-hardening-needed",
    "Configuration": "--accept-configuration-needed",
    "OutOfDate": "--accept-group-out-of-date",
}


def attest_cas(expected: CasAttestation, timeout_s: float) -> Proof:
    if expected.session.endswith(_DEBUG_SUFFIX) and not expected.allow_debug:
        problem = "this session admits debug enclaves, whose host can read all of them"
        raise AttestationError("debug", f"{problem}; use one of the production profile")
    cas, accepted = expected.cas, " ".join(expected.accept_tcb)
    flags = [flag for part, flag in _FLAGS.items() if part in accepted]
    _scone("cas", "attest", "-c", expected.cas_key, *flags, cas)
    facts = {"runtime": "scone", "cas": cas, "session": expected.session}
    if expected.session_file is not None:
        file = os.fspath(Path(expected.session_file).absolute())
        verified = _scone("session", "verify", "--cas", cas, "--name", expected.session, file)
        facts["session_hash"] = verified.strip()

    tls = _trusting(_scone("cas", "show-certificate", cas), "`scone` showed no certificate")
    address = cas if ":" in cas else f"{cas}:{_REST_PORT}"
    url = f"https://{address}/v1/values/session={expected.session},secret={_SECRET}"
    ca = str(get_document(url, tls, timeout_s, _CAS_NAME)[0].get("value"))
    _trusting(ca, f"the CAS has no such session, or the session exports no {_SECRET}")
    facts["ca_key"] = _key_digest(ca)
    if facts["ca_key"] != (expected.ca_key or facts["ca_key"]).lower():
        problem = f"the session's CA has the key {facts['ca_key']}"
        raise AttestationError("wrong_key", f"{problem}; it is not the session that was attested")
    return Proof(ca, facts)


def _key_digest(pem: str) -> str:
    """CAS makes the certificate anew at each update of the session, but keeps its key."""
    certificate, *others = x509.load_pem_x509_certificates(pem.encode())
    if others:
        raise AttestationError("cas", f"{_SECRET} is more than one certificate; check the session")
    key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(key).hexdigest()


def _trusting(pem: str, problem: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError, ValueError):
        raise AttestationError("cas", f"{problem}; check the CAS and the session") from None
    return context


def _scone(*arguments: str) -> str:
    what = f"`scone {arguments[0]} {arguments[1]}`"
    try:
        done = subprocess.run(
            ["scone", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        raise AttestationError("cas", f"{what} did not run; put SCONE's command on PATH") from None
    if done.returncode:
        said = done.stderr.strip()[-300:]
        raise AttestationError("cas", f"{what} failed ({said!r}); do not use this broker")
    return done.stdout
