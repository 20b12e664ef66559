"""A native edge data plane for a benchmark, with its owner and one sensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from pubsub_edge.dataplane.blocks import Block, open_block
from pubsub_edge.dataplane.native import Native
from pubsub_edge.dataplane.plane import Unavailable
from pubsub_edge.dataplane.rules import Rows, Rule
from pubsub_edge.dataplane.sealing import (
    NO_NONCE,
    BatchHeader,
    Grant,
    batch_key,
    seal_batch,
    seal_grant,
)
from pubsub_loadgen.engine.errors import BenchError

_DIGEST = bytes(32)


class Enrolled:
    def __init__(self, plane: Native) -> None:
        self.plane = plane
        self._owner, sensor = X25519PrivateKey.generate(), X25519PrivateKey.generate()
        self._identity = plane.enrol(self._owner.public_key().public_bytes_raw())
        self._sensors = [sensor.public_key().public_bytes_raw()]
        self._key = batch_key(sensor, self._identity.exchange, _DIGEST)
        self._previous = NO_NONCE

    def start(self, rules: Sequence[Rule], memory_bytes: int) -> None:
        grant = Grant(0, memory_bytes, memory_bytes // 2, 1, _DIGEST, _DIGEST, self._sensors, rules)
        self.plane.start(seal_grant(grant, self._owner, self._identity))

    def seal(self, rows: Rows, sequence: int, watermark: int) -> bytes:
        """It follows the batch that was sealed last, unless it is the first of a run."""
        batch = seal_batch(
            self._key,
            rows,
            sensor=0,
            sequence=sequence,
            previous=self._previous,
            watermark=watermark,
            sealed_ns=0,
        )
        self._previous = BatchHeader.read(batch).nonce
        return batch

    def open(self, block: bytes) -> Block:
        return open_block(block, self._owner, self._identity)


@contextmanager
def enrolled() -> Iterator[Enrolled]:
    with TemporaryDirectory() as storage:
        try:
            plane = Native(Path(storage))
        except Unavailable as error:
            raise BenchError(str(error)) from None
        with plane:
            yield Enrolled(plane)
