"""Checks the broker's own keys and certificates."""

from __future__ import annotations

import shlex
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from cryptography import x509

from pubsub_cli.doctor.findings import SOON_DAYS, check_dates, fault_of
from pubsub_cli.output import Finding, counted
from pubsub_cli.settings import Settings
from pubsub_proxy.identity.trust import load_server_certificate
from pubsub_proxy.identity.validity import Validity, validities
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.net.http.server import tls_context
from pubsub_schemas.errors import InvalidSetting


def check_keys(settings: Settings, now_s: float) -> Iterator[Finding]:
    folder = settings.folder
    if not folder.keys.is_dir():
        yield Finding("note", f"{folder.path} has no keys", "run `pubsub-sgx init`, or give --dir")
        return
    own = [settings.server_cert] if settings.server_cert else []
    keys = [each for each in sorted(folder.keys.iterdir()) if each.is_file()]
    private = [each for each in (*keys, *own) if each != folder.link_trust and each.exists()]
    faults = [*_permissions(folder, private), *_readable(folder, settings.server_cert)]
    yield from faults or [Finding("ok", "The keys can be read, and by their owner alone")]
    certificates = [each for each in keys if each.suffix == ".pem" and each != folder.server]
    dates = [f for each in (folder.ca, *certificates, *own) for f in _dates(each, folder, now_s)]
    if settings.server_cert is None:
        dates += _server_dated_ahead(folder, now_s)
    dates += _credentials_dated_ahead(folder, now_s)
    yield from dates or [Finding("ok", f"The certificates are valid for over {SOON_DAYS} days")]


def _permissions(folder: Folder, private: list[Path]) -> Iterator[Finding]:
    for path in private:
        if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            yield Finding("FAULT", f"Others have access to {path}", f"chmod 600 {_quoted(path)}")
    for path in (folder.path, folder.keys, folder.ca, folder.config):
        if path.exists() and path.stat().st_mode & stat.S_IWOTH:
            yield Finding("FAULT", f"Anyone can change {path}", f"chmod o-w {_quoted(path)}")


def _readable(folder: Folder, server_cert: Path | None) -> Iterator[Finding]:
    """Faults in the key files, found by reading each one as a proxy does."""
    reads: list[Callable[[], object]] = [folder.log_keys, folder.public_token_key]
    if server_cert is None:
        reads.append(folder.current_server_certificate)
    elif _certificates_in(folder.ca):  # Otherwise `_dates` reports the cause.
        reads.append(partial(load_server_certificate, server_cert, folder.ca, tls_context))
    for read in reads:
        try:
            read()
        except InvalidSetting as error:
            yield fault_of(error)


def _dates(path: Path, folder: Folder, now_s: float) -> Iterator[Finding]:
    if not (certificates := _certificates_in(path)):
        yield Finding("FAULT", f"{path} is missing, or holds no certificate", "restore it")
    for _, validity in validities(certificates):
        yield from check_dates(str(path), validity, now_s, _how_to_replace(path, folder))


def _how_to_replace(path: Path, folder: Folder) -> str:
    if path in (folder.ca, folder.authority, folder.next_authority):
        return "roll it over with `pubsub-sgx ca`, and give clients the new ca.pem"
    if path.parent == folder.keys and path.name.startswith("link-"):
        return "run `pubsub-sgx ca new-link`"
    return "replace it with a new one"


def _server_dated_ahead(folder: Folder, now_s: float) -> Iterator[Finding]:
    """A server certificate that is not valid yet. Expiry is no fault, as a proxy renews it."""
    if _is_dated_ahead(folder.server, now_s):
        validity = Validity.of(*_certificates_in(folder.server))
        fix = "start the proxy, which then renews it"
        yield from check_dates(str(folder.server), validity, now_s, fix)


def _credentials_dated_ahead(folder: Folder, now_s: float) -> Iterator[Finding]:
    """Issued certificates that are not valid yet. Expired ones are normal: their files stay."""
    issued = sorted(folder.identities.glob("*.pem"))
    if early := [path for path in issued if _is_dated_ahead(path, now_s)]:
        text = f"Not valid yet: {counted(len(early), 'issued certificate')}, such as {early[0]}"
        fix = "if this machine's clock is right, issue each again, and delete the old file"
        yield Finding("FAULT", text, fix)


def _is_dated_ahead(path: Path, now_s: float) -> bool:
    return any(now_s < Validity.of(each).start_s for each in _certificates_in(path))


def _certificates_in(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError):
        return []


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
