"""The result that every experiment returns: a table, targets and a plot, all as plain JSON."""

from __future__ import annotations

from typing import NotRequired, TypedDict

Cell = str | int | float | None


class Target(TypedDict):
    name: str
    wanted: str
    measured: float
    holds: bool


class Plot(TypedDict):
    """The columns to plot. A numeric `x` gives a line chart, and a textual one a bar chart."""

    x: str
    y: list[str]
    log_x: bool
    log_y: bool


class Result(TypedDict):
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    targets: list[Target]
    plot: Plot | None
    notes: NotRequired[list[str]]


def at_least(name: str, measured: float, bound: float) -> Target:
    return Target(name=name, wanted=f"≥ {bound:,}", measured=measured, holds=measured >= bound)


def at_most(name: str, measured: float, bound: float) -> Target:
    return Target(name=name, wanted=f"≤ {bound:,}", measured=measured, holds=measured <= bound)


def bars(names: str, values: list[str], *, log: bool = False) -> Plot:
    return Plot(x=names, y=values, log_x=False, log_y=log)
