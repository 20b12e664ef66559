"""Compares pipelines with Bytewax, from a CSV or NDJSON file to results."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pubsub_loadgen.engine.errors import BenchError
from pubsub_loadgen.peers.rules import Unavailable
from pubsub_loadgen.pipelines.peer import BYTEWAX, bytewax
from pubsub_loadgen.pipelines.workloads import HIGH, LOW, best_times, readings, write
from pubsub_loadgen.report.result import Cell, Result, at_least, bars

PER_SECOND = 10_000

_TIMEOUT_S = 600


def measure(quick: bool) -> Result:
    count, rounds = (20_000, 1) if quick else (300_000, 3)
    try:
        peer, note = bytewax(), f"{BYTEWAX} gave the same results."
    except Unavailable as reason:
        peer, note = None, f"Bytewax was skipped: {reason}."
    rows: list[list[Cell]] = []
    targets = []
    with TemporaryDirectory() as folder:
        for kind in ("CSV", "NDJSON"):
            path = write(readings(count, PER_SECOND), Path(folder, f"events.{kind.lower()}"))
            for name in ("windowed sum", "1% filter"):
                sides = [
                    partial(ours, name, path),
                    *([partial(_theirs, name, path, peer)] if peer else []),
                ]
                own, *other = best_times([partial(_timed, side) for side in sides], rounds)
                label, ratio = f"{name}, {kind}", other[0] / own if other else None
                rows.append([label, count / own, count / other[0] if other else None, ratio])
                targets += [at_least(f"{label}: speed over Bytewax's", ratio, 1)] if ratio else []
    rates = ["Pipeline (events/s)", "Bytewax (events/s)"]
    return {
        "title": "Pipelines on a file, one thread",
        "columns": ["Workload", *rates, "Over Bytewax"],
        "rows": rows,
        "targets": targets,
        "plot": bars("Workload", rates),
        "notes": [f"{count:,} events. CPU time after imports, the best of {rounds} turns. {note}"],
    }


def ours(name: str, path: Path) -> Any:
    return _run_python(["-m", f"{__package__}.our_flow", name, str(path)], os.environ)


def _theirs(name: str, path: Path, packages: Path) -> Any:
    # -P keeps the script's own folder off the path.
    command = ["-P", str(Path(__file__).with_name("bytewax_flow.py")), name, str(path)]
    return _run_python([*command, str(LOW), str(HIGH)], {**os.environ, "PYTHONPATH": str(packages)})


def _timed(side: partial[Any]) -> tuple[float, list[int]]:
    report = side()
    return report["seconds"], report["answer"]


def _run_python(arguments: list[str], environment: Mapping[str, str]) -> Any:
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, timeout=_TIMEOUT_S)
    if done.returncode:
        raise BenchError(f"a run failed: {done.stderr.decode(errors='replace')[-500:]}")
    return json.loads(done.stdout)
