"""Builds an experiment's `Result` from its table, targets, plot and note."""

from __future__ import annotations

from pubsub_loadgen.report.result import Cell, Plot, Result, Target


def report(
    title: str,
    columns: list[str],
    rows: list[list[Cell]],
    *targets: Target,
    plot: Plot | None = None,
    note: str | None = None,
) -> Result:
    notes = [note] if note else []
    return Result(
        title=title, columns=columns, rows=rows, targets=[*targets], plot=plot, notes=notes
    )
