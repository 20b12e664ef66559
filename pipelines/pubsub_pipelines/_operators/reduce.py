"""Aggregates for each key in each window.

The state is a table of groups, one for each key in each open pane (see windows.py), and each
accumulator's partial aggregates for those groups (a "bag", see accumulators.py). When a window
closes, the partial aggregates of its panes are merged into its results.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from pubsub_pipelines._columns.batch import Batch, add_run
from pubsub_pipelines._columns.column import Array, Column, stable_order
from pubsub_pipelines._columns.expressions import Compiler
from pubsub_pipelines._columns.groups import Groups, expand, group
from pubsub_pipelines._operators.accumulators import VALUE, Bag
from pubsub_pipelines._operators.aggregates import COUNT, Aggregate, parse_aggregate
from pubsub_pipelines._operators.base import Context
from pubsub_pipelines._operators.windows import BOUNDS, Windowed
from pubsub_pipelines._options import Options
from pubsub_pipelines._timeline import START

_ROW_BYTES = 64  # About what it takes to copy a row of a bag into one of its windows.


class Reduce(Windowed):
    required = ("fields",)
    optional = ("by", "window", "slide")

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._fields: dict[str, Aggregate] = {}
        for name, text, place in options.members("fields"):
            compiler = Compiler(place)
            self._fields[name] = parse_aggregate(compiler, text)
            self.reads |= compiler.reads
        self.check_names(options, "fields", [*self._fields, *(BOUNDS if self.needs_time else ())])
        self._aggregates = [COUNT, *self._fields.values()]  # COUNT is for the audit trail.
        self._accumulators = [each for a in self._aggregates for each in a.accumulators]
        self.state = {
            "first_open": self.windows.first_open(START),
            "waiting": [],
            "groups": Batch.empty(),
            "bags": [Bag.empty()] * len(self._accumulators),
        }

    def run(self, context: Context, *batches: Batch) -> Batch:
        [batch], state = batches, self.state
        if len(batch):
            starts, panes = self.windows.panes(batch.times)
            context.filled(starts, panes.sizes)
            add_run(state["waiting"], batch.only(self.reads))
        first_open = self.windows.first_open(context.watermark)
        is_due = first_open > state["first_open"]
        # `_add` takes time in proportion to the state. To amortise that, buffer events until they
        # are as many as the state's rows, or a window is due.
        waiting = sum(map(len, state["waiting"]))
        if waiting and (is_due or waiting >= max(map(len, state["bags"]))):
            self._add(context, Batch.concat(state["waiting"]))
            state["waiting"] = []
        if not is_due:
            return Batch.empty()
        results = self._close(context, first_open)
        state["first_open"] = first_open
        return results

    def _add(self, context: Context, events: Batch) -> None:
        keys = self.keys_of(events)
        starts, panes = self.windows.panes(events.times)
        local = group(self.key_columns(keys), len(keys), within=panes)
        pane_of = starts[np.searchsorted(panes.firsts, local.firsts, side="right") - 1]
        known = self.state["groups"]
        both = Batch.concat([known, keys.take(local.firsts).timed(pane_of)])
        merged = self._group(both)
        # Groups are numbered as they first appear, so the known ones keep their numbers.
        numbers = merged.ids[len(known) :]
        lifted = self._lift(context, events, local)
        self.state["groups"] = both.take(merged.firsts)
        self.state["bags"] = self._packed(
            [
                Bag.concat([old, new.timed(numbers[new.times])])
                for old, new in zip(self.state["bags"], lifted, strict=True)
            ],
            merged.count,
        )

    def _lift(self, context: Context, events: Batch, groups: Groups) -> Iterator[Bag]:
        yield from (accumulator.lift(events, groups) for accumulator in COUNT.accumulators)
        for name, aggregate in self._fields.items():
            rows = aggregate.rows(events)
            if aggregate.needs_numbers:
                others = rows.field(VALUE).holds(bool, str, list, dict)
                context.skip(int(np.count_nonzero(others)), f"the value for {name} is no number")
            yield from (accumulator.lift(rows, groups) for accumulator in aggregate.accumulators)

    def _close(self, context: Context, first_open: int) -> Batch:
        groups, bags = self.state["groups"], self.state["bags"]
        first, stop = self.windows.holding(groups.times)
        first = np.maximum(first, self.state["first_open"])
        closing = np.maximum(np.minimum(stop, first_open) - first, 0)  # Windows, for each group.
        if not closing.any():
            return Batch.empty()
        context.reserve(_ROW_BYTES * sum(int(closing[bag.times].sum()) for bag in bags))

        # A pair is a group in one of its windows.
        sources, offsets = expand(closing)
        order = stable_order(first[sources] + offsets)
        pairs = groups.take(sources[order]).timed((first[sources] + offsets)[order])
        results = self._group(pairs)
        result_of = np.empty(len(pairs), np.int64)
        result_of[order] = results.ids
        first_pair = np.cumsum(closing) - closing

        def in_windows(bag: Bag) -> Bag:
            rows, offsets = expand(closing[bag.times])
            return bag.take(rows).timed(result_of[first_pair[bag.times[rows]] + offsets])

        packed = iter(self._packed(list(map(in_windows, bags)), results.count))
        sizes, *values = (
            a.finish(results.count, *islice(packed, len(a.accumulators))) for a in self._aggregates
        )
        heads = pairs.take(results.firsts)
        self.report_closed(context, heads.times, sizes.numbers.values)
        self._keep(stop > first_open)
        fields = self.windows.fields(heads.times) | self.key_fields(heads)
        fields.update(zip(self._fields, values, strict=True))
        return Batch(self.windows.bounds(heads.times)[1] - 1, fields)

    def _keep(self, kept: Array) -> None:
        """Drop the groups outside the mask, and renumber the rest."""
        numbers = np.cumsum(kept) - 1
        bags = (bag.where(kept[bag.times]) for bag in self.state["bags"])
        self.state["bags"] = [bag.timed(numbers[bag.times]) for bag in bags]
        self.state["groups"] = self.state["groups"].where(kept)

    def _group(self, keys: Batch) -> Groups:
        return group([Column.of_array(keys.times), *self.key_columns(keys)], len(keys))

    def _packed(self, bags: list[Bag], count: int) -> list[Bag]:
        pairs = zip(self._accumulators, bags, strict=True)
        return [accumulator.pack(bag, count) if len(bag) else bag for accumulator, bag in pairs]
