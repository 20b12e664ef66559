"""The bodies of stored messages. Each starts with a byte of format, then one of kind.

    0 bytes     a whole record, or one chunk
    1 pointer   a JSON list of blobs, each a list of its chunks' sequences

A large record is a pointer to one blob, and a checkpoint's manifest is a pointer to its parts.
"""

from __future__ import annotations

from contextlib import suppress

import orjson

from pubsub_proxy.log.store import StoreFailed

Pointer = list[list[int]]

_FORMAT = 1
_BYTES, _POINTER = bytes([_FORMAT, 0]), bytes([_FORMAT, 1])
PREFIX_BYTES = len(_BYTES)


def encode(content: bytes | Pointer) -> bytes:
    return _BYTES + content if isinstance(content, bytes) else _POINTER + orjson.dumps(content)


def decode(body: bytes) -> bytes | Pointer | None:
    """The bytes or the pointer in a message's body, or None if the body is damaged."""
    prefix, rest = body[:PREFIX_BYTES], body[PREFIX_BYTES:]
    if prefix == _BYTES:
        return rest
    if body and body[0] > _FORMAT:
        problem = "a message on NATS is damaged, or has a later format"
        raise StoreFailed(problem, "upgrade this broker if others are newer, or restore a backup")
    with suppress(orjson.JSONDecodeError):
        if prefix == _POINTER and isinstance(pointer := orjson.loads(rest), list):
            return pointer if all(map(_is_blob, pointer)) else None
    return None


def _is_blob(value: object) -> bool:
    return (
        isinstance(value, list)
        and all(type(sequence) is int and sequence > 0 for sequence in value)
        and len(set(value)) == len(value)
    )
