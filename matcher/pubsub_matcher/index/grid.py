"""A hash grid for boxes: filters with a bounded range on two axes, or on one.

Each box goes to a layer whose cells are roughly its own size, and there into the few cells that it
overlaps. A point is in one cell of each layer, so a search is one look-up for each layer, and meets
only boxes that lie near. A layer is made when a box fits no other, so the grid needs no knowledge
of the data, and never needs rebalancing.

A cell keeps its boxes' corners side by side in one list of floats, so the boxes that miss the point
cost no further reads from memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from pubsub_matcher.index.attributes import Axis, Found, Probe, Probes
from pubsub_matcher.index.postings import Posting, Subtree, scan
from pubsub_matcher.index.terms import Range, Terms, without
from pubsub_schemas.meter import UNMETERED, Meter, metered

# How many cells wide a box may be. Near the least, cells hold many boxes that miss; near the most,
# a box is copied into many cells. A wide band between them keeps the layers few.
_SPAN_MIN, _SPAN_NEW, _SPAN_MAX = 1 / 10, 1 / 3, 1.5
_SPAN_NEAR_MIN = 0.097  # A little under _SPAN_MIN: 16 times this is a little over _SPAN_MAX.
_CELL_BOXES_MAX = 256
_PREFETCH_CELLS_MAX = 256  # Prefetching is not metered, so it must be short.
# Cells are numbered up to this in each direction, so that a cell's key fits a machine word.
_CELL_MAX = float(2**40)
_ROW_STRIDE = 1_000_003  # Far cells may share a key. That adds candidates and loses none.
_WIDTH_MIN = 1e-200

Box = tuple[Range, Range]  # On one axis, the same range twice.


def box_of(terms: Terms) -> Box | None:
    bounded = [t for t in terms if isinstance(t, Range) and 0 <= t.high - t.low < math.inf]
    return (bounded[0], bounded[min(1, len(bounded) - 1)]) if bounded else None


class Grid:
    def __init__(self, x: Axis, y: Axis, new_subtree: Callable[[], Subtree]) -> None:
        self._x = x
        self._y = y
        self._new_subtree = new_subtree
        self._layers: dict[_Layer, None] = {}
        self._by_scales: dict[tuple[int, int], list[_Layer]] = {}
        self._layers_made = 0

    def is_empty(self) -> bool:
        return not self._layers

    def add(self, entry: Any, terms: Terms, box: Box) -> None:
        layer = min(self._suited(box), key=lambda each: each.number, default=None)
        if layer is None:
            self._layers_made += 1
            layer = _Layer(self._layers_made, *self._scales(box, _SPAN_NEW))
            self._layers[layer] = None
            self._by_scales.setdefault(layer.orders, []).append(layer)
        posting = Posting(entry, without(terms, *box))
        for key in layer.keys_of(box):
            cell = layer.cells.get(key)
            if cell is None:
                cell = layer.cells[key] = _Cell()
            if len(cell.postings) < _CELL_BOXES_MAX:
                cell.add(posting, box)
            else:
                cell.overflow = cell.overflow or self._new_subtree()
                cell.overflow.add(entry, terms)

    def remove(self, entry: Any, terms: Terms, box: Box) -> None:
        for layer in self._suited(box):
            for key in layer.keys_of(box):
                if key in layer.cells and layer.cells[key].remove(entry, terms):
                    del layer.cells[key]
            if not layer.cells:
                del self._layers[layer]
                self._by_scales[layer.orders].remove(layer)
                if not self._by_scales[layer.orders]:
                    del self._by_scales[layer.orders]

    def search(self, probes: Probes, found: Found, meter: Meter) -> None:
        meter.spend(len(probes))
        event_boxes = []
        for probe in probes:
            where = _EventBox(probe, self._x.extent(probe), self._y.extent(probe))
            if where.x_least <= where.x_most and where.y_least <= where.y_most:  # Not NaN.
                event_boxes.append(where)
        for layer in list(self._layers):
            meter.spend(len(event_boxes))
            _search_cells(layer.cells_under(event_boxes, meter), found, meter)

    def _suited(self, box: Box) -> list[_Layer]:
        """Returns the layers whose cells suit the box's size.

        They are looked up by scale, not tried in turn: there may be as many layers as boxes.
        """
        x, y = map(_order, self._scales(box, _SPAN_NEAR_MIN))
        orders = ((x, y), (x + 1, y), (x, y + 1), (x + 1, y + 1))
        return [each for key in orders for each in self._by_scales.get(key, ()) if each.suits(box)]

    def _scales(self, box: Box, span: float) -> tuple[float, float]:
        """Returns the x and y scales at which the box is `span` cells wide."""
        return span / width(box[0]), 0.0 if self._x is self._y else span / width(box[1])


class _EventBox:
    """Where an event is: a point or, if it has lists of numbers, the box around them."""

    def __init__(self, probe: Probe, x: tuple[float, float], y: tuple[float, float]) -> None:
        self.probe = probe
        self.x_least, self.x_most = x
        self.y_least, self.y_most = y


class _Cell:
    __slots__ = ("corners", "overflow", "postings")

    def __init__(self) -> None:
        self.corners: list[float] = []  # Four for each posting.
        self.postings: list[Posting] = []
        self.overflow: Subtree | None = (
            None  # Boxes that did not fit, indexed by all of their terms.
        )

    def add(self, posting: Posting, box: Box) -> None:
        self.corners += [box[0].low, box[0].high, box[1].low, box[1].high]
        self.postings.append(posting)

    def remove(self, entry: Any, terms: Terms) -> bool:
        """Removes the entry, and returns whether the cell is now empty."""
        for i in reversed(range(len(self.postings))):
            if self.postings[i].entry is entry:
                del self.postings[i], self.corners[4 * i : 4 * i + 4]
        if self.overflow is not None:
            self.overflow.remove(entry, terms, UNMETERED)
            if self.overflow.is_empty():
                self.overflow = None
        return not self.postings and self.overflow is None


class _Layer:
    def __init__(self, number: int, x_scale: float, y_scale: float) -> None:
        self.number = number
        self.orders = _order(x_scale), _order(y_scale)
        self._x_scale = x_scale  # Cells for each unit of the axis.
        self._y_scale = y_scale
        self.cells: dict[int, _Cell] = {}

    def suits(self, box: Box) -> bool:
        return _SPAN_MIN <= width(box[0]) * self._x_scale <= _SPAN_MAX and (
            not self._y_scale or _SPAN_MIN <= width(box[1]) * self._y_scale <= _SPAN_MAX
        )

    def keys_of(self, box: Box) -> list[int]:
        x, y = box
        return _keys(_span(x.low, x.high, self._x_scale), _span(y.low, y.high, self._y_scale))

    def cells_under(
        self, event_boxes: list[_EventBox], meter: Meter
    ) -> list[tuple[_EventBox, _Cell]]:
        pairs = []
        for where in event_boxes:
            if where.x_least != where.x_most or where.y_least != where.y_most:
                pairs += self._cells_under_box(where, meter)
                continue
            column, row = _cell(where.x_most * self._x_scale), _cell(where.y_most * self._y_scale)
            cell = self.cells.get(row * _ROW_STRIDE + column)
            if cell is not None:
                pairs.append((where, cell))
        return pairs

    def _cells_under_box(self, where: _EventBox, meter: Meter) -> list[tuple[_EventBox, _Cell]]:
        where.probe.may_repeat = True
        columns = _span(where.x_least, where.x_most, self._x_scale)
        rows = _span(where.y_least, where.y_most, self._y_scale)
        if len(columns) * len(rows) > len(self.cells):
            return [(where, cell) for cell in metered(list(self.cells.values()), meter)]
        keys = metered((row * _ROW_STRIDE + column for row in rows for column in columns), meter)
        return [(where, self.cells[key]) for key in keys if key in self.cells]


def _search_cells(pairs: list[tuple[_EventBox, _Cell]], found: Found, meter: Meter) -> None:
    _prefetch(pairs[:_PREFETCH_CELLS_MAX])
    inside = []
    overflowing: dict[Subtree, list[Probe]] = {}
    for where, cell in pairs:
        corners = cell.corners
        meter.spend(1 + (len(corners) >> 4))
        x_least, x_most, y_least, y_most = where.x_least, where.x_most, where.y_least, where.y_most
        i = len(corners)
        while i:
            i -= 4
            # `&` has no branch for the processor to guess wrong, which `and` would have.
            across = (corners[i] <= x_most) & (x_least <= corners[i + 1])
            if across & (corners[i + 2] <= y_most) & (y_least <= corners[i + 3]):
                inside.append((where.probe, cell.postings[i >> 2]))
        if cell.overflow is not None:
            overflowing.setdefault(cell.overflow, []).append(where.probe)
    scan(inside, found, meter)
    for subtree, subset in overflowing.items():
        subtree.search(subset, found, meter)


def _prefetch(pairs: list[tuple[_EventBox, _Cell]]) -> int:
    """Reads from each cell's lists, which brings them into the processor's cache.

    The reads overlap in a loop as short as this. The result only keeps the JIT from dropping them.
    """
    count = 0
    for _, cell in pairs:
        if cell.postings:
            count += (cell.corners[0] <= cell.corners[-1]) + (cell.postings[0] is not None)
    return count


def width(side: Range) -> float:
    """Returns the range's width, raised where needed to keep cell numbers under _CELL_MAX."""
    return max(side.high - side.low, abs(side.high) / _CELL_MAX * _SPAN_MAX, _WIDTH_MIN)


def _order(scale: float) -> int:
    """Returns the scale's order of magnitude, to the base 16."""
    return math.frexp(scale)[1] // 4


def _keys(columns: range, rows: range) -> list[int]:
    return [row * _ROW_STRIDE + column for row in rows for column in columns]


def _span(low: float, high: float, scale: float) -> range:
    return range(_cell(low * scale), _cell(high * scale) + 1)


def _cell(scaled: float) -> int:
    if -_CELL_MAX < scaled < _CELL_MAX:
        return int(scaled + _CELL_MAX)  # Rounds down, as the sum is positive.
    return int(2 * _CELL_MAX) if scaled > 0 else 0
