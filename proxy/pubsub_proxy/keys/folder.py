"""The broker's folder: its keys, its settings file and its log.

ca.pem                   what clients trust
config.toml
log.sqlite
identities/              what `issue` wrote
keys/ca.pem              the CA of the server and its clients, with its key; also makes invitations
keys/ca-next.pem         its successor, while that is trusted but does not sign yet
keys/server.pem
keys/token.key           signs bearer tokens; a proxy needs only its public half, keys/token.pub
keys/log.key             seals the log; without it the log is lost
keys/link-ca.pem         the CA of the matcher link, with its key
keys/link-trust.pem      the same without its key
keys/link-proxy.pem
keys/link-matcher.pem    with link-trust.pem, all that a matcher needs
"""

from __future__ import annotations

import fcntl
import logging
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    load_pem_private_key,
    load_pem_public_key,
)

from pubsub_proxy.base.files import sync_folder, write_file
from pubsub_proxy.identity import authority
from pubsub_proxy.identity.authority import Certified, PublicKey
from pubsub_proxy.identity.certificates import root_of, subject_of
from pubsub_proxy.identity.invitations import Invitation, write_code
from pubsub_proxy.identity.settings import IdentitySettings
from pubsub_proxy.identity.tokens import sign_token
from pubsub_proxy.identity.trust import read_own_cas
from pubsub_proxy.identity.validity import EARLIEST_PLAUSIBLE_S, Validity, format_time
from pubsub_proxy.log.keys import LogKeys
from pubsub_schemas.errors import Invalid, InvalidSetting
from pubsub_schemas.identity import Identity
from pubsub_schemas.link import MATCHER_NAME

T = TypeVar("T")

_DAY_S = 86400
_SERVER_LIFETIME_S = 397 * _DAY_S  # The longest that every browser accepts.
_SERVER_RENEWAL_S = 180 * _DAY_S
_CONFIG = """\
# Settings of this broker. A PUBSUB_SGX_* variable or a flag overrides one that is set here.
# `pubsub-sgx serve --help` says what each means.

# host = "127.0.0.1"
# port = 8443
# matchers = 1
# server_names = ["broker.example.com"]
"""

logger = logging.getLogger(__name__)


