"""The server's certificate and the CAs of its clients, as their files now stand."""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from cryptography import x509

from pubsub_proxy.identity.anchors import add_anchors
from pubsub_proxy.identity.certificates import Signer, own_identity
from pubsub_proxy.identity.outside_cas import OutsideCa, check_apart
from pubsub_proxy.vault import Vault
from pubsub_schemas.errors import InvalidSetting

_PERIOD_S = 1

logger = logging.getLogger(__name__)


class _Loaded(NamedTuple):
    contents: tuple[bytes, bytes]
    client_cas: list[x509.Certificate]
    signers: list[Signer]
    server_certificate: x509.Certificate
    tls: ssl.SSLContext


class Trust:
    def __init__(
        self,
        vault: Vault,
        outside: list[OutsideCa],
        make_tls: Callable[[Path, Path], ssl.SSLContext],
    ) -> None:
        self.vault = vault
        self.token_key = vault.token_key()
        self._outside = outside
        self._make_tls = make_tls
        self._loaded = self._load(None)
        self.tls = self._loaded.tls  # It hands each handshake on to the latest.
        self.listeners: list[Callable[[], None]] = []  # Each hears of every change.

    @property
    def client_cas(self) -> list[x509.Certificate]:
        """The broker's own."""
        return self._loaded.client_cas

    @property
    def signers(self) -> list[Signer]:
        """A connection may outlast the CA that admitted it, so each request is held to these."""
        return self._loaded.signers

    @property
    def server_certificate(self) -> x509.Certificate:
        return self._loaded.server_certificate

    async def watch(self) -> NoReturn:
        """A file that is wrong, or is half way through being copied, changes nothing."""
        complaint = None
        while True:
            await asyncio.sleep(_PERIOD_S)
            try:
                self._adopt(await asyncio.to_thread(self._load, self._loaded))
                complaint = None
            except InvalidSetting as error:
                if complaint != error.detail:
                    logger.warning("keeping the certificates in use: %s", error)
                complaint = error.detail

    def _adopt(self, loaded: _Loaded) -> None:
        if loaded is self._loaded:
            return
        self._loaded = loaded
        for listener in self.listeners:
            listener()
        self.tls.sni_callback = lambda socket, *_: setattr(socket, "context", loaded.tls)
        until = loaded.server_certificate.not_valid_after_utc.date()
        logger.info("serving a certificate valid until %s; CAs: %d", until, len(loaded.client_cas))

    def _load(self, current: _Loaded | None) -> _Loaded:
        path = cas = self.vault.client_cas
        try:
            ca_pem = cas.read_bytes()
            client_cas = x509.load_pem_x509_certificates(ca_pem)
            path = self.vault.server_certificate()
            contents = ca_pem, path.read_bytes()
            if current is not None and contents == current.contents:
                return current
            if b"ENCRYPTED" in contents[1]:  # OpenSSL would ask the terminal for a passphrase.
                raise InvalidSetting(str(path), "its key has a passphrase", "remove that")
            own = x509.load_pem_x509_certificates(contents[1])[0]
            check_apart(client_cas, self._outside)
            outside = [signer for each in self._outside for signer in each.signers]
            signers = [Signer(each, own_identity) for each in client_cas] + outside
            tls = self._make_tls(cas, path)
            add_anchors(tls, (signer.certificate for signer in outside))
            return _Loaded(contents, client_cas, signers, own, tls)
        except (ValueError, ssl.SSLError):
            holds = "certificates" if path == cas else "the certificate, its chain and its own key"
            raise InvalidSetting(
                str(path), "it cannot be used", f"put {holds} in it, as PEM"
            ) from None
        except OSError as error:
            raise InvalidSetting(
                str(path), f"cannot read it ({error.strerror})", "check it"
            ) from None
