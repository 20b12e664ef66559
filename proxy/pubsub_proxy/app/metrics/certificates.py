"""When the certificates that a proxy relies on end."""

from __future__ import annotations

from pathlib import Path

from cryptography import x509

from pubsub_proxy.identity.outside_cas import OutsideCa
from pubsub_proxy.identity.trust import Trust
from pubsub_proxy.identity.validity import validities


class CertificateEnds:
    def __init__(self, trust: Trust, outside: list[OutsideCa], link: Path) -> None:
        """`link` is the proxy's certificate for matchers. Like `outside`, it is read only once."""
        self._trust = trust
        self._outside = {each for entry in outside for each in entry.certificates}
        # An entry of `client_cas` goes by its place in the settings, since its subject is a name.
        self._fixed = {entry.place: _first_end_s(entry.certificates) for entry in outside}
        self._fixed["link"] = _first_end_s(x509.load_pem_x509_certificates(link.read_bytes()))

    def now(self) -> dict[str, float]:
        """Each Unix time, by a label that names no tenant."""
        trusted = (signer.certificate for signer in self._trust.signers)
        return {
            "server": _first_end_s([self._trust.server_certificate]),
            "ca": _first_end_s([each for each in trusted if each not in self._outside]),
            **self._fixed,
        }


def _first_end_s(certificates: list[x509.Certificate]) -> float:
    return min(validity.end_s for _, validity in validities(certificates))
