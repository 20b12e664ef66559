"""Seals what goes into the data plane: the owner's grant, and sensors' batches."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.concatkdf import ConcatKDFHash

from pubsub_edge.dataplane.rules import INPUTS_MAX, VERSION, Primitive, Rows, Rule, Term

KEY_BYTES = 32
NONCE_BYTES = 12
TAG_BYTES = 16
SIGNATURE_BYTES = 64
NO_NONCE = bytes(NONCE_BYTES)  # The `previous` of a sensor's first batch.

_LABEL_BYTES = 16
_GRANT_HEADER = struct.Struct("<B3x12s")
_GRANT = struct.Struct("<QIIIHH32s32s")
_RULE = struct.Struct(f"<BBBB6x{INPUTS_MAX}s")
_TERM = struct.Struct("<BBB5xqq")
_BATCH = struct.Struct("<BBHIQqq12sI12sI")


class FormatError(ValueError):
    """Bytes that are not what they should be, or not from whom they should be."""


class Identity(NamedTuple):
    """The public keys of an enrolled data plane, and of its owner."""

    owner: bytes
    exchange: bytes
    signing: bytes


class Grant(NamedTuple):
    serial: int
    memory_bytes: int
    ingress_bytes: int
    pad_rows: int
    definition: bytes
    layout: bytes
    sensors: Sequence[bytes]  # Their public keys.
    rules: Sequence[Rule]


class BatchHeader(NamedTuple):
    """The part of a batch that anyone can read. Only the data plane can tell if it is authentic."""

    width: int
    sensor: int
    rows: int
    sequence: int
    watermark: int
    sealed_ns: int
    nonce: bytes
    set_aside: int
    previous: bytes
    waited_ms: int

    @classmethod
    def read(cls, batch: bytes) -> BatchHeader:
        header = cls(*read_header(_BATCH, batch, "batch"))
        if len(batch) != _BATCH.size + 8 * header.rows * header.width + TAG_BYTES:
            raise FormatError("the batch is not as long as its header says")
        return header


def read_header(layout: struct.Struct, message: bytes, name: str) -> tuple[Any, ...]:
    """The fields that follow the version."""
    if len(message) < layout.size:
        raise FormatError(f"the {name} is cut short")
    if message[0] != VERSION:
        raise FormatError(f"the {name} has format {message[0]}, and this release reads {VERSION}")
    return layout.unpack_from(message)[1:]


def shared_key(ours: X25519PrivateKey, theirs: bytes, label: bytes, context: bytes) -> AESGCM:
    secret = ours.exchange(X25519PublicKey.from_public_bytes(theirs))
    info = label.ljust(_LABEL_BYTES, b"\0") + context
    return AESGCM(ConcatKDFHash(SHA256(), KEY_BYTES, info).derive(secret))


def batch_key(sensor: X25519PrivateKey, exchange: bytes, layout: bytes) -> AESGCM:
    return shared_key(sensor, exchange, b"edge batch", layout)


def seal_batch(
    key: AESGCM,
    rows: Rows,
    *,
    sensor: int,
    sequence: int,
    previous: bytes,
    watermark: int,
    sealed_ns: int,
    set_aside: int = 0,
    waited_ms: int = 0,
) -> bytes:
    count, width = rows.shape
    nonce = os.urandom(NONCE_BYTES)
    fields = BatchHeader(
        width, sensor, count, sequence, watermark, sealed_ns, nonce, set_aside, previous, waited_ms
    )
    header = _BATCH.pack(VERSION, *fields)
    return header + key.encrypt(nonce, rows.astype("<i8", copy=False).tobytes(), header)


def _grant_key(owner: X25519PrivateKey, identity: Identity) -> AESGCM:
    return shared_key(owner, identity.exchange, b"edge grant", bytes(32))


def seal_grant(grant: Grant, owner: X25519PrivateKey, identity: Identity) -> bytes:
    *numbers, definition, layout, sensors, rules = grant
    parts = [_GRANT.pack(*numbers, len(sensors), len(rules), definition, layout), *sensors]
    for rule in rules:
        counts = len(rule.terms), len(rule.sources)
        parts.append(_RULE.pack(rule.primitive, rule.width, *counts, bytes(rule.sources)))
    parts += (_TERM.pack(*term) for rule in rules for term in rule.terms)
    nonce = os.urandom(NONCE_BYTES)
    header = _GRANT_HEADER.pack(VERSION, nonce)
    return header + _grant_key(owner, identity).encrypt(nonce, b"".join(parts), header)


def open_grant(sealed: bytes, owner: X25519PrivateKey, identity: Identity) -> Grant:
    """Its sequences are tuples."""
    [nonce] = read_header(_GRANT_HEADER, sealed, "grant")
    header, body = sealed[: _GRANT_HEADER.size], sealed[_GRANT_HEADER.size :]
    try:
        plain = io.BytesIO(_grant_key(owner, identity).decrypt(nonce, body, header))
    except InvalidTag:
        raise FormatError("the grant is altered, or for another gateway or owner") from None
    serial, memory, ingress, pad, sensor_count, rule_count, definition, layout = _GRANT.unpack(
        plain.read(_GRANT.size)
    )
    sensors = tuple(plain.read(KEY_BYTES) for _ in range(sensor_count))
    heads = _RULE.iter_unpack(plain.read(rule_count * _RULE.size))
    terms = map(Term._make, _TERM.iter_unpack(plain.read()))
    rules = tuple(
        Rule(Primitive(primitive), width, tuple(sources[:used]), tuple(islice(terms, count)))
        for primitive, width, count, used, sources in heads
    )
    return Grant(serial, memory, ingress, pad, definition, layout, sensors, rules)
