"""Measures how a pipeline's time and memory grow when its input is ten times as long."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

from pubsub_loadgen.pipelines.files import PER_SECOND, ours
from pubsub_loadgen.pipelines.workloads import DISORDER_MS, readings, write
from pubsub_loadgen.report.result import Cell, Result, at_most
from pubsub_schemas.limits import MIB


def measure(quick: bool) -> Result:
    count, rounds = (10_000, 1) if quick else (500_000, 3)
    rows: list[list[Cell]] = []
    targets = []
    with TemporaryDirectory() as folder:
        for name, disorder_ms in (
            ("windowed sum by key", 0),
            ("windowed sum, out of order", DISORDER_MS),
        ):
            sizes = count, 10 * count
            paths = [
                write(readings(n, PER_SECOND, disorder_ms), Path(folder, f"{n}.csv")) for n in sizes
            ]
            runs = [[ours(name, path) for path in paths] for _ in range(rounds)]
            seconds = [min(run[size]["seconds"] for run in runs) for size in (0, 1)]
            peaks = [max(run[size]["peak_bytes"] for run in runs) / MIB for size in (0, 1)]
            rows += [[name, *row] for row in zip(sizes, seconds, peaks, strict=True)]
            targets += [
                at_most(f"{name}: time at ten times the input", seconds[1] / seconds[0], 12),
                at_most(f"{name}: memory at ten times the input", peaks[1] / peaks[0], 1.5),
            ]
    return {
        "title": "Pipelines at ten times the input",
        "columns": ["Workload", "Events", "CPU (s)", "Resident (MiB)"],
        "rows": rows,
        "targets": targets,
        "plot": None,
        "notes": ["From CSV. Memory is the whole process's, at its highest when a result came."],
    }
