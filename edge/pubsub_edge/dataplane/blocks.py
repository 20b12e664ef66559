"""Opens what comes out of the data plane: blocks of audit records and results."""

from __future__ import annotations

import hashlib
import io
import struct
from enum import IntEnum, auto
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from pubsub_edge.dataplane.rules import Rows
from pubsub_edge.dataplane.sealing import (
    NONCE_BYTES,
    SIGNATURE_BYTES,
    FormatError,
    Identity,
    read_header,
    shared_key,
)

_HEADER = struct.Struct("<BBHII4xQQ32s32s")


class Kind(IntEnum):
    STARTED = auto()
    INGESTED = auto()
    RAN = auto()
    EGRESSED = auto()
    REFUSED = auto()
    STOPPED = auto()


class Record(NamedTuple):
    kind: Kind
    subject: int
    clock_us: int
    array: int
    inputs: tuple[int, ...]
    sequence: int
    mark: int
    sealed_ns: int
    set_aside: int
    waited_ms: int
    rows: int
    lost: int


class Block(NamedTuple):
    runs: int
    number: int
    run: bytes
    previous: bytes
    hash: bytes
    records: list[Record]
    rows: Rows  # The results, without their padding.


def open_block(sealed: bytes, owner: X25519PrivateKey, identity: Identity) -> Block:
    """Checks that the data plane made the block, but not that it follows any other."""
    width, record_count, padded_rows, _, runs, number, run, previous = read_header(
        _HEADER, sealed, "block"
    )
    signed, signature = sealed[:-SIGNATURE_BYTES], sealed[-SIGNATURE_BYTES:]
    digest = hashlib.sha256(signed).digest()
    key = shared_key(owner, identity.exchange, b"edge block", run)
    nonce = number.to_bytes(NONCE_BYTES, "little")
    try:
        Ed25519PublicKey.from_public_bytes(identity.signing).verify(signature, digest)
        plain = io.BytesIO(key.decrypt(nonce, signed[_HEADER.size :], signed[: _HEADER.size]))
    except (InvalidSignature, InvalidTag):
        raise FormatError("the block is altered, or from another gateway or owner") from None
    padded = np.frombuffer(plain.read(8 * padded_rows * width), "<i8").reshape(padded_rows, width)
    records = _read_records(plain, record_count)
    rows = sum(record.rows for record in records if record.kind is Kind.EGRESSED)
    return Block(runs, number, run, previous, digest, records, padded[:rows])


def _read_records(plain: io.BytesIO, size: int) -> list[Record]:
    kinds, subjects, clocks, arrays, arities, sequences, marks, sealed, set_aside, waited = (
        _read_differences(plain, size) for _ in range(Record._fields.index("rows"))
    )
    rows, lost = (struct.unpack(f"<{size}I", plain.read(4 * size)) for _ in range(2))
    inputs = iter(_read_differences(plain, sum(arities)))
    columns = (
        *(map(Kind, kinds), subjects, clocks, arrays),
        (tuple(islice(inputs, arity)) for arity in arities),
        *(sequences, map(_signed, marks), map(_signed, sealed), set_aside, waited, rows, lost),
    )
    return list(map(Record._make, zip(*columns, strict=True)))


def _read_differences(plain: io.BytesIO, size: int) -> list[int]:
    values, value = [], 0
    for _ in range(size):
        zigzag = 0
        for shift in count(0, 7):
            [byte] = plain.read(1)
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        value = (value + (~(zigzag >> 1) if zigzag & 1 else zigzag >> 1)) % 2**64
        values.append(value)
    return values


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value
