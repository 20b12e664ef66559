"""Keeps a client from speaking to anything that it has not attested."""

import ssl
import threading

from pubsub_sgx._attestation.evidence import Proof
from pubsub_sgx._attestation.expectations import Attestation, CasAttestation


class Gate:
    """`tls`, which carries all of the client's traffic, starts by trusting no certificate at all.

    It gains one with each attestation. So every connection is checked by its own handshake,
    before even the client's certificate is sent, whichever proxy it reaches.
    """

    def __init__(
        self,
        url: str,
        expected: Attestation | CasAttestation,
        by_ca: ssl.SSLContext,
        timeout_s: float,
    ) -> None:
        self._url = url
        self._expected = expected
        self._by_ca = by_ca
        self._timeout_s = timeout_s
        self._lock = threading.Lock()
        self.is_due = True
        self.proof: Proof | None = None  # The latest.
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.tls.minimum_version = ssl.TLSVersion.TLSv1_3  # Before it, certificates go in clear.
        self.tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN

    def attest_if_due(self) -> None:
        """Raises AttestationError, or an error of the network."""
        with self._lock:
            if self.is_due:
                self.proof = self._attest()
                self.tls.load_verify_locations(cadata=self.proof.trusted_pem)
                self.is_due = False

    def met_stranger(self) -> bool:
        """Whether to try again. Under Gramine each proxy has its own key, new at every start."""
        self.is_due = isinstance(self._expected, Attestation)
        return self.is_due

    def _attest(self) -> Proof:
        # Only now, since most clients never need dcap-qvl.
        from pubsub_sgx._attestation.gramine import attest_proxy
        from pubsub_sgx._attestation.scone import attest_cas

        if isinstance(self._expected, CasAttestation):
            return attest_cas(self._expected, self._timeout_s)
        return attest_proxy(self._url, self._by_ca, self._expected, self._timeout_s)
