"""Attests a proxy by its own quote, which vouches for the certificate that it serves."""

import base64
import hashlib
import ssl
import time

from pubsub_sgx._attestation.evidence import Proof, get_document
from pubsub_sgx._attestation.expectations import Attestation
from pubsub_sgx._attestation.quotes import verify_quote
from pubsub_sgx._errors import AttestationError


def attest_proxy(url: str, tls: ssl.SSLContext, expected: Attestation, timeout_s: float) -> Proof:
    """`tls` must hold no client certificate, since the server is not yet attested.

    The quote needs no nonce. It names a TLS key that never leaves the enclave, so whoever replays
    the quote cannot complete a handshake with that certificate.
    """
    document, certificate = get_document(f"{url}/v1/attestation", tls, timeout_s)
    if document.get("enclave") is False:
        fix = "send it nothing that its host may not read"
        raise AttestationError("native", f"the broker runs natively, not in an enclave; {fix}")
    try:
        quote = base64.b64decode(document["quote"], validate=True)
        digest = bytes.fromhex(document["settings_digest"])
    except (KeyError, TypeError, ValueError):
        fix = "only a broker under gramine has one; under SCONE, attest its CAS"
        raise AttestationError("no_quote", f"the broker gave no quote; {fix}") from None

    # The proxy binds its certificate and its trusted settings to the quote in this form.
    report_data = hashlib.sha256(certificate).digest() + digest
    enclave = verify_quote(quote, report_data, expected, int(time.time()))
    if digest.hex() != (expected.settings_digest or digest.hex()).lower():
        problem = f"the digest of the broker's trusted settings is {digest.hex()}"
        raise AttestationError("wrong_settings", f"{problem}; ask its owner what has changed")
    facts = {"runtime": "gramine", **enclave._asdict(), "settings_digest": digest.hex()}
    return Proof(ssl.DER_cert_to_PEM_cert(certificate), facts)
