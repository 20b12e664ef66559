"""A deployment: one definition on one gateway, with its sensors. Its file holds no secret.

The owner writes the file, and gives a copy to the gateway, the collector and each sensor.
The gateway and the collector each plan the definition again, and the grant has the owner's plan. So
a change to the rules that the planner gives for a definition needs a new FORMAT.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path as FilePath
from typing import Any, TypeVar

from pubsub_edge.dataplane.sealing import KEY_BYTES, Grant, Identity, seal_grant
from pubsub_edge.keys import Keys, PublicKeys
from pubsub_edge.planning.planner import plan_program
from pubsub_edge.planning.program import Program
from pubsub_pipelines import PipelineError
from pubsub_pipelines.internal import Plan
from pubsub_schemas import strict_json
from pubsub_schemas.errors import Invalid
from pubsub_schemas.limits import MIB
from pubsub_schemas.paths import Path

T = TypeVar("T")

FORMAT = 1
PAD_ROWS = 16  # Batches and results are padded to a multiple of this.
BATCH_BYTES_MAX = MIB // 4  # Of a batch's rows. OP-TEE must find shared memory for each.

_FILE_BYTES_MAX = 16 * MIB


@dataclass(frozen=True)
class Deployment:
    definition: Mapping[str, Any]
    integers: Sequence[Path]
    texts: Sequence[Path]
    owner: PublicKeys
    identity: Identity
    sensors: Mapping[str, PublicKeys]  # By name, in the order of their numbers.
    memory_bytes: int
    # Sealed, and oldest first. They differ only in memory, and the trail may name any of them.
    grants: Sequence[bytes] = ()
    # Without it, a deployment that is made again would accept the batches of the first.
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @classmethod
    def load(cls, path: FilePath) -> Deployment:
        def parse(saved: Any) -> Deployment:
            deployment = cls(
                saved["definition"],
                list(map(tuple, saved["integers"])),
                list(map(tuple, saved["texts"])),
                PublicKeys.parse(saved["owner"], "owner"),
                _identity(saved["identity"]),
                {name: PublicKeys.parse(key, "sensors") for name, key in saved["sensors"]},
                int(saved["memory_bytes"]),
                list(map(bytes.fromhex, saved["grants"])),
                saved["id"],
            )
            # Even a new order of keys changes the columns, and no gateway would take the batches.
            if deployment.digest.hex() != saved["digest"]:
                raise ValueError
            return deployment

        return _load(path, parse, "edge grant")

    def to_json(self) -> str:
        grants = [grant.hex() for grant in self.grants]
        saved = {**self._subject, "memory_bytes": self.memory_bytes, "grants": grants}
        return json.dumps(saved | {"digest": self.digest.hex()}, indent=2)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.definition)

    @cached_property
    def program(self) -> Program:
        return plan_program(self.definition, self.integers, self.texts)

    @cached_property
    def digest(self) -> bytes:
        """Of all but the memory. Batches, signatures and state folders are tied to it."""
        return hashlib.sha256(json.dumps(self._subject).encode()).digest()

    @property
    def round_bytes(self) -> int:
        """How much input a round should take. Its steps make several copies of that."""
        return self.memory_bytes // (16 * self.program.expansion)

    @property
    def batch_rows(self) -> int:
        """The most in a batch. Secure memory may have to hold a batch of every sensor at once."""
        size = min(BATCH_BYTES_MAX, self.round_bytes // len(self.sensors))
        return PAD_ROWS * max(1, size // (8 * self.program.rules[0].width * PAD_ROWS))

    def grant(self, serial: int, memory_bytes: int) -> Grant:
        sensors = tuple(each.exchange for each in self.sensors.values())
        sizes = memory_bytes, memory_bytes // 2, PAD_ROWS
        return Grant(serial, *sizes, self.plan.digest, self.digest, sensors, self.program.rules)

    def granted(self, owner: Keys, serial: int) -> Deployment:
        """With a further grant. Once it has run, the data plane refuses lower serial numbers."""
        sealed = seal_grant(self.grant(serial, self.memory_bytes), owner.exchange, self.identity)
        return replace(self, grants=[*self.grants, sealed])

    def stamp(self, state_format: int) -> dict[str, Any]:
        """For a state folder to store."""
        return {"format": state_format, "deployment": self.digest.hex()}

    def check_state(self, folder: FilePath, stamp: Mapping[str, Any], state_format: int) -> None:
        if stamp.get("format", 0) > state_format:
            raise PipelineError(str(folder), "a later release wrote it", "upgrade pubsub-sgx")
        if stamp.get("deployment") != self.digest.hex():
            fix = "give the same deployment as before, or start afresh with another --state"
            raise PipelineError(str(folder), "it is of another deployment", fix)

    @property
    def _subject(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "id": self.id,
            "definition": self.definition,
            "integers": self.integers,
            "texts": self.texts,
            "owner": self.owner.hex(),
            "identity": b"".join(self.identity).hex(),
            "sensors": [(name, key.hex()) for name, key in self.sensors.items()],
        }


def identity_json(identity: Identity) -> str:
    return json.dumps({"format": FORMAT, "identity": b"".join(identity).hex()})


def load_identity(path: FilePath) -> Identity:
    return _load(path, lambda saved: _identity(saved["identity"]), "edge enrol")


def _identity(text: str) -> Identity:
    keys = bytes.fromhex(text)
    if len(keys) != len(Identity._fields) * KEY_BYTES:
        raise ValueError
    return Identity(*(keys[at : at + KEY_BYTES] for at in range(0, len(keys), KEY_BYTES)))


def _load(path: FilePath, parse: Callable[[Any], T], command: str) -> T:
    with path.open("rb") as file:
        content = file.read(_FILE_BYTES_MAX)
    try:
        saved: Any = strict_json.loads(strict_json.decode_text(content))
        if saved["format"] <= FORMAT:
            return parse(saved)
    except (Invalid, KeyError, TypeError, ValueError):
        fix = f"give the file that `{command}` wrote"
        raise PipelineError(str(path), "it is edited, damaged or of another kind", fix) from None
    raise PipelineError(str(path), f"this release reads format {FORMAT}", "upgrade pubsub-sgx")
