"""Formats results as Markdown tables, padded so that they also line up in a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from pubsub_loadgen.report.result import Cell, Result, Target


def section(result: Result) -> str:
    parts = [f"## {result['title']}", table(result["columns"], result["rows"])]
    if result["targets"]:
        parts.append(targets(result["targets"]))
    return "\n\n".join([*parts, *result.get("notes", [])])


def targets(found: Sequence[Target]) -> str:
    rows: list[list[Cell]] = [
        [each["name"], each["wanted"], each["measured"], "yes" if each["holds"] else "NO"]
        for each in found
    ]
    return table(["Target", "Wanted", "Measured", "Holds"], rows)


def table(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    laid_out = []
    for index, name in enumerate(columns):
        cells = [row[index] for row in rows]
        texts = [text(cell).replace("|", r"\|") for cell in (name, *cells)]
        width = max(3, *map(len, texts))
        numeric = not any(isinstance(cell, str) for cell in cells)
        texts = [each.rjust(width) if numeric else each.ljust(width) for each in texts]
        texts.insert(1, "-" * (width - 1) + (":" if numeric else "-"))
        laid_out.append(texts)
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*laid_out, strict=True))


def text(cell: Cell) -> str:
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int) or abs(cell) >= 100:
        return f"{cell:,.0f}"
    return f"{cell:#.3g}"
