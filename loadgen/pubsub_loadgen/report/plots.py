"""Draws a result's plot. matplotlib is optional, so it is imported only when a plot is needed."""

from __future__ import annotations

import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from pubsub_loadgen.engine.errors import BenchError
from pubsub_loadgen.report.result import Cell, Plot, Result
from pubsub_loadgen.report.tables import text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which people with any kind of colour blindness can tell apart.
_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"]
_MARKERS = "os^Dvx"
_WIDTH_INCHES = 6.4

Series = dict[str, list[float]]


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        fix = 'run `pip install ".[bench]"` in the project\'s folder'
        raise BenchError(f"plots need matplotlib; {fix}") from None


def draw(result: Result, plot: Plot, path: Path) -> None:
    """Writes the plot to `path`, in the image format that its suffix names."""
    require_matplotlib()
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    def column(name: str) -> list[Cell]:
        return [row[result["columns"].index(name)] for row in result["rows"]]

    xs = column(plot["x"])
    series = {name: list(map(_number, column(name))) for name in plot["y"]}
    named = any(isinstance(x, str) for x in xs)
    height = 1.2 + len(xs) * (0.15 + 0.2 * len(series)) if named else 3.2
    # Keep text as text and make SVG ids deterministic, so that the file is small and changes only
    # when its figures do.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "pubsub-sgx", "font.size": 9}):
        figure = Figure(figsize=(_WIDTH_INCHES, height), layout="constrained")
        axes = figure.add_subplot()
        (_bars if named else _lines)(axes, xs, series, plot)
        axes.spines[["top", "right"]].set_visible(False)
        figure.suptitle(textwrap.fill(result["title"], 62), fontweight="bold")
        if len(series) > 1:
            figure.legend(loc="outside lower center", ncols=min(3, len(series)), frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _bars(axes: Axes, names: list[Cell], series: Series, plot: Plot) -> None:
    thickness = 0.8 / len(series)
    for number, (label, values) in enumerate(series.items()):
        places = [row - 0.4 + thickness * (number + 0.5) for row in range(len(names))]
        colour = _COLOURS[number % len(_COLOURS)]
        drawn = axes.barh(places, values, thickness, label=label, color=colour, log=plot["log_y"])
        axes.bar_label(drawn, ["" if math.isnan(v) else text(v) for v in values], padding=3)
    axes.set_yticks(range(len(names)), [textwrap.fill(text(name), 28) for name in names])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.xaxis.set_major_formatter(_tick)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    unit = plot["y"][0] if len(series) == 1 else ""
    axes.set_xlabel(f"{unit} (logarithmic scale)" if plot["log_y"] else unit)


def _lines(axes: Axes, xs: list[Cell], series: Series, plot: Plot) -> None:
    places = list(map(_number, xs))
    for number, (label, values) in enumerate(series.items()):
        style = number % len(_COLOURS)
        axes.plot(places, values, label=label, color=_COLOURS[style], marker=_MARKERS[style])
    if plot["log_x"]:
        axes.set_xscale("log")
    axes.set_xticks(places, list(map(text, xs)))
    axes.set_xticks([], minor=True)
    if plot["log_y"]:
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(_tick_at_2_and_5)
    else:
        axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(_tick)
    axes.grid(axis="y", alpha=0.3)
    axes.set_xlabel(plot["x"])
    if len(series) == 1:
        axes.set_ylabel(plot["y"][0])


def _number(cell: Cell) -> float:
    return cell if isinstance(cell, int | float) else math.nan


def _tick(value: float, _position: float) -> str:
    return f"{value:,.10g}"


def _tick_at_2_and_5(value: float, position: float) -> str:
    return _tick(value, position) if f"{value:e}"[0] in "25" else ""
