"""Pseudonyms: keyed hashes that let one org tell values apart without learning them.

Partners keep pseudonyms in their own records, so what is hashed, and how, must never change.
"""

from __future__ import annotations

import hashlib
from functools import lru_cache

from pubsub_schemas.meter import CHARS_PER_STEP, Meter

_DIGEST_BYTES = 16
_HASH_STEPS = 64
_CACHED_CHARS_MAX = 256


def pseudonym(key: bytes, org: str, name: str, value: str | float, meter: Meter) -> str:
    """`key` is the publishing org's, `org` is the subscriber's, and `name` is the policy's choice.

    Two values share a pseudonym exactly when filters call them equal.
    """
    if isinstance(value, str):
        canonical = f"text:{value}"
    else:
        canonical = "number:{}/{}".format(*value.as_integer_ratio())
    text = f"{org}/{name}/{canonical}"  # Names hold no slash, so the parts cannot run together.
    meter.spend(_HASH_STEPS + len(text) // CHARS_PER_STEP)
    return _cached_hash(key, text) if len(text) <= _CACHED_CHARS_MAX else _hash(key, text)


def _hash(key: bytes, text: str) -> str:
    return hashlib.blake2s(text.encode(), key=key, digest_size=_DIGEST_BYTES).hexdigest()


# On PyPy a hash costs more than the rest of a delivery, and the same ids come again and again.
_cached_hash = lru_cache(maxsize=32_768)(_hash)
