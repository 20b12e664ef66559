"""Builds and boots the edge data plane, and plays its owner and sensors."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from pubsub_edge.dataplane.blocks import open_block
from pubsub_edge.dataplane.plane import Call, Refused
from pubsub_edge.dataplane.relay import Relay
from pubsub_edge.dataplane.rules import MISSING, Primitive, Rule
from pubsub_edge.dataplane.sealing import (
    NO_NONCE,
    BatchHeader,
    Grant,
    batch_key,
    seal_batch,
    seal_grant,
)
from support.tools import tool

EDGE = Path(__file__).parents[2] / "edge"

OWNER, *SENSORS = (X25519PrivateKey.from_private_bytes(bytes([n]) * 32) for n in (1, 2, 3))
LAYOUT = b"layout".ljust(32)


def make(target):
    compiler = tool("cc", "install a C compiler, and OpenSSL's headers")
    subprocess.run(["make", "--silent", "-C", EDGE, f"CC={compiler}", target], check=True)


def emulate(storage):
    return Relay([EDGE / "optee/emulate", storage])


@contextmanager
def refused(*statuses):
    with pytest.raises(Refused) as refusal:
        yield refusal
    assert refusal.value.status in statuses


def public(key):
    return key.public_key().public_bytes_raw()


def grant_of(rules, sensors=1, **changes):
    keys = tuple(map(public, SENSORS[:sensors]))
    return Grant(0, 2**20, 2**19, 1, bytes(32), LAYOUT, keys, tuple(rules))._replace(**changes)


def ingress(width):
    return Rule(Primitive.INGRESS, width)


def egress(source):
    return Rule(Primitive.EGRESS, 1, (source,))


class Run:
    """Starts a run of these rules. `results` needs the last to be an egress."""

    def __init__(self, plane, rules, **grant):
        self.plane = plane
        self.identity = plane.enrol(public(OWNER))
        self.grant = grant_of(rules, **grant)
        self.sealed_grant = seal_grant(self.grant, OWNER, self.identity)
        self.keys = [batch_key(key, self.identity.exchange, LAYOUT) for key in SENSORS]
        self.sequences, self.nonces = [0] * len(SENSORS), {}
        plane.start(self.sealed_grant)

    def seal(self, rows, watermark=MISSING, sensor=0, sealed_ns=0, **header):
        """The sensor's next batch."""
        self.sequences[sensor] += 1
        sequence = header.setdefault("sequence", self.sequences[sensor])
        header["previous"] = self.nonces.get((sensor, sequence - 1), NO_NONCE)
        cells = np.array(rows, np.int64).reshape(-1, self.grant.rules[0].width)
        key = header.pop("key", self.keys[sensor])
        batch = seal_batch(
            key, cells, sensor=sensor, watermark=watermark, sealed_ns=sealed_ns, **header
        )
        self.nonces[sensor, sequence] = BatchHeader.read(batch).nonce
        return batch

    def ingest(self, *arguments, **header):
        return self.plane.ingest(self.seal(*arguments, **header))

    def call(self, rule, *inputs, **options):
        [output] = self.plane.run([Call(rule, inputs, **options)])
        return output

    def release(self, *arrays):
        self.call(None, *arrays, release=range(len(arrays)))

    def open(self, sealed):
        return open_block(sealed, OWNER, self.identity)

    def block(self, *arguments, **options):
        return self.open(self.plane.emit(*arguments, **options))

    def results(self, array):
        return self.block(len(self.grant.rules) - 1, array, release=True).rows.tolist()
