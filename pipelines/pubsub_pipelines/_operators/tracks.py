"""Operators that follow each key from one event to the next.

Each keeps the last rows of every key as its state, under the name "carried". It sorts those and the
new events together by key, so that an event's predecessor is simply the row above it.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pubsub_pipelines._columns.arithmetic import finite
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._columns.column import Array, Column, stable_order
from pubsub_pipelines._columns.groups import group
from pubsub_pipelines._operators.base import Cardinality, Context, Keyed
from pubsub_pipelines._operators.windows import time_texts
from pubsub_pipelines._options import Options
from pubsub_pipelines._timeline import END

NO_KEY = "it has no value for `by`"

_LAST_MAX = 100_000


class Tracks:
    """Rows kept from earlier rounds and new ones, sorted by key and then by time.

    For each of `rows`, `event` is its index in the input, or -1 if it is not new. `before` and
    `after` count the rows of the same key on either side of it.
    """

    def __init__(self, both: Batch, keys: list[Column], events: Array) -> None:
        """The new rows are the last of `both`, and `events` has their indexes in the input."""
        groups = group(keys, len(both))
        self._order = stable_order(groups.ids)
        self.rows = both.take(self._order)
        self.event = np.append(np.full(len(both) - len(events), -1), events)[self._order]
        self.is_new = self.event >= 0
        sizes = groups.sizes
        self.before = np.arange(len(both)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.after = np.repeat(sizes, sizes) - 1 - self.before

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
        self, context: Context, events: Batch, usable: Array, more: Mapping[str, Column]
    ) -> Tracks:
        """Sort the usable events that have a key, with the columns `more`, into the kept rows."""
        keys = self.keys_of(events)
        keyed = has_keys(keys)
        context.skip(len(events) - int(np.count_nonzero(keyed)), NO_KEY)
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
    cardinality = Cardinality.AT_MOST_ONE
    passes_fields = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._key = options.key("field")
        self.read([self._key])
        self.writes = {"previous"}

    def run(self, context: Context, *batches: Batch) -> Batch:
        [events] = batches
        if not len(events):
            return events
        column = events.at(self._key)
        tracks = self.follow(context, events, column.present(), {"value": column})
        values = tracks.rows.field("value")
        ids = group([values], len(values)).ids
        rows = tracks.pick((tracks.before > 0) & (ids != np.roll(ids, 1)))
        self.state["carried"] = tracks.rows.take(tracks.pick(tracks.after == 0))
        return events.take(tracks.event[rows]).with_fields({"previous": values.take(rows - 1)})


class MovingAverage(Tracker):
    """Adds the mean of its key's last numbers to each event that has one."""

    required = ("field", "last")
    optional = ("by", "into")
    cardinality = Cardinality.ONE
    passes_fields = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._key = options.key("field")
        self._last = options.count("last", _LAST_MAX)
        self._into = options.text("into", "moving_average")
        self.read([self._key])
        self.writes = {self._into}

    def run(self, context: Context, *batches: Batch) -> Batch:
        [events] = batches
        if not len(events):
            return events
        values, valid = events.at(self._key).numbers
        tracks = self.follow(
            context, events, valid, {"value": Column.of_array(values.astype(float))}
        )
        sums = _trailing_sums(tracks.rows.field("value").numbers.values, tracks.before, self._last)
        rows = np.flatnonzero(tracks.is_new)
        means = sums[rows] / np.minimum(tracks.before[rows] + 1, self._last)
        self.state["carried"] = tracks.rows.take(tracks.pick(tracks.after < self._last - 1))
        column = finite(means, np.ones(len(rows), bool)).spread(tracks.event[rows], len(events))
        return events.with_fields({self._into: column})


def _trailing_sums(values: Array, before: Array, count: int) -> Array:
    """For each row, the sum of the last `count` values of its key.

    It adds up spans of 1, 2, 4... rows. Differences of a running total would be simpler, but their
    rounding would depend on where the batch began.
    """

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

    def run(self, context: Context, *batches: Batch) -> Batch:
        [events] = batches
        if context.watermark == END:  # The end of the input does not make a key silent.
            return Batch.empty()
        tracks = self.follow(context, events, np.ones(len(events), bool), {})
        times, is_last = tracks.rows.times, tracks.after == 0
        is_silent = times + self._after_ns < np.where(
            is_last, context.watermark, np.roll(times, -1)
        )
        self.state["carried"] = tracks.rows.take(tracks.pick(is_last & ~is_silent))
        gone = tracks.rows.take(tracks.pick(is_silent))
        due = gone.times + self._after_ns
        moments = {"last_seen": time_texts(gone.times), "silent_at": time_texts(due)}
        return Batch(due, self.key_fields(gone) | moments)
