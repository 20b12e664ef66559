"""Cursors: positions as users hold them.

A cursor is one AES block in hex: a position (9 bytes) and the start of its record's hash (7). One
block needs no mode, since the cipher itself is then a secret permutation. So an event always has
the same cursor, neighbours look unrelated, and a cursor that this log did not make decrypts to a
hash that no record has.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from pubsub_proxy.log import positions
from pubsub_schemas.errors import InvalidCursor

DIGEST_BYTES = 7
CURSOR_CHARS = 32

_POSITION_BYTES = 9
# Counts from here on all mean the end of the record. No record has this many events.
_FIRST_END = 1 << (positions.COUNT_BITS - 1)
_CURSOR = re.compile(f"[0-9a-f]{{{CURSOR_CHARS}}}")


class Mark(NamedTuple):
    """What a cursor stands for, before it is encrypted."""

    position: int
    digest: bytes  # The hash of the position's record. Only its first DIGEST_BYTES count.


class Cursors:
    def __init__(self, key: bytes) -> None:
        cipher = Cipher(algorithms.AES(key), modes.ECB())
        self._encrypt = cipher.encryptor().update
        self._decrypt = cipher.decryptor().update

    def encode(self, mark: Mark) -> str:
        """A cursor for the end of a record, as heartbeats carry, is randomised.

        Two equal ones would tell a subscriber that no tenant had written in between.
        """
        position = mark.position
        if position & positions.ALL == positions.ALL:
            position -= secrets.randbelow(_FIRST_END)
        return self._encrypt(position.to_bytes(_POSITION_BYTES) + mark.digest[:DIGEST_BYTES]).hex()

    def encode_events(self, events: Iterable[int], digests: Iterable[bytes]) -> list[bytes]:
        """The cursors of many events, by position and record's hash, in one call of the cipher."""
        marks = zip(events, digests, strict=True)
        blocks = [at.to_bytes(_POSITION_BYTES) + digest[:DIGEST_BYTES] for at, digest in marks]
        return self._encrypt(b"".join(blocks)).hex(" ", 16).encode().split()

    def decode(self, cursor: str, field: str) -> Mark:
        """The caller must still check the mark against the log."""
        if not _CURSOR.fullmatch(cursor):
            raise InvalidCursor(field, "this is not a cursor", "use one that the broker sent")
        block = self._decrypt(bytes.fromhex(cursor))
        number, count = positions.split(int.from_bytes(block[:_POSITION_BYTES]))
        position = positions.position_of(number, positions.ALL if count >= _FIRST_END else count)
        return Mark(position, block[_POSITION_BYTES:])
