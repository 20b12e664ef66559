"""A hash grid for boxes: ranges that are bounded on two axes, or on one.

Each box goes to the layer whose cells are about its own size, and there into the few cells that
it overlaps. A point is in one cell of each layer, so a search is one look-up a layer, and meets
only boxes that lie near. Cell sizes are powers of four: the grid needs no knowledge of the data,
and never needs rebalancing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pubsub_matcher.index.attributes import Axis, Probe
from pubsub_matcher.index.terms import Posting, Range

if TYPE_CHECKING:
    from pubsub_matcher.index.node import Node

# Cells are numbered up to this in each direction, so that a cell's key fits a machine word.
_CELL_BITS = 40
_CELL_MAX = float(2**_CELL_BITS)
_ROW_STRIDE = 1_000_003  # Far cells may share a key. That adds candidates and loses none.
_EXPONENT_MIN = -200

Box = tuple[Range, Range]  # On one axis, the same range twice.


def box_of(posting: Posting) -> Box | None:
    bounded = [
        term
        for term in posting.terms
        if isinstance(term, Range) and 0 <= term.high - term.low < math.inf
    ]
    return (bounded[0], bounded[min(1, len(bounded) - 1)]) if bounded else None


class Grid:
    def __init__(self, x: Axis, y: Axis, new_node: Callable[[], Node]) -> None:
        self._x = x
        self._y = y
        self._new_node = new_node
        self._layers: dict[tuple[float, float], _Layer] = {}

    def is_empty(self) -> bool:
        return not self._layers

    def add(self, posting: Posting, box: Box) -> None:
        scales = self._scales(box)
        layer = self._layers.get(scales)
        if layer is None:
            layer = self._layers[scales] = _Layer(*scales)
        for key in layer.keys(*box):
            if key not in layer.cells:
                layer.cells[key] = self._new_node()
            layer.cells[key].add(posting)

    def remove(self, posting: Posting, box: Box) -> bool:
        scales, removed = self._scales(box), False
        layer = self._layers.get(scales)
        if layer is None:
            return False
        for key in layer.keys(*box):
            cell = layer.cells.get(key)
            if cell is not None and cell.remove(posting):
                removed = True
                if cell.is_empty():
                    del layer.cells[key]
        if not layer.cells:
            del self._layers[scales]
        return removed

    def search(self, probe: Probe, found: list[Any]) -> None:
        x, y = self._x, self._y
        x.load(probe)
        y.load(probe)
        if x.low == x.high and y.low == y.high:
            for layer in self._layers.values():
                cell = layer.cell_at(x.low, y.low)
                if cell is not None:
                    cell.search(probe, found)
        elif x.low <= x.high and y.low <= y.high:  # Not NaN: the event has lists of numbers.
            for layer in self._layers.values():
                for cell in layer.cells_under(x, y):
                    cell.search(probe, found)

    def _scales(self, box: Box) -> tuple[float, float]:
        return _scale(box[0]), 0.0 if self._x is self._y else _scale(box[1])


class _Layer:
    def __init__(self, x_scale: float, y_scale: float) -> None:
        self._x_scale = x_scale
        self._y_scale = y_scale
        self.cells: dict[int, Node] = {}

    def cell_at(self, x: float, y: float) -> Node | None:
        column, row = _cell(x * self._x_scale), _cell(y * self._y_scale)
        return self.cells.get(row * _ROW_STRIDE + column)

    def keys(self, x: Range | Axis, y: Range | Axis) -> list[int]:
        columns, rows = _span(x, self._x_scale), _span(y, self._y_scale)
        return [row * _ROW_STRIDE + column for row in rows for column in columns]

    def cells_under(self, x: Axis, y: Axis) -> list[Node]:
        if len(_span(x, self._x_scale)) * len(_span(y, self._y_scale)) > len(self.cells):
            return list(self.cells.values())
        return [self.cells[key] for key in self.keys(x, y) if key in self.cells]


def _scale(term: Range) -> float:
    """Cells a unit, for cells between half and twice as wide as the range."""
    width = max(term.high - term.low, max(abs(term.low), abs(term.high)) / _CELL_MAX)
    exponent = max(math.frexp(width)[1], _EXPONENT_MIN)
    return math.ldexp(1.0, -(exponent - exponent % 2))


def _span(extent: Range | Axis, scale: float) -> range:
    return range(_cell(extent.low * scale), _cell(extent.high * scale) + 1)


def _cell(scaled: float) -> int:
    return math.floor(min(max(scaled, -_CELL_MAX), _CELL_MAX))
