"""Puts events in the order of their times.

An event waits here until the watermark has passed it, and one that comes after that is late. So
operators see time in slices: every event from the last watermark up to the new one, sorted, with
ties in the order of arrival. The watermark is worked out event by event, so nothing that follows
depends on where one batch ended and the next began.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pubsub_pipelines._columns.batch import Batch, Extra, Name, is_sorted, pile_up
from pubsub_pipelines._columns.column import Array, Column, magnitude
from pubsub_pipelines._columns.conversions import convert
from pubsub_schemas.paths import Key
from pubsub_schemas.times import parse_time

# Event times lie within this of 1970: the years 1824 to 2115.
_REACH_NS = 2**62
START, END = -_REACH_NS, 2**63 - 1

_NO_TIME = "its time is missing, out of range, or not ISO 8601 (a number needs time.unit)"
_AHEAD = "it is dated further after its publication than time.ahead allows"


@dataclass(frozen=True)
class Timing:
    key: Key | None  # None stands for the time of the broker's log.
    unit_ns: int | None
    lateness_ns: int
    ahead_ns: int
    idle_ns: int | None


class Refused(NamedTuple):
    late: Batch
    failed: list[tuple[Batch, str]]


@dataclass
class Progress:
    watermark: int = START
    # The latest time that two events in a row have reached, so that no single one moves it.
    front: int = START
    last: int = START  # The time of the latest event to arrive.
    logged: int = END  # When that one entered the broker's log.
    vouched: int = START  # How far that one alone shows time to have come, should a pause follow.
    quiet_ns: int = 0
    position: int = 0


class Timeline:
    def __init__(self, timing: Timing | None, wanted: frozenset[Name] | None, merges: bool) -> None:
        """Of each event it keeps the `wanted` fields, or all.

        Without event time, a pipeline that `merges` streams orders them by place in the input.
        """
        self._merges = merges
        self._timing = timing
        self._wanted = wanted
        self.progress = Progress()
        self.held: list[Batch] = []

    @property
    def state(self) -> dict[str, Any]:
        return {"progress": vars(self.progress), "held": self.held}

    @state.setter
    def state(self, saved: dict[str, Any]) -> None:
        self.progress, self.held = Progress(**saved["progress"]), saved["held"]

    def admit(self, batch: Batch, now_ns: int) -> Refused:
        timing, progress = self._timing, self.progress
        first, progress.position = progress.position, progress.position + len(batch)
        if timing is None:
            progress.watermark = progress.front = progress.position
            self._hold(batch.timed(np.arange(first, progress.position)) if self._merges else batch)
            return Refused(Batch.empty(), [])

        times, valid = _read_times(batch, timing)
        failed = [] if valid.all() else [(batch.where(~valid), _NO_TIME)]
        batch = batch.timed(times).where(valid)
        horizon_ns = now_ns + timing.ahead_ns
        if len(batch) and Extra.LOGGED in batch.columns:
            horizon_ns = parse_time(batch.field(Extra.LOGGED).take(slice(1)).to_list()[0]) or START
            if (ahead := _are_ahead(batch, timing, horizon_ns)).any():
                failed.append((batch.where(ahead), _AHEAD))
                batch = batch.where(~ahead)
        late = self._advance(batch, timing, horizon_ns) if len(batch) else np.zeros(0, bool)
        self._hold(batch.where(~late))
        return Refused(batch.where(late) if late.any() else Batch.empty(), failed)

    def wait(self, elapsed_ns: int) -> None:
        """Hears that no event has come for a further while."""
        self.progress.quiet_ns += elapsed_ns
        self._pause(self.progress.quiet_ns)

    def pass_all(self, now_ns: int) -> None:
        """Moves the watermark just past the latest event, but for strays from the future.

        To follow those would be to find that every key had gone silent.
        """
        if not self.held:
            return
        latest = max(int(run.times[-1]) for run in self.held)
        if self._timing is not None and latest > (horizon_ns := now_ns + self._timing.ahead_ns):
            times = np.concatenate([run.times for run in self.held])
            credible, future = times[times <= horizon_ns], times[times > horizon_ns]
            if len(credible) and int(future.min()) > int(credible.max()) + self._timing.ahead_ns:
                latest = int(credible.max())
        self.progress.watermark = max(self.progress.watermark, latest + 1)

    def release(self) -> Batch:
        """The events that the watermark has passed."""
        runs, self.held, passed = self.held, [], []
        if self._timing is None:
            return Batch.concat(runs)
        for run in runs:
            count = int(np.searchsorted(run.times, self.progress.watermark))
            passed.append(run.take(slice(count)))
            if count:  # A copy, since a slice would keep the whole run in memory.
                is_small = 2 * count > len(run)
                run = run.take(np.arange(count, len(run)) if is_small else slice(count, None))
            pile_up(self.held, run)
        return Batch.concat(passed).in_time_order() if len(passed) > 1 else Batch.concat(passed)

    def _hold(self, batch: Batch) -> None:
        if self._wanted is not None:
            batch = batch.only(self._wanted)
        elif Extra.LOGGED in batch.columns:
            batch = batch.only(name for name in batch.columns if name is not Extra.LOGGED)
        self.held.append(batch if self._timing is None else batch.in_time_order())

    def _advance(self, batch: Batch, timing: Timing, horizon_ns: int) -> Array:
        """Moves the watermark, and says which events were late.

        No event that is dated up to `horizon_ns` is from the future.
        """
        self.progress.quiet_ns = 0
        if timing.idle_ns is None or Extra.LOGGED not in batch.columns:
            return self._follow(batch, timing, horizon_ns)
        # Reading a backlog, it finds the pauses in the log, and so judges as a live worker did.
        logged = _log_times(batch.field(Extra.LOGGED))
        gaps = np.diff(logged, prepend=min(self.progress.logged, logged[0]))
        late = []
        for start, stop in pairwise(sorted({0, *np.flatnonzero(gaps > timing.idle_ns), len(gaps)})):
            self._pause(int(gaps[start]))
            self.progress.logged = int(logged[stop - 1])
            late.append(self._follow(batch.take(slice(start, stop)), timing, horizon_ns))
        return np.concatenate(late)

    def _follow(self, batch: Batch, timing: Timing, horizon_ns: int) -> Array:
        progress, times = self.progress, batch.times
        if len(times) > 1 and times[-1] <= horizon_ns and is_sorted(times):
            late = np.zeros(len(times), bool)
            late[: np.searchsorted(times, progress.watermark)] = True
            front, last = max(times[-2], min(times[0], progress.last)), times[-1]
        else:
            credible = _credible(batch, horizon_ns)
            paired = np.minimum(credible, np.append(progress.last, credible[:-1]))
            fronts = np.maximum.accumulate(paired)
            late = (times < fronts - timing.lateness_ns) | (times < progress.watermark)
            front, last = fronts[-1], credible[-1]
        progress.front, progress.last = max(progress.front, int(front)), int(last)
        progress.watermark = max(progress.watermark, progress.front - timing.lateness_ns)
        # A lone event is not believed far ahead of all the others.
        reached = max(progress.front, progress.watermark)
        is_stray = reached != START and progress.last > reached + timing.ahead_ns
        progress.vouched = START if is_stray else progress.last
        return late

    def _pause(self, quiet_ns: int) -> None:
        """Past the idle timeout, event time goes on at the pace of the clock."""
        timing, progress = self._timing, self.progress
        if timing is None or timing.idle_ns is None or quiet_ns <= timing.idle_ns:
            return
        if (reached := max(progress.front, progress.vouched)) != START:
            moved = reached + quiet_ns - timing.idle_ns - timing.lateness_ns
            progress.watermark = max(progress.watermark, moved)


def _read_times(batch: Batch, timing: Timing) -> tuple[Array, Array]:
    column = batch.field(Extra.LOGGED) if timing.key is None else batch.at(timing.key)
    if timing.unit_ns is None:
        return _scaled(*convert(column, parse_time).numbers, 1)
    return _scaled(*column.numbers, timing.unit_ns)


def _scaled(values: Array, valid: Array, unit_ns: int) -> tuple[Array, Array]:
    reach = _REACH_NS // unit_ns
    if magnitude(values) >= reach:
        valid = valid & (values > -reach) & (values < reach)
        values = np.where(valid, values, 0)
    if values.dtype == np.int64:
        return values * unit_ns, valid
    whole = values // 1
    # A float64 of seconds is good to the microsecond, and 0.1 must not fall short of 100 ms.
    grain_ns = min(unit_ns, 1000)
    grains = np.rint((values - whole).astype(np.float64) * (unit_ns // grain_ns))
    return whole.astype(np.int64) * unit_ns + grains.astype(np.int64) * grain_ns, valid


def _log_times(column: Column) -> Array:
    return convert(column, parse_time).numbers.values


def _credible(batch: Batch, horizon_ns: int) -> Array:
    """How far each event shows time to have come. One from the future is kept all the same."""
    if batch.times.max() <= horizon_ns:
        return batch.times
    if Extra.LOGGED in batch.columns:
        return np.asarray(np.minimum(batch.times, _log_times(batch.field(Extra.LOGGED))))
    return np.where(batch.times <= horizon_ns, batch.times, START)


def _are_ahead(batch: Batch, timing: Timing, first_logged_ns: int) -> Array:
    ahead = batch.times > first_logged_ns + timing.ahead_ns
    if not ahead.any():
        return ahead
    return batch.times > _log_times(batch.field(Extra.LOGGED)) + timing.ahead_ns
