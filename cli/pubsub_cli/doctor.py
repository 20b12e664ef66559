"""`pubsub-sgx doctor`: checks the machine and the broker's folder, and names each fix."""

from __future__ import annotations

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import click
from cryptography import x509

from pubsub_cli.interpreters import PYPY_FIX, find_pypy
from pubsub_cli.output import Finding, report
from pubsub_cli.settings import Settings, with_settings
from pubsub_proxy.folder import Folder
from pubsub_schemas.enclaves import SGX_DEVICES
from pubsub_schemas.errors import InvalidSetting

_SOON = timedelta(days=30)
_RUNTIMES = {"Gramine": "gramine-sgx", "SCONE": "scone"}


@click.command()
@with_settings("pypy")
def doctor(settings: Settings) -> None:
    """Check this machine and the broker's folder.

    It looks at PyPy, SGX devices, enclave runtimes, and the keys' permissions and expiry, and
    changes nothing. The exit status is 1 if there is a fault.
    """
    findings = [_pypy(settings), *_enclaves(settings), *_folder(settings, datetime.now(UTC))]
    report(findings)


def _pypy(settings: Settings) -> Finding:
    try:
        found = find_pypy(settings.pypy)
    except InvalidSetting as error:
        return _fault_of(error)
    if found is None:
        return Finding("note", "There is no PyPy, so matchers run several times slower", PYPY_FIX)
    return Finding("ok", f"Matchers run on {found}")


def _enclaves(settings: Settings) -> Iterator[Finding]:
    lack: Literal["note", "FAULT"] = "FAULT" if settings.require_enclave else "note"
    device = next((each for each in SGX_DEVICES if Path(each).exists()), None)
    if device is None:
        fix = "use a processor with SGX turned on, Linux 5.11 or later, and pass the device in"
        yield Finding(lack, f"There is no {SGX_DEVICES[0]}, so no enclave can run here", fix)
    elif not os.access(device, os.R_OK | os.W_OK):
        yield Finding(lack, f"You may not use {device}", "join the group that owns it")
    else:
        yield Finding("ok", f"{device} can be used")
    if found := [name for name, command in _RUNTIMES.items() if shutil.which(command)]:
        yield Finding("ok", f"Enclave runtimes on PATH: {', '.join(found)}")
    else:
        fix = "install Gramine, or use SCONE's images"
        yield Finding("note", "Neither gramine-sgx nor scone is on PATH", fix)


def _folder(settings: Settings, now: datetime) -> Iterator[Finding]:
    folder = settings.folder
    if not folder.keys.is_dir():
        yield Finding("note", f"{folder.path} has no keys", "run `pubsub-sgx init`, or give --dir")
        return
    own = [settings.server_cert] if settings.server_cert else []
    keys = [each for each in sorted(folder.keys.iterdir()) if each.is_file()]
    private = [each for each in (*keys, *own) if each != folder.link_trust and each.exists()]
    faults = [*_permissions(folder, private), *_readable(folder)]
    yield from faults or [Finding("ok", "The keys can be read, and by their owner alone")]
    certificates = [each for each in keys if each.suffix == ".pem" and each != folder.server]
    expiries = [f for each in (folder.ca, *certificates, *own) for f in _expiry(each, folder, now)]
    yield from expiries or [Finding("ok", f"No certificate ends within {_SOON.days} days")]


def _permissions(folder: Folder, private: list[Path]) -> Iterator[Finding]:
    for path in private:
        if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            yield Finding("FAULT", f"Others have access to {path}", f"chmod 600 {_quoted(path)}")
    for path in (folder.path, folder.keys, folder.ca, folder.config):
        if path.exists() and path.stat().st_mode & stat.S_IWOTH:
            yield Finding("FAULT", f"Anyone can change {path}", f"chmod o-w {_quoted(path)}")


def _readable(folder: Folder) -> Iterator[Finding]:
    for read in (folder.log_keys, folder.public_token_key):
        try:
            read()
        except InvalidSetting as error:
            yield _fault_of(error)


def _expiry(path: Path, folder: Folder, now: datetime) -> Iterator[Finding]:
    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except (OSError, ValueError):
        yield Finding("FAULT", f"{path} is missing, or holds no certificate", "restore it")
        return
    end = min(each.not_valid_after_utc for each in certificates)
    if end < now + _SOON:
        is_ca = path in (folder.ca, folder.authority)
        fix = "roll it over with `pubsub-sgx ca`" if is_ca else "replace it with a new one"
        level: Literal["note", "FAULT"] = "FAULT" if end < now else "note"
        yield Finding(level, f"{path} {'ended' if end < now else 'ends'} on {end.date()}", fix)


def _fault_of(error: InvalidSetting) -> Finding:
    problem, _, fix = error.detail.rpartition("; ")
    return Finding("FAULT", problem, fix)


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
