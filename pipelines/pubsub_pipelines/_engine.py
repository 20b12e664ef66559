"""Runs a plan. It has no I/O and no clock: its caller brings batches and the time.

Work goes in rounds. In each, the watermark moves, and every step runs once on the slice of time
that it has passed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pubsub_pipelines._audit.records import Cause, Journal
from pubsub_pipelines._columns.batch import Batch, Extra
from pubsub_pipelines._columns.column import Array
from pubsub_pipelines._errors import PipelineError
from pubsub_pipelines._plan import FAILED, LATE, Plan
from pubsub_pipelines._timeline import END, Timeline
from pubsub_schemas.limits import MIB
from pubsub_schemas.paths import Event
from pubsub_schemas.times import parse_time

MEMORY_MIB = 512

_LATE = "it came after the watermark had passed its time (see time.lateness)"
_RESULTS_AT_ONCE = 8192


class Aside(NamedTuple):
    """Events that took no part in the results."""

    kind: str
    step: str
    reason: str
    events: Batch

    def notices(self) -> list[Event]:
        said = {"step": self.step, "reason": self.reason}
        return [{**said, "event": event} for event in self.events.events()]


@dataclass
class Outcome:
    results: list[Batch] = field(default_factory=list)
    asides: list[Aside] = field(default_factory=list)

    def events(self) -> Iterator[list[Event]]:
        """The results, a bounded number at a time."""
        for batch in self.results:
            for start in range(0, len(batch), _RESULTS_AT_ONCE):
                yield batch.take(slice(start, start + _RESULTS_AT_ONCE)).events()


class Engine:
    """After an error its state is undefined."""

    def __init__(self, plan: Plan, memory_mib: int, journal: Journal | None = None) -> None:
        self.plan = plan
        self.journal = journal
        self.counts: Counter[str] = Counter()  # Of events, results, late and failed.
        self.skipped: Counter[str] = Counter()
        self._memory_mib = memory_mib
        self._free_bytes = memory_mib * MIB
        self._timeline = Timeline(
            plan.timing, plan.wanted, any(len(s.sources) > 1 for s in plan.steps)
        )
        self._unseen = {name for name in plan.input_fields if isinstance(name, str)}

    @property
    def state(self) -> dict[str, Any]:
        operators = [step.operator.state for step in self.plan.steps]
        return {"timeline": self._timeline.state, "operators": operators, "counts": self.counts}

    @state.setter
    def state(self, saved: dict[str, Any]) -> None:
        self._timeline.state, self.counts = saved["timeline"], Counter(saved["counts"])
        self._unseen.clear()
        for step, state in zip(self.plan.steps, saved["operators"], strict=True):
            step.operator.state = state

    @property
    def has_ended(self) -> bool:
        return self._timeline.progress.watermark == END

    @property
    def appetite(self) -> int:
        """How many events are worth a round, which may have to go through all that steps carry."""
        return max(step.operator.carried_rows for step in self.plan.steps)

    def push(self, batch: Batch, now_ns: int) -> Outcome:
        self._unseen = {name for name in self._unseen if not batch.field(name).present().any()}
        first = self._timeline.progress.position
        late, failed = self._timeline.admit(batch, now_ns)
        outcome = Outcome(asides=[Aside(FAILED, "time", why, events) for events, why in failed])
        if len(late):
            outcome.asides.append(Aside(LATE, "time", _LATE, late))
        self.counts["events"] += len(batch)
        if self.journal is not None:
            since_ns = parse_time(batch.field(Extra.LOGGED).take(slice(1)).to_list()[0]) or now_ns
            refused = len(late), sum(len(events) for events, _ in failed)
            front = self._timeline.progress.front
            self.journal.batch(since_ns, first, len(batch), *refused, front)
        return self._counted(self._round(outcome, Cause.EVENTS, now_ns))

    def wait(self, elapsed_ns: int, now_ns: int) -> Outcome:
        """Hears that no event has come for a further while."""
        before = self._timeline.progress.watermark
        self._timeline.wait(elapsed_ns)
        if self._timeline.progress.watermark == before:
            return Outcome()
        return self._counted(self._round(Outcome(), Cause.IDLE, now_ns))

    def finish(self, now_ns: int) -> Outcome:
        """The input has ended: all that waits goes through, and then every window closes."""
        self._timeline.pass_all(now_ns)
        outcome = self._round(Outcome(), Cause.END, now_ns)
        self._timeline.progress.watermark = END
        return self._counted(self._round(outcome, Cause.END, now_ns))

    def warnings(self) -> list[str]:
        """What its user should know of the run so far."""
        unseen = sorted(self._unseen) if self.counts["events"] else []
        return [
            *(f'no event had the field "{name}"' for name in unseen),
            *(f"{what}: {count:,}" for what, count in self.skipped.items() if count),
        ]

    def check_memory(self) -> None:
        sizes = {step.label: step.operator.nbytes for step in self.plan.steps}
        sizes["time.lateness"] = sum(run.nbytes for run in self._timeline.held)
        self._free_bytes = self._memory_mib * MIB - sum(sizes.values())
        self.reserve(0, max(sizes, key=sizes.__getitem__))

    def reserve(self, size_bytes: int, place: str) -> None:
        if size_bytes > self._free_bytes:
            problem = f"what it must remember has passed the cap of {self._memory_mib:,} MiB"
            fix = "allow more with --memory, or use shards, shorter windows or less lateness"
            raise PipelineError(place, problem, fix)

    def _round(self, outcome: Outcome, cause: Cause, now_ns: int) -> Outcome:
        watermark = self._timeline.progress.watermark
        outputs = [self._timeline.release()]
        if self.journal is not None:
            held = sum(map(len, self._timeline.held))
            self.journal.watermark(now_ns, watermark, cause, len(outputs[0]), held)
        for number, step in enumerate(self.plan.steps, start=1):
            turn = _Turn(self, number, step.label, watermark)
            inputs = [outputs[source] for source in step.sources]
            outputs.append(step.operator.run(turn, *inputs))
            for reason, events in turn.failed.items():
                outcome.asides.append(Aside(FAILED, step.label, reason, Batch.of_events(events)))
            if self.journal is not None:
                failed = sum(map(len, turn.failed.values()))
                self.journal.run(number, sum(map(len, inputs)), len(outputs[-1]), failed)
        outcome.results.append(outputs[-1])
        return outcome

    def _counted(self, outcome: Outcome) -> Outcome:
        self.counts["results"] += sum(map(len, outcome.results))
        for aside in outcome.asides:
            self.counts[aside.kind] += len(aside.events)
            # What a Lua function said may quote the event, so it stays out of the worker's log.
            why = aside.reason if aside.step == "time" else f"{aside.step} failed on it"
            self.skipped[f"events set aside, as {why}"] += len(aside.events)
        return outcome


class _Turn:
    def __init__(self, engine: Engine, number: int, label: str, watermark: int) -> None:
        self._engine = engine
        self._number = number
        self._label = label
        self.watermark = watermark
        self.failed: dict[str, list[Event]] = {}

    def set_aside(self, event: Event, reason: str) -> None:
        self.failed.setdefault(reason, []).append(event)

    def skip(self, count: int, why: str) -> None:
        self._engine.skipped[f"events that {self._label} passed over, as {why}"] += count

    def reserve(self, size_bytes: int) -> None:
        self._engine.reserve(size_bytes, self._label)

    def filled(self, pane_starts: Array, counts: Array) -> None:
        if self._engine.journal is not None:
            self._engine.journal.panes(self._number, pane_starts, counts)

    def closed(self, starts: Array, ends: Array, counts: Array) -> None:
        if self._engine.journal is not None:
            self._engine.journal.windows(self._number, starts, ends, counts)
