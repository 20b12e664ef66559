"""Turns a sensor's readings into sealed batches. It has no I/O, and its caller passes in the time.

It runs the worker's own timeline, so the same readings are late, and it holds each reading until
the watermark has passed it. So no reading is later than its batch's watermark. That is how a
gateway and a verifier can tell, from headers alone, which batches a restart must replay.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from pubsub_edge.dataplane.rules import END, MISSING, NULL, Rows
from pubsub_edge.dataplane.sealing import NO_NONCE, BatchHeader, batch_key, seal_batch
from pubsub_edge.deployment import PAD_ROWS, Deployment
from pubsub_edge.keys import Keys
from pubsub_edge.planning.fields import TEXT_BYTES_MAX, Type, text_cell
from pubsub_pipelines import PipelineError
from pubsub_pipelines.internal.edge import Batch, Column, Timeline, matches
from pubsub_schemas.documents import quotable
from pubsub_schemas.limits import MIB

FIRST_SEQUENCE = 1

_TIME = "time"
_HELD_BYTES_MAX = 64 * MIB
_WAITED_MS_MAX = 2**32 - 1


class UnfitReading(PipelineError):
    """A value does not fit its field. `index` is its reading's place among those given."""

    def __init__(self, index: int, field: str, problem: str, fix: str) -> None:
        super().__init__(quotable(field), f"a reading's value is not {problem}", fix)
        self.index = index


class Sealer:
    def __init__(self, deployment: Deployment, keys: Keys) -> None:
        if keys.public not in deployment.sensors.values():
            fix = "give a sensor's key file, or grant again with this sensor"
            raise PipelineError("the key", "it is of no sensor in this deployment", fix)
        self._deployment = deployment
        self._number = list(deployment.sensors.values()).index(keys.public)
        self._key = batch_key(keys.exchange, deployment.identity.exchange, deployment.digest)
        self._columns = {str(n): each for n, each in enumerate(deployment.program.readings.items())}
        timing = deployment.plan.timing
        timing = timing and replace(timing, key=(_TIME,))
        self._timeline = Timeline(timing, frozenset(self._columns), merges=True, sorts=True)
        self._sequence, self._previous = FIRST_SEQUENCE, NO_NONCE
        self.waited_ms = 0  # For the gateway. The caller adds to it, and the next batch reports it.
        self.counts: Counter[str] = Counter()  # Of readings, late and failed.

    @property
    def state(self) -> dict[str, Any]:
        return {
            "timeline": self._timeline.state,
            "sequence": self._sequence,
            "previous": self._previous.hex(),
            "waited_ms": self.waited_ms,
            "counts": self.counts,
        }

    @state.setter
    def state(self, saved: dict[str, Any]) -> None:
        self._timeline.state, self._sequence = saved["timeline"], saved["sequence"]
        self._previous, self.waited_ms = bytes.fromhex(saved["previous"]), saved["waited_ms"]
        self.counts = Counter(saved["counts"])

    @property
    def has_ended(self) -> bool:
        return self._timeline.progress.watermark == END

    def push(self, readings: Batch, now_ns: int) -> list[bytes]:
        """If it raises, it has taken none of the readings."""
        if self.has_ended:
            fix = "grant again with a new key for it"
            raise PipelineError("the sensor", "its input has ended, which is for good", fix)
        if sum(run.nbytes for run in self._timeline.buffer.runs) > _HELD_BYTES_MAX:
            problem = "too many readings are waiting for the watermark"
            raise PipelineError("the sensor", problem, "check their times, and time.lateness")
        plan = self._deployment.plan
        places = np.flatnonzero(is_wanted := matches(plan.filter, readings))
        readings = readings.where(is_wanted)
        columns = {
            name: Column.of_array(_cells(readings.at(path), field.type, ".".join(path), places))
            for name, (path, field) in self._columns.items()
        }
        if plan.timing and plan.timing.key:
            columns[_TIME] = readings.at(plan.timing.key)
        before = self._timeline.progress.watermark
        late, failed = self._timeline.admit(Batch.untimed(len(readings), columns), now_ns)
        failures = sum(len(events) for events, _ in failed)
        self.counts.update(readings=len(readings), late=len(late), failed=failures)
        return self._seal(before, now_ns, len(late) + failures)

    def wait(self, elapsed_ns: int, now_ns: int) -> list[bytes]:
        """No reading has come for this much longer. With time.idle, the watermark may move."""
        before = self._timeline.progress.watermark
        self._timeline.wait(elapsed_ns)
        return self._seal(before, now_ns)

    def end(self, now_ns: int) -> list[bytes]:
        before, self._timeline.progress.watermark = self._timeline.progress.watermark, END
        return self._seal(before, now_ns)

    def _seal(self, before: int, now_ns: int, set_aside: int = 0) -> list[bytes]:
        watermark, due = self._timeline.progress.watermark, self._timeline.release()
        if watermark == before and not set_aside:
            return []
        rows = np.full((-(-len(due) // PAD_ROWS) * PAD_ROWS, 1 + len(self._columns)), MISSING)
        cells = (due.field(name).numbers.values for name in self._columns)
        rows[: len(due)] = np.column_stack([due.times, *cells])
        size, batches = self._deployment.batch_rows, []
        for start in range(0, max(1, len(rows)), size):
            stop = start + size
            batch = seal_batch(
                self._key,
                rows[start:stop],
                sensor=self._number,
                sequence=self._sequence,
                previous=self._previous,
                watermark=int(due.times[stop]) if stop < len(due) else watermark,
                sealed_ns=now_ns,
                set_aside=0 if start else set_aside,
                waited_ms=min(self.waited_ms, _WAITED_MS_MAX),
            )
            batches.append(batch)
            self._sequence += 1
            self._previous, self.waited_ms = BatchHeader.read(batch).nonce, 0
        return batches


def _cells(column: Column, kind: Type, name: str, places: Rows) -> Rows:
    nulls = column.holds(type(None))
    wanted = column.present() & ~nulls
    if kind is Type.TEXT:
        column = column.mapped(lambda value: text_cell(value) if isinstance(value, str) else None)
        problem, fix = f"text of up to {TEXT_BYTES_MAX} bytes", "give a shorter code"
    else:
        problem, fix = "a 64-bit integer", "scale fractions to integers, and grant text with --text"
    values, valid = column.numbers
    if values.dtype != np.int64:
        # A float beyond 2**53 may be a rounded fraction.
        most = np.where(column.holds(float), 2**53, END)
        valid = valid & (values % 1 == 0) & (abs(values) <= most)
        values = np.where(valid, values, 0).astype(np.int64)
    if (unfit := wanted & ~(valid & (values > NULL))).any():
        raise UnfitReading(int(places[unfit.argmax()]), name, problem, fix)
    return np.where(wanted, values, np.where(nulls, NULL, MISSING))
