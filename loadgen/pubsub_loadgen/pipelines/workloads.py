"""Seeded sensor readings, the pipelines that are timed on them, and the timing loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow
import pyarrow.csv

from pubsub_loadgen.engine.errors import WrongAnswer
from pubsub_pipelines import Pipeline

# One side of a comparison. It runs once, and returns its time in seconds and its results.
Side = Callable[[], tuple[float, object]]

KEYS = 1000
DISORDER_MS = 100
LOW, HIGH = 500_000, 510_000  # Of values up to a million, 1% lie between these.

_TIMED = Pipeline("windowed-sum").time("time", unit="ms")
_SUM = {"sum": "sum(value)"}
PIPELINES = {
    "windowed sum": _TIMED.reduce(_SUM, window="1s"),
    "1% filter": Pipeline("one-percent-filter").filter(
        [{"key": "value", "op": "ge", "val": LOW}, {"key": "value", "op": "lt", "val": HIGH}]
    ),
    "windowed sum by key": _TIMED.reduce(_SUM, by="key", window="1s"),
    "windowed sum, out of order": _TIMED.time(
        "time", unit="ms", lateness=f"{DISORDER_MS}ms"
    ).reduce(_SUM, window="1s"),
}


def readings(count: int, per_second: int, disorder_ms: int = 0) -> Any:
    """An Arrow table of `time` in ms, `key` and `value`, out of order by up to `disorder_ms`."""
    rng = np.random.default_rng(1)
    times = np.arange(count) * 1000 // per_second + rng.integers(0, disorder_ms + 1, count)
    keys, values = rng.integers(0, KEYS, count), rng.integers(0, 10**6, count)
    return pyarrow.table({"time": times, "key": keys, "value": values})


def write(table: Any, path: Path) -> Path:
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        with path.open("wb") as file:
            for rows in table.to_batches(2**16):
                file.writelines(orjson.dumps(row) + b"\n" for row in rows.to_pylist())
    return path


def best_times(sides: Sequence[Side], rounds: int) -> list[float]:
    """Each side's shortest time over all the rounds."""
    return [min(side) for side in zip(*time_rounds(sides, rounds), strict=True)]


def time_rounds(sides: Sequence[Side], rounds: int) -> list[list[float]]:
    """Runs every side once a round, and returns each round's times. All results must agree."""
    runs = [[side() for side in sides] for _ in range(rounds)]
    first = runs[0][0][1]
    if not first or any(answer != first for one_round in runs for _, answer in one_round):
        raise WrongAnswer("the sides do not give the same results")
    return [[seconds for seconds, _ in one_round] for one_round in runs]
