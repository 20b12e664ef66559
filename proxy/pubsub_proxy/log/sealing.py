"""Seals records with AES-256-GCM and links them into a hash chain.

    level (1) | key id (4) | writer id (16) | nonce (8) | predecessor's hash (32) | ciphertext

The header, the log's id, and the record's kind and number are authenticated, so a record opens
only in its own place in its own log. Each writer has a key of its own and counts its nonces, so no
pair of key and nonce is used twice, even after the log has been restored from a copy.
The feature level doubles as the format's version; see `levels`.
"""

from __future__ import annotations

import hashlib
import itertools
import secrets
import struct
from collections.abc import Iterator
from functools import lru_cache, partial

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pubsub_proxy.log import levels
from pubsub_proxy.log.keys import LogKeys
from pubsub_schemas.errors import Unavailable

_HEADER = struct.Struct(">BI16sQ32s")
_NONCE_BYTES = 12

TAG_BYTES = 16
SEAL_BYTES = _HEADER.size + TAG_BYTES  # What sealing adds.


class LogDamaged(Unavailable):
    code = "log_damaged"

    def __init__(
        self, number: int, problem: str, fix: str = "restore a backup", *, kind: str = "record"
    ) -> None:
        super().__init__(f"{kind} {number} of the log {problem}", fix)


class UpgradeNeeded(LogDamaged):
    """A later release wrote it. A proxy must not go past it, since it may revoke something."""

    def __init__(self, number: int, problem: str, *, kind: str = "record") -> None:
        super().__init__(number, problem, "upgrade pubsub-sgx, or restore a backup", kind=kind)


def digest_of(blob: bytes) -> bytes:
    return hashlib.sha256(blob).digest()


def tag_of(blob: bytes) -> bytes:
    return blob[-TAG_BYTES:]


def key_id_of(blob: bytes) -> int:
    key_id: int = _HEADER.unpack_from(blob)[1]
    return key_id


class Sealer:
    """Seals under a key of its own. Make it after any fork, or two processes would share nonces."""

    def __init__(self, keys: LogKeys, kind: str = "record") -> None:
        self._keys = keys
        self._kind = kind
        self._damaged = partial(LogDamaged, kind=kind)
        self._writer_id = secrets.token_bytes(16)
        self._nonces = itertools.count()
        self._cipher = lru_cache(64)(lambda *ids: AESGCM(keys.writer_key(*ids)))
        self.genesis = digest_of(keys.log_id)  # The predecessor of record 1.

    def seal(
        self, number: int, predecessor: bytes, content: bytes, level: int = levels.FIRST
    ) -> bytes:
        key_id, nonce = self._keys.current_id, next(self._nonces)
        header = _HEADER.pack(level, key_id, self._writer_id, nonce, predecessor)
        return header + self._cipher(key_id, self._writer_id).encrypt(
            nonce.to_bytes(_NONCE_BYTES), content, self._context(header, number)
        )

    def open_chain(
        self, first: int, blobs: list[bytes], expected: bytes | None
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yields each blob's hash and content. `expected`, if given, must precede the first."""
        for number, blob in enumerate(blobs, first):
            predecessor, content = self.open(number, blob)
            if expected is not None and predecessor != expected:
                raise self._damaged(number, "does not follow the one before it")
            expected = digest_of(blob)
            yield expected, content

    def open(self, number: int, blob: bytes) -> tuple[bytes, bytes]:
        """Its predecessor's hash, and its content. It need not be the one that is in the chain."""
        if len(blob) < _HEADER.size:
            raise self._damaged(number, "is cut short")
        level, key_id, writer_id, nonce, predecessor = _HEADER.unpack_from(blob)
        if level < levels.FIRST:
            raise self._damaged(number, "is altered, or has been overwritten with zeros")
        if level > levels.LATEST:
            problem = f"has feature level {level}, and this release reads up to {levels.LATEST}"
            raise UpgradeNeeded(number, problem, kind=self._kind)
        if key_id not in self._keys.sealing_keys:
            raise self._damaged(number, "is sealed with an unknown key", "check keys/log.key")
        try:
            content = self._cipher(key_id, writer_id).decrypt(
                nonce.to_bytes(_NONCE_BYTES),
                memoryview(blob)[_HEADER.size :],
                self._context(blob[: _HEADER.size], number),
            )
        except InvalidTag:
            raise self._damaged(number, "is altered, moved, or of another log") from None
        return predecessor, content

    def _context(self, header: bytes, number: int) -> bytes:
        return header + self._keys.log_id + number.to_bytes(8) + self._kind.encode()
