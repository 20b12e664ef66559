"""Loads the server's certificate and the clients' CAs, and reloads them when the files change."""

from __future__ import annotations

import asyncio
import logging
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Protocol

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding

from pubsub_proxy.identity.anchors import add_anchors
from pubsub_proxy.identity.authority import Certified
from pubsub_proxy.identity.certificates import Signer, own_identity, root_of
from pubsub_proxy.identity.outside_cas import OutsideCa, check_apart
from pubsub_proxy.identity.settings import IdentitySettings
from pubsub_proxy.identity.validity import Validity, validities
from pubsub_schemas.errors import Forbidden, InvalidSetting

_PERIOD_S = 1

MakeTls = Callable[[Path, Path], ssl.SSLContext]  # Takes the CAs' file and the certificate's.

logger = logging.getLogger(__name__)


class KeySource(Protocol):
    """What this layer needs of a `keys.vault.Vault`."""

    client_cas: Path
    signing_key: Path  # The CA's certificate and key. A proxy need not have the file.

    def token_key(self) -> ec.EllipticCurvePublicKey: ...

    def server_certificate(self) -> Path: ...

    def evidence(self, served: x509.Certificate) -> dict[str, Any]: ...


class _Loaded(NamedTuple):
    contents: tuple[bytes, bytes, bytes]
    client_cas: list[x509.Certificate]
    signers: list[Signer]
    server_certificate: x509.Certificate
    server_root: x509.Certificate | None
    authority: Certified | None
    tls: ssl.SSLContext
    validities: list[tuple[str, Validity]]  # Each with its description, for warnings.


class Trust:
    def __init__(
        self,
        vault: KeySource,
        outside: list[OutsideCa],
        make_tls: MakeTls,
        settings: IdentitySettings,
    ) -> None:
        self.vault = vault
        self._settings = settings
        self.token_key = vault.token_key()
        self._outside = outside
        self._make_tls = make_tls
        self._loaded = self._load(None)
        # The listener keeps this first context. `_adopt` hands its handshakes to any newer one.
        self.tls = self._loaded.tls
        self.listeners: list[Callable[[], None]] = []  # Called after each reload.

    @property
    def signers(self) -> list[Signer]:
        """The CAs trusted now. Every request is checked, as a connection may outlast its CA."""
        return self._loaded.signers

    @property
    def server_certificate(self) -> x509.Certificate:
        return self._loaded.server_certificate

    @property
    def server_root(self) -> x509.Certificate | None:
        """None for a `server_cert` whose file does not end with its root."""
        return self._loaded.server_root

    @property
    def server_cas_pem(self) -> str | None:
        """What a client should trust. The broker's own CAs include a successor that is staged."""
        root, own = self._loaded.server_root, self._loaded.client_cas
        if root is None:
            return None
        cas = own if root in own else [root]
        return b"".join(each.public_bytes(Encoding.PEM) for each in cas).decode()

    def signing_authority(self) -> Certified:
        fix = "the broker's owner can sign a request offline, with `pubsub-sgx issue --csr`"
        if not self._settings.enrolment:
            raise Forbidden("the setting `enrolment` is off", fix, code="no_signing_key")
        if self._loaded.authority is None:
            raise Forbidden("this proxy has no key to sign with", fix, code="no_signing_key")
        return self._loaded.authority

    async def watch(self) -> NoReturn:
        """Polls the files. One that is invalid, or only half copied, changes nothing."""
        logged: set[str] = set()
        while True:
            await asyncio.sleep(_PERIOD_S)
            warnings: set[str] = set()
            try:
                self._adopt(await asyncio.to_thread(self._load, self._loaded))
            except InvalidSetting as error:
                warnings.add(f"keeping the certificates in use: {error}")
            warnings.update(self._date_warnings(time.time()))
            for warning in sorted(warnings - logged):
                logger.warning("%s", warning)
            logged = warnings

    def _date_warnings(self, now_s: float) -> Iterator[str]:
        """Warns of certificates that are out of date, which the proxy cannot renew by itself."""
        for what, validity in self._loaded.validities:
            if problem := validity.problem(now_s):
                yield f"{what} {problem}; check the clock, then run `pubsub-sgx doctor`"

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
        cas = self.vault.client_cas
        try:
            certificate = self.vault.server_certificate()
        except OSError as error:
            problem = f"cannot renew the server's certificate ({error.strerror})"
            raise InvalidSetting("dir", problem, "let the proxy write to keys/") from None
        contents = _read(cas), _read(certificate), _read_if_any(self.vault.signing_key)
        if current is not None and contents == current.contents:
            return current
        client_cas = read_own_cas(cas)
        check_apart(client_cas, self._outside)
        served, tls = load_server_certificate(certificate, cas, self._make_tls)
        outside = [signer for each in self._outside for signer in each.signers]
        add_anchors(tls, (signer.certificate for signer in outside))
        authority = _usable_authority(contents[2], client_cas)
        signers = [self._own_signer(each, authority) for each in client_cas] + outside
        named = {
            "the server's certificate": [served],
            f"a CA in {cas.name}": client_cas,
            **{f"a CA in {each.place}": each.certificates for each in self._outside},
        }
        dated = [(what, each) for what, some in named.items() for _, each in validities(some)]
        with _must_hold(certificate, "the certificate, its chain and its own key"):
            root = root_of(x509.load_pem_x509_certificates(contents[1]), client_cas)
        return _Loaded(contents, client_cas, signers, served, root, authority, tls, dated)

    def _own_signer(self, ca: x509.Certificate, authority: Certified | None) -> Signer:
        signs = authority is not None and authority.key.public_key() == ca.public_key()
        is_superseded = not (signs or self._settings.renew_old_cas)
        return Signer(ca, own_identity, is_own=True, is_superseded=is_superseded)


def read_own_cas(path: Path) -> list[x509.Certificate]:
    with _must_hold(path, "certificates"):
        return x509.load_pem_x509_certificates(_read(path))


def load_server_certificate(
    path: Path, cas: Path, make_tls: MakeTls
) -> tuple[x509.Certificate, ssl.SSLContext]:
    pem = _read(path)
    if b"ENCRYPTED" in pem:  # OpenSSL would ask the terminal for a passphrase.
        raise InvalidSetting(str(path), "its key has a passphrase", "remove that")
    with _must_hold(path, "the certificate, its chain and its own key"):
        return x509.load_pem_x509_certificates(pem)[0], make_tls(cas, path)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidSetting(str(path), f"cannot read it ({error.strerror})", "check it") from None


def _read_if_any(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _usable_authority(pem: bytes, trusted: list[x509.Certificate]) -> Certified | None:
    """A CA that is no longer trusted is not used, or its key could still make invitations."""
    try:
        authority = Certified.from_pem(pem)
    except (ValueError, TypeError):  # The second is for a key with a passphrase.
        return None
    keys = (each.public_key() for each in trusted if each.subject == authority.certificate.subject)
    return authority if authority.key.public_key() in keys else None


@contextmanager
def _must_hold(path: Path, content: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError):  # ssl.SSLError is an OSError.
        fix = f"put {content} in it, as PEM"
        raise InvalidSetting(str(path), "it cannot be used", fix) from None
