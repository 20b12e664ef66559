"""Reads a stream into the engine, and decides when to commit.

It does one thing at a time. While it computes or publishes it does not read, and the broker keeps
the backlog on disk: that is all its back-pressure.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from pubsub_pipelines._columns.batch import Batch, Extra
from pubsub_pipelines._columns.column import MISSING, Column, objects
from pubsub_pipelines._engine import MEMORY_MIB, Engine
from pubsub_pipelines._errors import PipelineError
from pubsub_pipelines._plan import Plan
from pubsub_pipelines._worker.folder import Folder
from pubsub_pipelines._worker.ledger import Ledger
from pubsub_pipelines._worker.sender import Sender
from pubsub_pipelines._worker.stamps import PIPELINE, Stamp
from pubsub_schemas.times import SECOND_NS
from pubsub_sgx import Client, Event, GapError, Stream, UnavailableError

logger = logging.getLogger("pubsub_pipelines")

_WAKE_S = 0.1
_LINGER_S = 0.05
_BATCH_EVENTS = 8192
_BATCH_FRAMES = 64
_OUTBOX_EVENTS = 10_000
# Progress with nothing to publish is saved this often, and a quiet worker's cursor less often.
_SAVE_S, _HEARTBEAT_S = 1.0, 20.0
_REST = 5  # Between commits it works this many times as long as the last one took.
# The clock that ends an idle time runs this far behind, for an event that is still on its way.
_IN_FLIGHT_S = 1.0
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
    stamp = Stamp(plan.name, job.shard and "{}/{}".format(*job.shard))
    me = client.whoami()
    if not {"publish", "subscribe"} <= set(me["roles"]):
        fix = "give it one with the roles publish and subscribe"
        raise PipelineError("credential", "the worker could not both read and publish", fix)
    with Folder.locked(job.state, job.key_file) as folder:
        sender = Sender(client, stamp, me["name"])
        ledger = Ledger(plan, job.memory_mib, folder, stamp, sender, f"{me['org']}/{me['name']}")
        ledger.recover()
        subscription = f"pipeline.{plan.name}"
        client.put_subscription(
            subscription, plan.filter_document, start="now" if plan.from_now else "earliest"
        )
        by = plan.shard_by if job.shard else None
        after = ledger.progress.read_to
        with client.stream(subscription, after=after, shard=job.shard, by=by) as stream:
            worker = _Worker(ledger, client, stream, stamp, job)
            worker.commit()
            started(ledger.signer.public_key)
            worker.run()
    return ledger.engine


class _Worker:
    def __init__(
        self, ledger: Ledger, client: Client, stream: Stream, stamp: Stamp, job: Job
    ) -> None:
        self._ledger, self._engine = ledger, ledger.engine
        self._client, self._stream, self._stamp, self._job = client, stream, stamp, job
        self._committed_s = self._reported_s = time.monotonic()
        self._cost_s = 0.0
        self._quiet_s = 0.0  # Spent waiting, on a broker that was there, since the last event.
        self._waited_s = 0.0  # The same, but not yet confirmed by a probe.
        self._warnings: list[str] = []

    def run(self) -> None:
        engine, ledger = self._engine, self._ledger
        while not (self._job.stop.is_set() or engine.has_ended):
            if events := self._gather():
                self._quiet_s = self._waited_s = 0.0
                ledger.record(engine.push(self._as_batch(events), time.time_ns()))
            elif self._waited_s >= _WAKE_S:
                self._idle()
            try:
                engine.check_memory()
            except PipelineError:
                self._settle()
                raise
            if self._is_commit_due():
                self.commit()
        self._settle()

    def commit(self) -> None:
        began_s = time.monotonic()
        self._ledger.commit(self._stream.cursor)
        self._committed_s = time.monotonic()
        self._cost_s = self._committed_s - began_s
        if self._committed_s - self._reported_s >= _REPORT_S:
            self._report()

    def _settle(self) -> None:
        """The second commit records that the first one's events were sent."""
        self.commit()
        self.commit()
        self._report()

    def _is_commit_due(self) -> bool:
        since_s, waiting = time.monotonic() - self._committed_s, len(self._ledger.progress.outbox)
        pause_s = 0 if waiting else _SAVE_S if self._ledger.is_dirty else _HEARTBEAT_S
        rest_s = min(_REST * self._cost_s, _HEARTBEAT_S)
        return waiting >= _OUTBOX_EVENTS or since_s >= max(pause_s, rest_s)

    def _gather(self) -> list[Event]:
        events: list[Event] = []
        began_s = time.monotonic()
        try:
            events = self._stream.receive(_WAKE_S)
            until_s = time.monotonic() + _LINGER_S
            for _ in range(_BATCH_FRAMES):
                if (
                    not 0 < len(events) < _BATCH_EVENTS
                    or (left_s := until_s - time.monotonic()) <= 0
                ):
                    break
                events += self._stream.receive(left_s)
        except GapError as gap:
            logger.warning("%s, so results may be incomplete", gap)
            self._ledger.note_gap()
        self._waited_s += min(time.monotonic() - began_s, 2 * _WAKE_S)
        # An identity sees what it publishes, and a pipeline must not feed on its own results.
        if any(map(dict.get, map(_DATA, events), [PIPELINE] * len(events))):
            is_ours = self._stamp.is_of_pipeline
            events = [e for e in events if e.sender is None or not is_ours(e.data)]
        return events

    def _as_batch(self, events: list[Event]) -> Batch:
        plan = self._engine.plan
        # Objects, since mostly only the first is looked at.
        extras = {Extra.LOGGED: Column(objects(list(map(_TIME, events))))}
        if Extra.PUBLISHER in plan.reads:
            extras[Extra.PUBLISHER] = Column.of([event.publisher for event in events])
        if Extra.SENDER in plan.reads:
            extras[Extra.SENDER] = Column.of([event.sender or MISSING for event in events])
        return Batch.of_events(list(map(_DATA, events))).with_fields(extras)

    def _idle(self) -> None:
        """Silence counts only while the broker answers: a broken link must not make events late."""
        timing = self._engine.plan.timing
        if self._job.until_idle_s == math.inf and not (timing and timing.idle_ns):
            return
        if self._waited_s < min(_IN_FLIGHT_S, self._job.until_idle_s) / 2:
            return
        waited_s, self._waited_s = self._waited_s, 0.0
        if not self._is_connected():
            return
        before_s, self._quiet_s = self._quiet_s, self._quiet_s + waited_s
        if (counted_s := self._quiet_s - max(before_s, _IN_FLIGHT_S)) > 0:
            self._ledger.record(self._engine.wait(int(counted_s * SECOND_NS), time.time_ns()))
        if self._quiet_s >= self._job.until_idle_s:
            self._ledger.record(self._engine.finish(time.time_ns()))

    def _is_connected(self) -> bool:
        began_s = time.monotonic()
        try:
            self._client.whoami()
        except UnavailableError:
            return False
        return time.monotonic() - began_s < _IN_FLIGHT_S

    def _report(self) -> None:
        warnings = self._engine.warnings()
        for warning in warnings:
            if warning not in self._warnings:
                logger.warning("%s", warning)
        self._warnings, self._reported_s = warnings, time.monotonic()


_DATA, _TIME = attrgetter("data"), attrgetter("time")
