"""What a broker and a witness say to each other, and how each signs it, with Ed25519.

    request   format (1) | the log's public key (32) | nonce (16) | a voucher to keep, or nothing
    answer    the witness's signature (64) | the voucher that it now holds, or nothing
    voucher   epoch (16 + 40) | the record that it replaces (40) | its record (40) | signature (64)

A record is given as its number (8) and hash (32). An answer's signature also covers the request,
and so its nonce. Nothing here is secret from the host, so the link needs no encryption.
"""

from __future__ import annotations

import secrets
import struct
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from pubsub_proxy.log.keys import LogKeys

FORMAT = 1

_SIGNATURE_BYTES = 64
_VOUCHER = struct.Struct(">16sQ32sQ32sQ32s64s")
_REQUEST = struct.Struct(">B32s16s")
_VOUCHER_CONTEXT = b"pubsub-sgx voucher 1\0"
_ANSWER_CONTEXT = b"pubsub-sgx witness's answer 1\0"

VOUCHER_BYTES = _VOUCHER.size


class BadMessage(Exception):
    """Its text says what the sender did, as in "sent a malformed voucher"."""


class Head(NamedTuple):
    """The number and hash of a record that was once the log's last."""

    number: int
    digest: bytes


EMPTY = Head(0, bytes(32))  # Every copy of a log holds this.


class Epoch(NamedTuple):
    """The time from one reset to the next."""

    id: bytes
    start: Head


class Voucher(NamedTuple):
    """The broker's statement that `head` is on disk, and has `previous` in its history."""

    epoch: Epoch
    previous: Head
    head: Head
    signature: bytes = bytes(_SIGNATURE_BYTES)

    @classmethod
    def first_of(cls, epoch: Epoch) -> Voucher:
        """It needs no signature: an epoch counts only if the keepers of a majority accepted it."""
        return cls(epoch, epoch.start, epoch.start)

    @classmethod
    def decode(cls, data: bytes, log_key: bytes) -> Voucher:
        """Raises BadMessage unless it is an epoch's first, or is signed with the log's key."""
        if len(data) != VOUCHER_BYTES:
            raise BadMessage("sent a malformed voucher")
        epoch_id, *fields, signature = _VOUCHER.unpack(data)
        start, previous, head = map(Head, fields[::2], fields[1::2])
        voucher = cls(Epoch(epoch_id, start), previous, head, signature)
        is_first = voucher == cls.first_of(voucher.epoch)
        if not (is_first or _is_signed(log_key, signature, voucher._statement())):
            raise BadMessage("sent a voucher that the broker never signed")
        return voucher

    def encode(self) -> bytes:
        heads = *self.epoch.start, *self.previous, *self.head
        return _VOUCHER.pack(self.epoch.id, *heads, self.signature)

    def signed(self, signer: Ed25519PrivateKey) -> Voucher:
        return self._replace(signature=signer.sign(self._statement()))

    def supersedes(self, held: Voucher) -> bool:
        """The one rule by which a witness replaces what it holds."""
        names_it = (self.epoch, self.previous) == (held.epoch, held.head)
        return names_it and self.head.number > held.head.number

    def _statement(self) -> bytes:
        return _VOUCHER_CONTEXT + self.encode()[:-_SIGNATURE_BYTES]


def new_epoch(start: Head) -> Epoch:
    return Epoch(secrets.token_bytes(16), start)


def log_signer(keys: LogKeys) -> Ed25519PrivateKey:
    """Derived from the cursor key, which a rotation leaves as it is."""
    kdf = HKDF(hashes.SHA256(), 32, salt=keys.log_id, info=b"pubsub-sgx vouchers")
    return Ed25519PrivateKey.from_private_bytes(kdf.derive(keys.cursor_key))


def public_key(signer: Ed25519PrivateKey) -> bytes:
    return signer.public_key().public_bytes_raw()


def encode_request(log_key: bytes, offer: Voucher | None) -> bytes:
    header = _REQUEST.pack(FORMAT, log_key, secrets.token_bytes(16))
    return header + (offer.encode() if offer else b"")


def decode_request(request: bytes) -> tuple[bytes, Voucher | None]:
    """The log's public key, and the voucher that is offered. Raises BadMessage."""
    if len(request) < _REQUEST.size or request[0] != FORMAT:
        raise BadMessage(f"sent no request of format {FORMAT}")
    _, log_key, _ = _REQUEST.unpack_from(request)
    offer = request[_REQUEST.size :]
    return log_key, Voucher.decode(offer, log_key) if offer else None


def encode_answer(signer: Ed25519PrivateKey, request: bytes, held: Voucher | None) -> bytes:
    body = held.encode() if held else b""
    return signer.sign(_answer_statement(request, body)) + body


def decode_answer(answer: bytes, request: bytes, witness_key: bytes) -> Voucher | None:
    """What the witness holds, or None if it does not know the log. Raises BadMessage."""
    signature, body = answer[:_SIGNATURE_BYTES], answer[_SIGNATURE_BYTES:]
    if not _is_signed(witness_key, signature, _answer_statement(request, body)):
        raise BadMessage("sent an answer that is replayed, or not signed with its listed key")
    _, log_key, _ = _REQUEST.unpack_from(request)
    return Voucher.decode(body, log_key) if body else None


def _answer_statement(request: bytes, body: bytes) -> bytes:
    return _ANSWER_CONTEXT + len(request).to_bytes(2) + request + body


def _is_signed(key: bytes, signature: bytes, statement: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, statement)
    except InvalidSignature:
        return False
    return True
