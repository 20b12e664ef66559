"""Replays the data plane's audit records against the definition. It has no I/O and no clock.

The data plane is trusted to compute each primitive. It also keeps calls to the grant's order, but
the verifier does not rely on that: it follows the definition's program, and demands exactly its
calls, on exactly the arrays that the earlier calls gave. Only then does it let results through.

A round gives the results whose times lie between the last watermark and its own. After a restart
the gateway replays old batches, and the results before the `delivered` watermark are dropped.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pubsub_edge.dataplane.blocks import Block, Kind, Record, open_block
from pubsub_edge.dataplane.plane import REASONS, Status
from pubsub_edge.dataplane.rules import ARRAYS_MAX, MISSING, Rows
from pubsub_edge.dataplane.sealing import FormatError, Grant, open_grant
from pubsub_edge.deployment import Deployment
from pubsub_edge.keys import Keys
from pubsub_edge.planning.fields import events_of
from pubsub_edge.planning.program import INGRESS, WATERMARK, Input
from pubsub_edge.sealer import FIRST_SEQUENCE
from pubsub_pipelines import PipelineError
from pubsub_schemas.paths import Event


class Fault(Exception):
    """A block's results cannot be trusted. The text names the block, and what the gateway did."""


@dataclass
class Progress:
    """The collector's checkpoint stores it under these names. Lists are by sensor or by rule."""

    counted: list[int]  # The sequence number of each sensor's last batch in `counts`.
    sealed_ns: list[int]  # The latest time at which a sensor sealed any batch up to that one.
    counts: dict[str, int] = field(default_factory=dict)
    delivered: int = MISSING  # Every result before this time has been let through.
    runs: int = 0
    # The rest is of the current run.
    has_stopped: bool = False
    last_hash: str = ""
    blocks: int = 0
    # For each sensor: the watermark, sealed_ns and clock_us of its batches that may yet make a
    # result due. Its latest is always among them.
    marks: list[list[list[int]]] = field(default_factory=list)
    rule: int = WATERMARK  # The next to be called.
    watermark: int = MISSING
    outputs: list[list[int]] = field(default_factory=list)
    carried: list[list[int]] = field(default_factory=list)


class Verified(NamedTuple):
    results: list[Event]
    # For each result, the time from the batch that made it due: from when its sensor sealed that
    # until the collector had the result, and from its ingress until the result's egress.
    delays_ms: list[int]
    gateway_ms: list[int]
    waits_ms: list[int]  # For each new batch, how long the gateway had kept its sensor waiting.
    findings: list[str]  # Signs of tampering that have not affected any result.


class Verifier:
    def __init__(self, deployment: Deployment, owner: Keys) -> None:
        if owner.public != deployment.owner:
            fix = "give the key file that `edge grant` was given"
            raise PipelineError("the key", "it is not that of this deployment's owner", fix)
        grants = [_checked_grant(sealed, deployment, owner) for sealed in deployment.grants]
        # Blocks of an earlier grant, with more memory than the last, may still be on their way.
        self.results_bytes_max = max((grant.memory_bytes for grant in grants), default=0)
        self._deployment, self._owner = deployment, owner
        self._grants = {hashlib.sha256(sealed).digest() for sealed in deployment.grants}
        self.progress = Progress([0] * len(deployment.sensors), [0] * len(deployment.sensors))

    def open(self, sealed: bytes) -> Block:
        """Raises FormatError unless the data plane made it."""
        return open_block(sealed, self._owner.exchange, self._deployment.identity)

    def take(self, block: Block, received_ns: int) -> Verified:
        """Raises Fault, and then changes nothing. Only a new run can follow a faulty block."""
        replay = _Replay(self._deployment, deepcopy(self.progress), block, received_ns)
        replay.check_chain(self._grants)
        for record in block.records:
            replay.take(record)
        replay.progress.counts = dict(replay.counts)
        self.progress = replay.progress
        return replay.verified

    @property
    def awaited(self) -> str | None:
        """The sensor that holds the watermark back, or None if the gateway does."""
        lowest = [marks[-1][0] if marks else MISSING for marks in self.progress.marks]
        if not lowest or min(lowest) > self.progress.delivered:
            return None
        return list(self._deployment.sensors)[lowest.index(min(lowest))]


def _checked_grant(sealed: bytes, deployment: Deployment, owner: Keys) -> Grant:
    with suppress(FormatError):
        grant = open_grant(sealed, owner.exchange, deployment.identity)
        if grant == deployment.grant(grant.serial, grant.memory_bytes):
            return grant
    problem = "its grant is not what its definition gives"
    raise PipelineError("the deployment", problem, "write it again with `edge grant`")


