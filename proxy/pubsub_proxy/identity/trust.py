"""The server's certificate and the CAs of its clients, as their files now stand."""

from __future__ import annotations

import asyncio
import logging
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from cryptography import x509

from pubsub_proxy.vault import Vault
from pubsub_schemas.errors import InvalidSetting

_PERIOD_S = 1

logger = logging.getLogger(__name__)


class _Loaded(NamedTuple):
    contents: tuple[bytes, bytes]
    client_cas: list[x509.Certificate]
    server_certificate: x509.Certificate
    tls: ssl.SSLContext


class Trust:
    def __init__(self, vault: Vault, make_tls: Callable[[Path, Path], ssl.SSLContext]) -> None:
        self.vault = vault
        self.token_key = vault.token_key()
        self._make_tls = make_tls
        self._loaded = self._load(None)
        self.tls = self._loaded.tls  # It hands each handshake on to the latest.
        self.dropped_cas: frozenset[x509.Name] = frozenset()  # Connections may outlast them.

    @property
    def client_cas(self) -> list[x509.Certificate]:
        return self._loaded.client_cas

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
        known = self.dropped_cas | {each.subject for each in self.client_cas}
        self.dropped_cas = known - {each.subject for each in loaded.client_cas}
        self._loaded = loaded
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
            return _Loaded(contents, client_cas, own, self._make_tls(cas, path))
        except (ValueError, ssl.SSLError):
            holds = "certificates" if path == cas else "the certificate, its chain and its own key"
            raise InvalidSetting(
                str(path), "it cannot be used", f"put {holds} in it, as PEM"
            ) from None
        except OSError as error:
            raise InvalidSetting(
                str(path), f"cannot read it ({error.strerror})", "check it"
            ) from None
