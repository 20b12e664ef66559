"""Operators that follow each key from one event to the next.

Each carries the last rows of every key. It sorts them with the new events by key, so that an
event's predecessor is simply the row above it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pubsub_pipelines._columns.arithmetic import finite
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._columns.column import Array, Column, stable_order
from pubsub_pipelines._columns.groups import group
from pubsub_pipelines._operators.base import Keyed, Turn, Yield
from pubsub_pipelines._operators.windows import spelled
from pubsub_pipelines._options import Options
from pubsub_pipelines._timeline import END

NO_KEY = "it has no value for `by`"

_LAST_MAX = 100_000


class Tracks:
    """Carried rows and new ones, sorted by key and then by time."""

    def __init__(self, both: Batch, keys: list[Column], events: Array) -> None:
        """`events` numbers the new rows, which are the last of `both`, as the input did."""
        groups = group(keys, len(both))
        self._order = stable_order(groups.ids)
        self.rows = both.take(self._order)
        self.event = np.append(np.full(len(both) - len(events), -1), events)[self._order]
        self.is_new = self.event >= 0
        sizes = groups.sizes
        self.before = np.arange(len(both)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.after = np.repeat(sizes, sizes) - 1 - self.before  # Both count rows of the same key.

    def pick(self, mask: Array) -> Array:
        """The rows of the mask, in the order in which they came."""
        rows = np.flatnonzero(mask)
        return rows[stable_order(self._order[rows])]


class Tracker(Keyed):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.state = {"carried": Batch.empty()}

    @property
    def carried_rows(self) -> int:
        return len(self.state["carried"])

    def follow(
        self, turn: Turn, events: Batch, usable: Array, more: Mapping[str, Column]
    ) -> Tracks:
        keys = self.keys_of(events)
        keyed = has_keys(keys)
        turn.skip(len(events) - int(np.count_nonzero(keyed)), NO_KEY)
        rows = np.flatnonzero(usable & keyed)
        both = Batch.concat([self.state["carried"], keys.with_fields(more).take(rows)])
        return Tracks(both, self.key_columns(both), rows)


def has_keys(keys: Batch) -> Array:
    mask = np.ones(len(keys), bool)
    for column in keys.columns.values():
        mask &= column.present()
    return mask


class Changed(Tracker):
    """Passes an event whose field differs from its key's last, which it adds as `previous`."""

    required = ("field",)
    optional = ("by",)
    gives = Yield.NO_MORE
    passes_fields = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._key = options.key("field")
        self.read([self._key])
        self.writes = {"previous"}

    def run(self, turn: Turn, *batches: Batch) -> Batch:
        [events] = batches
        if not len(events):
            return events
        column = events.at(self._key)
        tracks = self.follow(turn, events, column.present(), {"value": column})
        values = tracks.rows.field("value")
        ids = group([values], len(values)).ids
        rows = tracks.pick((tracks.before > 0) & (ids != np.roll(ids, 1)))
        self.state["carried"] = tracks.rows.take(tracks.pick(tracks.after == 0))
        return events.take(tracks.event[rows]).with_fields({"previous": values.take(rows - 1)})


class MovingAverage(Tracker):
    """Adds the mean of its key's last numbers to each event that has one."""

    required = ("field", "last")
    optional = ("by", "into")
    gives = Yield.AS_MANY
    passes_fields = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._key = options.key("field")
        self._last = options.count("last", _LAST_MAX)
        self._into = options.text("into", "moving_average")
        self.read([self._key])
        self.writes = {self._into}

    def run(self, turn: Turn, *batches: Batch) -> Batch:
        [events] = batches
        if not len(events):
            return events
        values, valid = events.at(self._key).numbers
        tracks = self.follow(turn, events, valid, {"value": Column.of_array(values.astype(float))})
        sums = _trailing_sums(tracks.rows.field("value").numbers.values, tracks.before, self._last)
        rows = np.flatnonzero(tracks.is_new)
        means = sums[rows] / np.minimum(tracks.before[rows] + 1, self._last)
        self.state["carried"] = tracks.rows.take(tracks.pick(tracks.after < self._last - 1))
        column = finite(means, np.ones(len(rows), bool)).spread(tracks.event[rows], len(events))
        return events.with_fields({self._into: column})


def _trailing_sums(values: Array, before: Array, count: int) -> Array:
    """Built from spans of 1, 2, 4... rows. A running total would round by where the batch began."""

    def back(spans: Array, rows: int) -> Array:
        return np.where(before >= rows, np.roll(spans, rows), 0)

    sums, spans, done = np.zeros(len(values)), values, 0
    with np.errstate(all="ignore"):
        for width in (1 << bit for bit in range(count.bit_length())):
            if count & width:
                sums, done = sums + back(spans, done), done + width
            spans = spans + back(spans, width)
    return sums


class Silent(Tracker):
    """Reports a key once when it has sent nothing for longer than `after`, and then forgets it."""

    required = ("after",)
    optional = ("by",)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.needs_time = True
        self._after_ns = options.period("after") or 0
        self.check_names(options, "by", ["last_seen", "silent_at"])

    def run(self, turn: Turn, *batches: Batch) -> Batch:
        [events] = batches
        if turn.watermark == END:  # That the input ends is not a silence.
            return Batch.empty()
        tracks = self.follow(turn, events, np.ones(len(events), bool), {})
        times, is_last = tracks.rows.times, tracks.after == 0
        is_silent = times + self._after_ns < np.where(is_last, turn.watermark, np.roll(times, -1))
        self.state["carried"] = tracks.rows.take(tracks.pick(is_last & ~is_silent))
        gone = tracks.rows.take(tracks.pick(is_silent))
        due = gone.times + self._after_ns
        moments = {"last_seen": spelled(gone.times), "silent_at": spelled(due)}
        return Batch(due, self.key_fields(gone) | moments)
