"""Exactly-once output, by a transactional outbox: checkpoint first, and only then publish.

A checkpoint holds the engine's state, the input cursor, and the outbox: the events computed since
the previous checkpoint. So nothing is published that a restart could compute differently. A restart
begins by publishing the outbox again under the same idempotency key, and the broker drops repeats.
"""

from __future__ import annotations

import base64
import secrets
import time
from dataclasses import dataclass, field

from pubsub_pipelines._audit.records import Journal
from pubsub_pipelines._audit.trail import Signer
from pubsub_pipelines._engine import Engine, Outcome
from pubsub_pipelines._errors import PipelineError
from pubsub_pipelines._plan import AUDIT, Plan
from pubsub_pipelines._worker.folder import Folder
from pubsub_pipelines._worker.sealing import signing_key
from pubsub_pipelines._worker.sender import Sender
from pubsub_pipelines._worker.stamps import SEGMENT, Stamp
from pubsub_schemas.paths import Event
from pubsub_schemas.times import SECOND_NS

# For how long the broker is relied on to remember an idempotency key. It does so for 10 minutes,
# and the margin is for retries and clock skew.
KEY_TRUSTED_NS = 5 * 60 * SECOND_NS


@dataclass
class _Progress:
    """Checkpoints store it under these names."""

    run: str = field(default_factory=lambda: secrets.token_hex(16))
    commits: int = 0  # With `run`, it makes each commit's idempotency key unique.
    committed_ns: int = 0
    read_to: str | None = None  # The input cursor.
    # A cursor after all that earlier commits published, and before any event of `outbox`. Reading
    # from it shows how much of the outbox the broker has.
    sent_to: str | None = None
    sent_ns: int = 0
    outbox: list[Event] = field(default_factory=list)
    results_sent: int = 0
    trail_bytes: int = 0
    # Audit segments, in base64, that are to be written to the trail at offset `trail_bytes`.
    segments: list[str] = field(default_factory=list)


class Committer:
    """Owns a worker's engine, outbox and audit trail, and commits them together."""

    def __init__(
        self, plan: Plan, memory_mib: int, folder: Folder, stamp: Stamp, sender: Sender, owner: str
    ) -> None:
        self._folder, self._stamp, self._sender = folder, stamp, sender
        self._journal = Journal()
        self.engine = Engine(plan, memory_mib, self._journal)
        self.signer = Signer(signing_key(folder.key))
        self.progress = _Progress()
        self.is_in_doubt = False  # Whether a restart would publish the saved outbox again.
        # What a checkpoint is tied to. `recover` refuses one that differs in any of these.
        self._subject = {"definition": plan.digest.hex(), "shard": stamp.shard, "identity": owner}

    @property
    def is_dirty(self) -> bool:
        return bool(self._journal.records or self.progress.outbox or self.is_in_doubt)

    def recover(self) -> None:
        """Load the checkpoint and finish its commit, or else start a new audit trail."""
        saved = self._folder.load()
        if saved is None:
            self._folder.extend_trail(0, b"")
            digest, run = self.engine.plan.digest, self.progress.run
            self._add_segments([self.signer.begin(digest, run, self._stamp.shard, published=True)])
            return
        for what, value in self._subject.items():
            if saved["subject"][what] != value:
                fix = f"give the same {what} as before, or start afresh with another --state"
                raise PipelineError(str(self._folder.path), f"it is of another {what}", fix)
        self.engine.state, self.progress = saved["engine"], _Progress(**saved["progress"])
        self.signer.number, self.signer.previous = saved["segment"], bytes.fromhex(saved["chain"])
        self._extend_trail()
        self._sender.retrying(self._publish)

    def record(self, outcome: Outcome) -> None:
        """Add the engine's output to the outbox."""
        outbox = self.progress.outbox
        for events in outcome.events():
            results = list(map(self._stamp.on, events))
            self._journal.results(results)
            outbox += results
        for aside in outcome.asides:
            if aside.kind in self.engine.plan.also:
                outbox += (self._stamp.on(notice, aside.kind) for notice in aside.notices())

    def note_gap(self) -> None:
        self._journal.gap(time.time_ns())

    def commit(self, cursor: str | None) -> None:
        """Save a checkpoint at this input cursor, extend the trail, and publish the outbox."""
        progress = self.progress
        self._add_segments(self.signer.segments(self._journal.records))
        self._journal.records.clear()
        # Retention may have dropped the log at an old `sent_to`, so take a fresh cursor.
        if progress.outbox and _is_old(progress.sent_ns):
            progress.sent_to = self._sender.retrying(self._sender.head)
        progress.read_to, progress.committed_ns = cursor, time.time_ns()
        progress.commits += 1
        chain = {"segment": self.signer.number, "chain": self.signer.previous.hex()}
        state = {"subject": self._subject, "engine": self.engine.state, "progress": vars(progress)}
        self._folder.save(state | chain)
        self._extend_trail()
        self.is_in_doubt = bool(progress.outbox)
        self._sender.retrying(self._publish)

    def _add_segments(self, segments: list[bytes]) -> None:
        texts = [base64.b64encode(segment).decode() for segment in segments]
        self.progress.segments += texts
        if AUDIT in self.engine.plan.also:
            self.progress.outbox += (self._stamp.on({SEGMENT: text}, AUDIT) for text in texts)

    def _extend_trail(self) -> None:
        segments = b"".join(map(base64.b64decode, self.progress.segments))
        self._folder.extend_trail(self.progress.trail_bytes, segments)
        self.progress.trail_bytes += len(segments)
        self.progress.segments = []

    def _publish(self) -> None:
        """Publish the outbox. It is safe to call again after any failure.

        If the broker may have forgotten the idempotency key, first count what it already has.
        """
        progress, stored, cursor = self.progress, 0, self.progress.sent_to
        if progress.outbox and _is_old(progress.committed_ns):
            stored, cursor = self._sender.read_back(cursor)
        if stored < len(progress.outbox):
            key = f"{progress.run}.{progress.commits}.{stored}"
            cursor = self._sender.send(progress.outbox[stored:], key)
        if progress.outbox:
            progress.sent_to, progress.sent_ns = cursor, time.time_ns()
        progress.outbox = []
        if progress.results_sent < (results := self.engine.counts["results"]):
            progress.results_sent = results
            self._journal.sent(time.time_ns(), results)


def _is_old(moment_ns: int) -> bool:
    return abs(time.time_ns() - moment_ns) > KEY_TRUSTED_NS
