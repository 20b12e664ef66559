"""What an index holds. It does no I/O.

A posting is the keyed hash of a key, and then a position. An index's postings all have one length,
so that they sort as bytes, by key and then in log order.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2s
from struct import Struct
from typing import Any

import orjson

from pubsub_policy.audience import EVERYONE, Audience, enclosing_audience
from pubsub_proxy.log.pins import Pin
from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Record
from pubsub_proxy.matching.batch import Span
from pubsub_schemas.latest_keys import latest_keys, shortened
from pubsub_schemas.limits import KIB
from pubsub_schemas.paths import Path, values_at
from pubsub_schemas.topics import event_of

# `latest` passes over events whose key it has met, so two keys must not share a hash. With 80 bits
# and a secret key, the odds of that among ten million keys are under one in ten billion.
HASH_BYTES = 10
POSITION_BYTES = 8
POSTING_BYTES = HASH_BYTES + POSITION_BYTES

# In place of a hash, a posting of the pin index has a record's number, tag and hash.
_PIN = Struct(">Q16s32sQ")
PIN_POSTING_BYTES = _PIN.size
_PINNED_BYTES_MIN = 4 * KIB  # A pin would add much to a smaller record, and save little.

# No value has either of these as its key.
UNINDEXED = "*unindexed"  # Events that are candidates whatever is looked up.
SEVERAL = "*several"  # Events that have more than one key.

_VALUES_MAX = 1000  # Of one event. One with more is UNINDEXED.
_AUDIENCES_MAX = 16  # Of one record. One with more counts as for everyone.
_EXACT_MAX = 2**63  # orjson reads larger integers as floats, which may round them.


class Hasher:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def hash(self, key: str) -> bytes:
        # BLAKE2 is a MAC with its secret as a prefix too, and takes half as long as in keyed mode.
        return blake2s(self._secret + key.encode(), digest_size=HASH_BYTES).digest()


def posting(key_hash: bytes, position: int) -> bytes:
    return key_hash + position.to_bytes(POSITION_BYTES)


def positions_in(joined: bytes) -> tuple[int, ...]:
    """Of at most a page of postings."""
    return _positions(len(joined) // POSTING_BYTES).unpack(joined)


def later_than(position: int, postings: Iterable[bytes]) -> list[bytes]:
    bound = position.to_bytes(POSITION_BYTES)
    return [each for each in postings if each[-POSITION_BYTES:] > bound]


def keys_of(values: list[Any]) -> list[str]:
    """The keys of these values, as `latest` has them."""
    return [shortened(key) for key in latest_keys(values)]


def of_events(span: Span, path: Path, hasher: Hasher) -> list[bytes]:
    """The postings of an index on that path."""
    lines = orjson.loads(b"[%b]" % span.lines.replace(b"\n", b","))
    return [
        posting(hasher.hash(key), position)
        for position, line in enumerate(lines, span.run.position)
        for key in _indexed_keys(values_at(event_of(line), path))
    ]


def of_requests(record: Record, hasher: Hasher) -> list[bytes]:
    """The postings of the request index, which says whose events each record has, and for whom.

    With it, a reader finds the events of orgs that have no index without reading the other records.
    """
    keys, audiences = set[str](), set[str]()
    for request, _, _ in record.publications():
        keys.add(publisher_key(request.org))
        if len(audiences) <= _AUDIENCES_MAX:
            audiences.update(request.to or ())
    if len(audiences) > _AUDIENCES_MAX:
        audiences = {EVERYONE}
    keys.update(audience_key(enclosing_audience(Audience(each))) for each in audiences)
    return [posting(hasher.hash(key), position_of(record.number)) for key in keys]


def of_pins(record: Record) -> list[bytes]:
    """The posting of the pin index, with which that record can be read alone; see `log.pins`."""
    if record.size < _PINNED_BYTES_MIN or not record.event_count:
        return []
    return [_PIN.pack(record.number, record.tag, record.digest, position_of(record.number))]


def pin_bounds(number: int) -> tuple[bytes, bytes]:
    """That record's pin sorts between these two, and no other does."""
    return number.to_bytes(8), (number + 1).to_bytes(8)


def pins_in(joined: bytes) -> dict[int, Pin]:
    return {number: Pin(tag, digest) for number, tag, digest, _ in _PIN.iter_unpack(joined)}


def publisher_key(org: str) -> str:
    return f"from {org}"


def audience_key(audience: Audience) -> str:
    return f"to {audience}"


@lru_cache(256)
def _positions(count: int) -> Struct:
    return Struct(">" + f"{HASH_BYTES}xQ" * count)


def _indexed_keys(values: list[Any]) -> list[str]:
    if len(values) > _VALUES_MAX:
        return [UNINDEXED]
    for value in values:
        if type(value) is float and abs(value) >= _EXACT_MAX:
            return [UNINDEXED]
    keys = keys_of(values)
    return keys if len(keys) < 2 else [*keys, SEVERAL]
