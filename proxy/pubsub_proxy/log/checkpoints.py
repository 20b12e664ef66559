"""Seals a checkpoint: the state after one record, in parts that form a hash chain of their own.

The first part names that record and counts the others, so none can be dropped, moved, or taken
from another checkpoint. What the others hold is up to `state.snapshot`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import orjson

from pubsub_proxy.log import levels
from pubsub_proxy.log.keys import LogKeys
from pubsub_proxy.log.sealing import LogDamaged, Sealer, digest_of
from pubsub_schemas.errors import Unavailable

# Stored in place of a checkpoint while a restore fills the store, so that no proxy starts on it.
UNFINISHED = [b"a restore is under way"]

_KIND = "checkpoint part"


class Checkpoint(NamedTuple):
    """The state after the record with this number and hash."""

    number: int
    digest: bytes
    contents: Iterable[bytes]


def seal_checkpoint(
    keys: LogKeys, checkpoint: Checkpoint, level: int = levels.FIRST
) -> list[bytes]:
    """`level` is the log's feature level."""
    sealer, contents = Sealer(keys, _KIND), list(checkpoint.contents)
    contents.insert(0, orjson.dumps([checkpoint.number, checkpoint.digest.hex(), len(contents)]))
    predecessor = sealer.genesis
    for i, content in enumerate(contents):
        contents[i] = sealer.seal(i + 1, predecessor, content, level)
        predecessor = digest_of(contents[i])
    return contents


def open_checkpoint(keys: LogKeys, parts: list[bytes]) -> Checkpoint:
    if parts == UNFINISHED:
        problem = "a restore of this log has not finished"
        raise Unavailable(problem, "wait for it, or run it again", code=LogDamaged.code)
    sealer = Sealer(keys, _KIND)
    head, *contents = (content for _, content in sealer.open_chain(1, parts, sealer.genesis))
    number, digest, count = orjson.loads(head)
    if len(contents) != count:
        raise LogDamaged(len(parts) + 1, "is missing", kind=_KIND)
    return Checkpoint(number, bytes.fromhex(digest), contents)