class _Replay:
    """Of one block."""

    def __init__(
        self, deployment: Deployment, progress: Progress, block: Block, received_ns: int
    ) -> None:
        self._program, self._sensors = deployment.program, list(deployment.sensors)
        self._block, self._received_ns = block, received_ns
        self.progress = progress
        self.counts = Counter(progress.counts)
        self.verified = Verified([], [], [], [], [])

    def check_chain(self, grants: set[bytes]) -> None:
        block, progress = self._block, self.progress
        if block.number == 0 and block.runs > progress.runs:
            if block.previous not in grants:
                raise self._fault("it runs a grant that is not in this deployment's file")
            if progress.runs and block.runs > progress.runs + 1:
                self._find(f"earlier runs that left no trail: {block.runs - progress.runs - 1}")
            if progress.runs and not progress.has_stopped:
                self.counts["runs_cut_short"] += 1
            kept = progress.counted, progress.sealed_ns, progress.counts, progress.delivered
            progress = self.progress = Progress(*kept, block.runs)
            progress.marks = [[] for _ in self._sensors]
            progress.outputs, progress.carried = [[]], []
            self.counts["runs"] += 1
        elif block.runs > progress.runs or block.number > progress.blocks:
            raise self._fault("the block before it was dropped")
        elif block.previous.hex() != progress.last_hash:
            raise self._fault("it is repeated, or secure storage was rolled back")
        progress.last_hash, progress.blocks = block.hash.hex(), block.number + 1

    def take(self, record: Record) -> None:
        match record.kind:
            case Kind.INGESTED:
                self._batch(record)
            case Kind.RAN | Kind.EGRESSED:
                self._call(record)
            case Kind.REFUSED if record.subject != Status.MEMORY_FULL:
                self._find(f"the data plane refused a call, as {REASONS[Status(record.subject)]}")
            case Kind.STOPPED if self.progress.outputs[INGRESS]:
                raise self._fault("it withheld the watermark or the results of its last batches")
            case Kind.STOPPED:
                self.progress.has_stopped = True

    def _batch(self, record: Record) -> None:
        progress, sensor = self.progress, record.subject
        marks, batches = progress.marks[sensor], progress.outputs[INGRESS]
        if progress.rule != WATERMARK:
            raise self._fault("it took a batch in the middle of a round")
        name, is_replayed = self._sensors[sensor], record.sequence <= progress.counted[sensor]
        # The data plane takes only consecutive batches, but lets a run begin with any.
        may_begin = is_replayed and record.mark < self._program.horizon(progress.delivered)
        if not (marks or may_begin or record.sequence == FIRST_SEQUENCE):
            raise self._fault(f"it dropped batches of {name} before number {record.sequence:,}")
        # Only a sensor whose state was lost or rolled back seals a second batch with one number.
        if is_replayed and record.sealed_ns > progress.sealed_ns[sensor]:
            raise self._fault(f"it replaced batch {record.sequence:,} of {name} with a later one")
        if not marks or record.mark > marks[-1][0]:
            marks.append([record.mark, record.sealed_ns, record.clock_us])
        batches.append(record.array)
        if max(len(batches), len(marks)) > ARRAYS_MAX:
            raise self._fault(f"it withheld the watermark for over {ARRAYS_MAX:,} batches")
        if not is_replayed:
            progress.counted[sensor] = record.sequence
            progress.sealed_ns[sensor] = max(progress.sealed_ns[sensor], record.sealed_ns)
            self.verified.waits_ms.append(record.waited_ms)
            left_out = record.set_aside + record.lost
            self.counts.update(readings=record.rows + left_out, set_aside=left_out)

    def _call(self, record: Record) -> None:
        progress, instructions = self.progress, self._program.instructions
        expected = instructions[progress.rule]
        call = f"{expected.primitive.name.lower()} of {expected.step}"
        if record.subject != progress.rule:
            verb = "skipped" if record.subject > progress.rule else "did not go on to"
            raise self._fault(f"it {verb} the {call}")
        arrays = {Input(rule): each for rule, each in enumerate(progress.outputs)}
        arrays |= {Input(rule, True): each for rule, each in enumerate(progress.carried)}
        if list(record.inputs) != expected.arrays(arrays):
            raise self._fault(f"it dropped, moved or replaced an input in the {call}")
        if record.lost:
            raise self._fault(f"an integer overflowed 64 bits in {expected.step}")
        if progress.rule == WATERMARK:
            progress.watermark = record.mark
        progress.outputs.append([record.array])
        progress.rule += 1
        if record.kind is Kind.EGRESSED:
            self._deliver(self._block.rows, record.clock_us)
            progress.rule, progress.carried, progress.outputs = WATERMARK, progress.outputs, [[]]

    def _deliver(self, rows: Rows, clock_us: int) -> None:
        progress = self.progress
        rows = rows[rows[:, 0] >= progress.delivered]
        if len(rows):
            # A result is due once every sensor has sealed a batch whose watermark is past it.
            tables = [np.array(marks) for marks in progress.marks]
            due = np.max([t[np.searchsorted(t[:, 0], rows[:, 0], "right")] for t in tables], axis=0)
            self.verified.results.extend(events_of(rows, self._program.results))
            self.verified.delays_ms.extend(((self._received_ns - due[:, 1]) // 10**6).tolist())
            self.verified.gateway_ms.extend(((clock_us - due[:, 2]) // 10**3).tolist())
            self.counts["results"] += len(rows)
        progress.delivered = max(progress.delivered, progress.watermark)
        for marks in progress.marks:
            marks[:-1] = [each for each in marks[:-1] if each[0] > progress.delivered]

    @property
    def _place(self) -> str:
        return f"run {self._block.runs}, block {self._block.number}"

    def _find(self, problem: str) -> None:
        if (finding := f"{self._place}: {problem}") not in self.verified.findings:
            self.verified.findings.append(finding)

    def _fault(self, problem: str) -> Fault:
        return Fault(f"{self._place}: {problem}")
