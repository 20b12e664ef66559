"""Reads a stream into the engine, and decides when to commit.

It has one thread. While it computes or publishes it does not read, and the backlog stays in the
broker's log, so it needs no other back-pressure.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from pubsub_pipelines._engine import MEMORY_MIB, Engine
from pubsub_pipelines._errors import PipelineError
from pubsub_pipelines._operators.base import Keyed
from pubsub_pipelines._plan import Plan
from pubsub_pipelines._worker.committer import Committer
from pubsub_pipelines._worker.folder import Folder
from pubsub_pipelines._worker.reader import Reader
from pubsub_pipelines._worker.sender import Sender
from pubsub_pipelines._worker.stamps import PIPELINE, SHARD, Stamp
from pubsub_schemas.times import SECOND_NS
from pubsub_sgx import Client

logger = logging.getLogger("pubsub_pipelines")

_LINGER_S = 0.05
_BATCH_EVENTS = 8192
_OUTBOX_EVENTS = 10_000
# Progress with nothing to publish is saved this often, and a quiet worker's cursor less often.
_SAVE_S, _HEARTBEAT_S = 1.0, 20.0
# Between commits, work this many times as long as the last commit took. That bounds their share of
# the time when the state is large.
_WORK_PER_COMMIT = 5
# Idle time counts only after this long, since an event may still be in flight.
_IN_FLIGHT_S = 1.0
# The broker looks for the due events of a delayed stream once a second, so they take that longer.
_DELAYED_IN_FLIGHT_S = _IN_FLIGHT_S + 1.0
_REPORT_S = 60.0


@dataclass(frozen=True)
class Job:
    state: Path
    key_file: Path | None = None
    shard: tuple[int, int] | None = None
    memory_mib: int = MEMORY_MIB
    until_idle_s: float = math.inf
    stop: threading.Event = field(default_factory=threading.Event)


def serve(plan: Plan, client: Client, job: Job, started: Callable[[str], None]) -> Engine:
    """Runs until it is stopped or its input ends. `started` is given the audit key."""
    if job.shard is not None and plan.shard_by is None:
        fix = "name the field whose events must stay together"
        raise PipelineError("input.shard_by", "it is missing, and a shard needs it", fix)
    last = plan.steps[-1]
    if isinstance(last.operator, Keyed) and not last.operator.passes_fields:
        for name in sorted(last.operator.by.keys() & {PIPELINE, SHARD}):
            problem = (
                f'the worker writes the field "{name}" of each result, so the key would be lost'
            )
            raise PipelineError(f"{last.label}.by", problem, f'rename it: {{ source = "{name}" }}')
    stamp = Stamp(plan.name, job.shard and "{}/{}".format(*job.shard))
    me = client.whoami()
    if not {"publish", "subscribe"} <= set(me["roles"]):
        fix = "give it one with the roles publish and subscribe"
        raise PipelineError("credential", "the worker could not both read and publish", fix)
    with Folder.locked(job.state, job.key_file) as folder:
        sender = Sender(client, stamp, me["name"], job.stop)
        committer = Committer(
            plan, job.memory_mib, folder, stamp, sender, f"{me['org']}/{me['name']}"
        )
        committer.recover()
        with closing(Reader(client, plan, job.shard, committer.progress.read_to)) as reader:
            reader.start()
            worker = _Worker(committer, reader, job)
            worker.commit()
            started(committer.signer.public_key)
            worker.run()
    return committer.engine


class _Worker:
    def __init__(self, committer: Committer, reader: Reader, job: Job) -> None:
        self._committer, self._engine, self._reader, self._job = (
            committer,
            committer.engine,
            reader,
            job,
        )
        self._committed_s = self._reported_s = time.monotonic()
        self._commit_s = self._round_s = 0.0  # What the last of each took.
        self._quiet_s = 0.0
        self._warnings: list[str] = []

    def run(self) -> None:
        if self._engine.has_ended:
            logger.warning("its input has ended already; to run it again, give another --state")
        while not (self._job.stop.is_set() or self._engine.has_ended):
            try:
                self._engine.check_memory()
            except PipelineError:
                self._drain()
                raise
            self._read()
            if self._is_commit_due():
                self.commit()
        self._drain()

    def commit(self) -> None:
        began_s = time.monotonic()
        self._committer.commit(self._reader.cursor)
        self._committed_s = time.monotonic()
        self._commit_s = self._committed_s - began_s
        if self._committed_s - self._reported_s >= _REPORT_S:
            self._report()

    def _read(self) -> None:
        # A large state makes every round slow, and larger batches then make up for it.
        most, linger_s = _BATCH_EVENTS + self._engine.carried_rows, max(_LINGER_S, self._round_s)
        if len(batch := self._reader.gather(most, linger_s, self._committer.note_gap)):
            began_s = time.monotonic()
            self._committer.record(self._engine.push(batch, time.time_ns()))
            self._round_s, self._quiet_s = time.monotonic() - began_s, 0.0
            return
        timing = self._engine.plan.timing
        if self._job.until_idle_s < math.inf or (timing and timing.idle_ns):
            self._idle(self._reader.take_quiet_s())

    def _idle(self, more_s: float) -> None:
        before_s, self._quiet_s = self._quiet_s, self._quiet_s + more_s
        in_flight_s = _DELAYED_IN_FLIGHT_S if self._engine.plan.delay_ns else _IN_FLIGHT_S
        if (counted_s := self._quiet_s - max(before_s, in_flight_s)) > 0:
            self._committer.record(self._engine.wait(int(counted_s * SECOND_NS), time.time_ns()))
        if more_s and self._quiet_s >= self._job.until_idle_s:
            self._committer.record(self._engine.finish(time.time_ns()))

    def _is_commit_due(self) -> bool:
        since_s, waiting = (
            time.monotonic() - self._committed_s,
            len(self._committer.progress.outbox),
        )
        pause_s = 0 if waiting else _SAVE_S if self._committer.is_dirty else _HEARTBEAT_S
        work_s = min(_WORK_PER_COMMIT * self._commit_s, _HEARTBEAT_S)
        return waiting >= _OUTBOX_EVENTS or since_s >= max(pause_s, work_s)

    def _drain(self) -> None:
        """Commit until the saved outbox is empty, so that a restart has nothing to publish."""
        self.commit()
        while self._committer.is_dirty:
            self.commit()
        self._report()

    def _report(self) -> None:
        warnings = self._engine.warnings()
        for warning in warnings:
            if warning not in self._warnings:
                logger.warning("%s", warning)
        self._warnings, self._reported_s = warnings, time.monotonic()
