"""The TLS trust store of a client that attests its broker: only attested certificates enter it."""

import importlib.util
import ssl
import threading

from pubsub_sgx._attestation.evidence import Proof
from pubsub_sgx._attestation.expectations import Attestation, CasAttestation

_MODULES_OF_THE_EXTRA = "cryptography", "dcap_qvl"


class AttestedTrust:
    """`tls`, which carries all of the client's traffic, starts by trusting no certificate at all.

    Each attestation adds one. So whichever proxy a connection reaches, the TLS handshake checks
    that it was attested, before even the client's certificate is sent.
    """

    def __init__(
        self,
        url: str,
        expected: Attestation | CasAttestation,
        by_ca: ssl.SSLContext,
        timeout_s: float,
    ) -> None:
        """`by_ca` trusts the broker's CA. It is used only to fetch a proxy's quote."""
        _require_extra()
        self._url = url
        self._expected = expected
        self._by_ca = by_ca
        self._timeout_s = timeout_s
        self._lock = threading.Lock()
        self.is_due = True  # Whether to attest before the next connection.
        self.proof: Proof | None = None  # From the latest attestation.
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.tls.minimum_version = ssl.TLSVersion.TLSv1_3  # TLS 1.2 sends certificates in clear.
        self.tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN

    def attest_if_due(self) -> None:
        """Raises AttestationError, or an error of the network."""
        with self._lock:
            if self.is_due:
                self.proof = self._attest()
                self.tls.load_verify_locations(cadata=self.proof.trusted_pem)
                self.is_due = False

    def on_unknown_certificate(self) -> bool:
        """Schedule another attestation if one could help, and return whether it could.

        Under Gramine each proxy has its own key, new at every start. Under SCONE one CA signs for
        all proxies, so a certificate that it did not sign stays untrusted.
        """
        self.is_due = isinstance(self._expected, Attestation)
        return self.is_due

    def _attest(self) -> Proof:
        # Imported here, since they need the `attestation` extra and most clients never attest.
        from pubsub_sgx._attestation.gramine import attest_proxy
        from pubsub_sgx._attestation.scone import attest_cas

        if isinstance(self._expected, CasAttestation):
            return attest_cas(self._expected, self._timeout_s)
        return attest_proxy(self._url, self._by_ca, self._expected, self._timeout_s)


def _require_extra() -> None:
    for module in _MODULES_OF_THE_EXTRA:
        if importlib.util.find_spec(module) is None:
            fix = 'install the client with its `attestation` extra: pip install ".[attestation]"'
            raise ImportError(f"`attest` needs {module}; {fix} in client/", name=module)