class Folder:
    def __init__(self, path: Path, data: Path | None = None) -> None:
        self.path = path
        self.ca = path / "ca.pem"
        self.config = path / "config.toml"
        self.log = (data or path) / "log.sqlite"
        self.identities = path / "identities"
        self.keys = path / "keys"
        self.authority = self.keys / "ca.pem"
        self.next_authority = self.keys / "ca-next.pem"
        self.server = self.keys / "server.pem"
        self.token_signer = self.keys / "token.key"
        self.log_key = self.keys / "log.key"
        self.link_trust = self.keys / "link-trust.pem"
        self.link_proxy = self.keys / "link-proxy.pem"
        self.link_matcher = self.keys / "link-matcher.pem"

    def fill(self) -> bool:
        """Creates what is missing, and returns whether the keys are new. Processes may race."""
        is_new = not self.keys.exists() and self._make_keys()
        if not self.ca.exists():
            write_file(self.ca, self._authority().public_pem(), mode=0o644)
        if not self.config.exists():
            write_file(self.config, _CONFIG.encode())
        return is_new

    def issue_certificate(self, identity: Identity, valid_for_s: float) -> Path:
        """Writes the certificate to a new file, since the identity's earlier one may be in use."""
        subject = subject_of(identity)
        issued = authority.sign_client(self._authority(), subject, time.time(), valid_for_s)
        return self._keep(identity, issued.pem())

    def certify_key(self, identity: Identity, key: PublicKey, valid_for_s: float) -> Path:
        """As `issue_certificate`, but the file has only the certificate."""
        subject = subject_of(identity)
        issued = authority.sign_client_key(
            self._authority(), subject, key, time.time(), valid_for_s
        )
        return self._keep(identity, issued.public_bytes(Encoding.PEM))

    def invite(
        self, invitation: Invitation, settings: IdentitySettings, served: Path | None
    ) -> str:
        """Returns the code. `served` is the setting `server_cert`."""
        signer = self._authority()
        root: x509.Certificate | None = signer.certificate
        if served is not None:
            chain = self._load(served, x509.load_pem_x509_certificates)
            root = root_of(chain, read_own_cas(self.ca))
        return write_code(invitation, signer, root, settings)

    def issue_token(self, identity: Identity, valid_for_s: float) -> str:
        return sign_token(self.token_key(), identity, time.time(), valid_for_s)

    def server_certificate(self, names: list[str]) -> Path:
        """The path of the server's certificate, which is first renewed if it needs to be."""
        if (current := self.current_server_certificate()) is None:
            return self.renew_server_certificate(names)
        reason = _reason_to_renew(current, self._authority().certificate, names, time.time())
        if reason is None:
            return self.server
        logger.info("renewing the server's certificate: %s", reason)
        # It keeps its other names, which another proxy of this folder may need.
        kept = [str(each.value) for each in _names_in(current)]
        return self.renew_server_certificate([*names, *kept])

    def current_server_certificate(self) -> x509.Certificate | None:
        if not self.server.exists():
            return None
        return self._load(self.server, Certified.from_pem).certificate

    def renew_server_certificate(self, names: list[str]) -> Path:
        _alternative_names(names)  # Raises if a name is invalid.
        renewed = authority.sign_server(self._authority(), names, time.time(), _SERVER_LIFETIME_S)
        write_file(self.server, renewed.pem())
        return self.server

    def token_key(self) -> ec.EllipticCurvePrivateKey:
        key = self._load(self.token_signer, lambda pem: load_pem_private_key(pem, None))
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return key

    def public_token_key(self) -> ec.EllipticCurvePublicKey:
        if not (public := self.keys / "token.pub").exists():
            return self.token_key().public_key()
        key = self._load(public, load_pem_public_key)
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return key

    def stage_authority(self) -> None:
        if not self.next_authority.exists():
            write_file(self.next_authority, _new_authority(time.time()).pem())
        staged, trusted = self._staged()[0].public_pem(), self.ca.read_bytes()
        if staged not in trusted:
            write_file(self.ca, trusted.rstrip() + b"\n" + staged, mode=0o644)

    def rotate_authority(self) -> None:
        if not self.next_authority.exists():
            problem = "clients must trust a new CA before the server's certificate comes from it"
            raise Invalid("rotate", problem, "run `pubsub-sgx ca rotate --stage` first")
        self.stage_authority()
        self.next_authority.replace(self.authority)
        sync_folder(self.keys)

    def drop_old_authorities(self) -> None:
        kept = [self._authority(), *self._staged()]
        write_file(self.ca, b"".join(each.public_pem() for each in kept), mode=0o644)

    def replace_link_keys(self) -> None:
        for name, content in _new_link_keys(time.time()).items():
            write_file(self.keys / name, content)

    def log_keys(self) -> LogKeys:
        return self._load(self.log_key, LogKeys.from_json)

    def change_log_keys(self, change: Callable[[LogKeys], LogKeys]) -> LogKeys:
        """Under a lock, since of two changes at once, one could overwrite a key already in use."""
        lock = os.open(self.keys, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            keys = change(self.log_keys())
            write_file(self.log_key, keys.to_json())
            return keys
        finally:
            os.close(lock)

    def _keep(self, identity: Identity, pem: bytes) -> Path:
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", f"{identity.org}-{identity.name}")[:100]
        path = self.identities / f"{stem}-{secrets.token_hex(4)}.pem"
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_file(path, pem)
        return path

    def _authority(self) -> Certified:
        return self._load(self.authority, Certified.from_pem)

    def _staged(self) -> list[Certified]:
        staged = self.next_authority
        return [self._load(staged, Certified.from_pem)] if staged.exists() else []

    def _load(self, path: Path, parse: Callable[[bytes], T]) -> T:
        try:
            return parse(path.read_bytes())
        except (OSError, ValueError) as error:
            if not self.keys.exists():
                fix = "name a broker's folder with --dir, or copy its keys/ here"
                raise InvalidSetting(str(self.path), "there are no keys here", fix) from None
            problem = error.strerror if isinstance(error, OSError) else "it is damaged or too new"
            detail = f"cannot read this key ({problem})"
            raise InvalidSetting(str(path), detail, "restore it") from None

    def _make_keys(self) -> bool:
        # Another process may be making the keys and then the log. Checking in this order never
        # mistakes that for a log whose keys are lost.
        if self.log.exists() and not self.keys.exists():
            raise InvalidSetting(
                str(self.keys), "the log's keys are gone", "restore them, or use another --dir"
            )
        self.path.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".keys-", dir=self.path))
        try:
            for name, content in _new_keys(time.time()).items():
                write_file(draft / name, content)
            draft.rename(self.keys)  # Fails if another process was first.
        except OSError:
            shutil.rmtree(draft)
            if self.keys.exists():
                return False
            raise
        sync_folder(self.path)
        return True


def _new_authority(now_s: float) -> Certified:
    return authority.new_authority("PubSub-SGX CA", now_s)


def _reason_to_renew(
    current: x509.Certificate, ca: x509.Certificate, names: list[str], now_s: float
) -> str | None:
    start_s, end_s = Validity.of(current)
    if current.issuer != ca.subject:
        return "it is from an earlier CA"
    if not set(_names_in(current)) >= set(_alternative_names(names)):
        return "it lacks a name"
    if end_s - now_s < _SERVER_RENEWAL_S:
        return f"its end is {format_time(end_s)}"
    # A clock that is plainly behind would replace a good certificate with one that has expired.
    if EARLIEST_PLAUSIBLE_S <= now_s < start_s:
        return f"it is not valid until {format_time(start_s)}, so the clock is or was wrong"
    return None


def _names_in(certificate: x509.Certificate) -> x509.SubjectAlternativeName:
    return certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value


def _alternative_names(names: list[str]) -> x509.SubjectAlternativeName:
    try:
        return authority.alternative_names(names)
    except ValueError:
        raise InvalidSetting("server_names", "a name is invalid", "give host names") from None


def _new_keys(now_s: float) -> dict[str, bytes]:
    return {
        "ca.pem": _new_authority(now_s).pem(),
        "token.key": authority.key_pem(authority.new_key()),
        "log.key": LogKeys.generate().to_json(),
        **_new_link_keys(now_s),
    }


def _new_link_keys(now_s: float) -> dict[str, bytes]:
    link = authority.new_authority("PubSub-SGX link CA", now_s)
    proxy = authority.sign_client(link, authority.common_name("proxy"), now_s, valid_for_s=None)
    matcher = authority.sign_server(link, [MATCHER_NAME], now_s, valid_for_s=None)
    return {
        "link-ca.pem": link.pem(),
        "link-trust.pem": link.public_pem(),
        "link-proxy.pem": proxy.pem(),
        "link-matcher.pem": matcher.pem(),
    }
