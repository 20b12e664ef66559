"""The files of a broker's folder that decide whom it trusts."""

from __future__ import annotations

import atexit
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pubsub_proxy.keys.folder import Folder


def private_copy(folder: Folder) -> Path:
    """A copy without the log, in the temporary folder, which under Gramine is enclave memory.

    Gramine's host cannot forge an encrypted file, but can put an older version back at any time.
    What is read from the copy is what the digest covers, and no key made in it is ever outside.
    """
    copy = Path(tempfile.mkdtemp(prefix="pubsub-sgx-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for path in _files(folder):
        target = copy / path.relative_to(folder.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(path.read_bytes())
    return copy


def public_files(folder: Folder) -> dict[str, bytes]:
    """What the settings digest covers, by file name: every file but the private keys.

    Each key that grants trust is represented by its public half, or by a fingerprint. That includes
    the log's key, or the host could undo its rotation. A folder of only these files gives the same
    result, so a client can compute the digest without any secret.
    """
    token_key, fingerprint = folder.public_token_key(), folder.keys / "log.fingerprint"
    contents = {
        path: path.read_bytes()
        for path in _files(folder)
        if not path.is_relative_to(folder.keys) or path in (folder.link_trust, fingerprint)
    }
    contents[folder.keys / "token.pub"] = token_key.public_bytes(
        Encoding.PEM, PublicFormat.SubjectPublicKeyInfo
    )
    if folder.log_key.exists() or fingerprint not in contents:
        contents[fingerprint] = folder.log_keys().fingerprint().hex().encode()
    return {path.relative_to(folder.path).as_posix(): data for path, data in contents.items()}


def settings_digest(folder: Folder) -> bytes:
    digest = hashlib.sha256(b"pubsub-sgx trusted settings 1\0")
    for name, content in sorted(public_files(folder).items()):
        digest.update(name.encode() + b"\0" + hashlib.sha256(content).digest())
    return digest.digest()


def _files(folder: Folder) -> Iterator[Path]:
    for top in folder.path.iterdir() if folder.path.is_dir() else ():
        if top != folder.identities and not top.name.startswith((".", folder.log.name)):
            yield from (path for path in (top, *top.rglob("*")) if path.is_file())
