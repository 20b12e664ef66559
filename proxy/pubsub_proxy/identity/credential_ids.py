"""Credential ids, by which one credential is revoked without the others of its identity.

    digest (12 bytes) | first end (5) | term (4) | checksum (3), in hex

The digest is of signed content alone. Anyone can turn an ECDSA signature into another valid one,
and base64 has spare bits, so an id that hashed the signature could be shed by the thief.

The broker has no record of credentials that were signed offline or by others. So an id itself says
how long its revocation must be kept, and its checksum, which covers the org, tells a mistyped id or
another org's from a real one.
"""

from __future__ import annotations

import hashlib
import math
import re
from typing import NamedTuple

# The id of a ticket from a proxy of the first release, which does not name its credential.
UNKNOWN = "unknown"

_ID = re.compile(r"[0-9a-f]{48}")
_DIGEST_BYTES, _END_BYTES, _TERM_BYTES, _CHECKSUM_BYTES = 12, 5, 4, 3


class Lifetime(NamedTuple):
    first_end_s: int  # When the credential expires if it is never renewed.
    term_s: int  # How long each renewal would last. 0 for a token.

    def last_end_s(self, renewed_until_s: float) -> float:
        """When all credentials with the id have expired, if none is renewed after that time."""
        return max(self.first_end_s, renewed_until_s + self.term_s if self.term_s else 0)


def make_id(org: str, signed: bytes, first_end_s: float, term_s: float = 0) -> str:
    digest = hashlib.sha256(b"pubsub-sgx credential id 1\0" + signed).digest()[:_DIGEST_BYTES]
    body = digest + _packed(first_end_s, _END_BYTES) + _packed(term_s, _TERM_BYTES)
    return (body + _checksum(org, body)).hex()


def is_id_in(org: str, text: str) -> bool:
    if not _ID.fullmatch(text):
        return False
    packed = bytes.fromhex(text)
    return packed[-_CHECKSUM_BYTES:] == _checksum(org, packed[:-_CHECKSUM_BYTES])


def lifetime_of(credential_id: str) -> Lifetime:
    times = bytes.fromhex(credential_id)[_DIGEST_BYTES:-_CHECKSUM_BYTES]
    return Lifetime(int.from_bytes(times[:_END_BYTES]), int.from_bytes(times[_END_BYTES:]))


def _packed(seconds: float, size: int) -> bytes:
    largest: int = 256**size - 1
    return math.ceil(min(max(seconds, 0), largest)).to_bytes(size)


def _checksum(org: str, body: bytes) -> bytes:
    return hashlib.sha256(body + org.encode()).digest()[:_CHECKSUM_BYTES]
