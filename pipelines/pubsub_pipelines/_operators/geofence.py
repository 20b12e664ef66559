"""Tells when each vehicle enters an area, stays in it, and leaves it."""

from __future__ import annotations

import numpy as np

from pubsub_pipelines._columns import shapes
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._columns.column import Column
from pubsub_pipelines._columns.filters import places
from pubsub_pipelines._errors import restated
from pubsub_pipelines._operators.base import Cardinality, Context
from pubsub_pipelines._operators.tracks import Tracker
from pubsub_pipelines._options import Options
from pubsub_schemas.errors import Invalid
from pubsub_schemas.filter_parser import parse_filter
from pubsub_schemas.filters import Within, tested_keys
from pubsub_schemas.times import SECOND_NS

_KINDS = ("enter", "exit", "dwell")
_ENTER, _EXIT, _DWELL = range(3)


class Geofence(Tracker):
    """Outputs the position that shows each change. A key first seen inside has not entered."""

    required = ("point", "area")
    optional = ("by", "dwell", "report")
    cardinality = Cardinality.AT_MOST_ONE
    passes_fields = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._fence = _fence(options)
        self._dwell_ns = options.period("dwell")
        self.needs_time = self._dwell_ns is not None
        kinds = options.choices("report", _KINDS, _KINDS if self.needs_time else _KINDS[:_DWELL])
        if "dwell" in kinds and not self.needs_time:
            raise options.fault(
                "dwell", "it is missing", 'say how long a stay is, as dwell = "10m"'
            )
        self._reported = [_KINDS.index(kind) for kind in kinds]
        self.read(tested_keys((self._fence,)))
        self.writes = {"geofence", "inside_s"}

    def run(self, context: Context, *batches: Batch) -> Batch:
        [events] = batches
        if not len(events):
            return events
        lons, lats, valid = places(self._fence.point, events)
        context.skip(len(events) - int(np.count_nonzero(valid)), "it gives no place on Earth")
        found = shapes.contains(self._fence.shape, lons, lats).astype(np.int64)
        columns = {"inside": Column.of_array(found), "since": Column.of_array(events.times)}
        tracks = self.follow(context, events, valid, columns)

        times, inside = tracks.rows.times, tracks.rows.field("inside").numbers.values == 1
        follows = tracks.before > 0
        crossed = follows & (inside != np.roll(inside, 1))
        # For each row, the row at which its key last crossed the fence, or was first seen.
        arrival = np.maximum.accumulate(np.where(crossed | ~follows, np.arange(len(times)), 0))
        since = tracks.rows.field("since").numbers.values[arrival]
        kinds = np.where(crossed, np.where(inside, _ENTER, _EXIT), -1)
        if self._dwell_ns is not None:
            has_dwelt = inside & (times - since >= self._dwell_ns)
            kinds[follows & has_dwelt & ~np.roll(has_dwelt, 1)] = _DWELL

        carried = tracks.rows.with_fields({"since": Column.of_array(since)})
        self.state["carried"] = carried.take(tracks.pick(tracks.after == 0))
        rows = tracks.pick(np.isin(kinds, self._reported))
        fields = {"geofence": Column.of(_KINDS).take(kinds[rows])}
        if self.needs_time:
            stayed_s = (times[rows] - since[rows - 1]) / SECOND_NS
            fields["inside_s"] = Column.of_array(stayed_s, kinds[rows] != _ENTER)
        return events.take(tracks.event[rows]).with_fields(fields)


def _fence(options: Options) -> Within:
    constraint = {"key": options.table["point"], "op": "within", "val": options.table["area"]}
    try:
        [fence] = parse_filter([constraint], place="")
    except Invalid as error:
        option = (error.field or "").replace("[0].key", "point").replace("[0].val", "area")
        raise restated(error, options.place(option)) from None
    assert isinstance(fence, Within)
    return fence
