"""Where a proxy's keys come from. This is all that differs between native runs and enclaves.

Every source shows them as files, in the layout of `Folder`, with the trusted settings beside them.
"""

from __future__ import annotations

import base64
import ipaddress
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.keys.settings import KeySettings
from pubsub_proxy.keys.trusted_files import settings_digest
from pubsub_proxy.log.keys import LogKeys
from pubsub_schemas import enclaves
from pubsub_schemas.errors import InvalidSetting, Unavailable


class Vault:
    def __init__(self, settings: KeySettings) -> None:
        self._settings = settings
        self._folder = Folder(settings.dir, settings.data_dir)
        self.runtime = settings.runtime
        self.in_enclave = enclaves.in_enclave(settings.runtime)
        self.client_cas, self.signing_key = self._folder.ca, self._folder.authority
        self.link_trust, self.link_proxy = self._folder.link_trust, self._folder.link_proxy
        self.log = self._folder.log

    def log_keys(self) -> LogKeys:
        return self._folder.log_keys()

    def token_key(self) -> ec.EllipticCurvePublicKey:
        return self._folder.public_token_key()

    def server_certificate(self) -> Path:
        """The file with the certificate and key to serve now. Asking may renew it."""
        return self._folder.server_certificate(self._names())

    def evidence(self, served: x509.Certificate) -> dict[str, Any]:
        """What a client gets at /v1/attestation. It may block."""
        return {"enclave": True, "runtime": self.runtime} if self.in_enclave else {"enclave": False}

    def _names(self) -> list[str]:
        return ["localhost", "127.0.0.1", "::1", *self._settings.server_names]


class _Files(Vault):
    """A plain folder, as in a native run. The host can read every key."""

    def server_certificate(self) -> Path:
        return self._settings.server_cert or super().server_certificate()

    def _names(self) -> list[str]:
        try:
            is_wildcard = ipaddress.ip_address(self._settings.host).is_unspecified
        except ValueError:
            is_wildcard = False
        return super()._names() + ([] if is_wildcard else [self._settings.host])


class _Scone(Vault):
    """Files that CAS, SCONE's attestation service, injects into an enclave that it has attested.

    CAS also issues the server's certificate, so the proxy cannot renew it.
    """

    def server_certificate(self) -> Path:
        return self._folder.server


class _Gramine(Vault):
    """An encrypted mount, whose key is provisioned to attested enclaves alone.

    By now `settings.dir` is a copy of it in the enclave's memory: see `trusted_files`.
    """

    def __init__(self, settings: KeySettings) -> None:
        super().__init__(settings)
        # A quote vouches for the TLS key, so it must be one that has never been outside.
        self._folder.renew_server_certificate(self._names())
        self._digest = settings_digest(self._folder)
        self._quotes: dict[bytes, bytes] = {}  # Caches the latest: it is slow, and anyone may ask.

    def evidence(self, served: x509.Certificate) -> dict[str, Any]:
        if not self.in_enclave:
            return super().evidence(served)
        report_data = enclaves.proxy_report_data(served.public_bytes(Encoding.DER), self._digest)
        try:
            quote = self._quotes.get(report_data) or enclaves.gramine_quote(report_data)
        except OSError:
            raise Unavailable("the platform gave no quote", "check its AESM service") from None
        self._quotes = {report_data: quote}
        proof = {"quote": base64.b64encode(quote).decode(), "settings_digest": self._digest.hex()}
        return super().evidence(served) | proof


def open_vault(settings: KeySettings) -> Vault:
    if settings.runtime == enclaves.NATIVE:
        return _Files(settings)
    check_for_enclave(settings)
    return _Scone(settings) if settings.runtime == enclaves.SCONE else _Gramine(settings)


def check_for_enclave(settings: KeySettings) -> None:
    if settings.server_cert is not None:
        problem = "in an enclave, nobody may know the server's key"
        raise InvalidSetting("server_cert", problem, "leave this unset")
    if settings.selis_publisher is not None:
        problem = "the host of an enclave can reach any port, and so could publish"
        raise InvalidSetting("selis_publisher", problem, "have publishers use the main port")
    if settings.workers > 1:
        raise InvalidSetting("workers", "an enclave must not fork", "run several proxies instead")
