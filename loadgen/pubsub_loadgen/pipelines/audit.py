"""Measures what a pipeline's audit trail costs, in CPU time and in bytes."""

from __future__ import annotations

import gzip
import io
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pubsub_files.options import Options
from pubsub_loadgen.pipelines import columns, files
from pubsub_loadgen.pipelines.workloads import PIPELINES, readings, time_rounds, write
from pubsub_loadgen.report.result import Cell, Result, at_least, at_most
from pubsub_pipelines._audit.records import RECORDS_MAX, pack
from pubsub_pipelines._audit.trail import Signer, Trail
from pubsub_pipelines._audit.verify import verify
from pubsub_pipelines._columns.batch import Batch
from pubsub_pipelines._files import read_batches
from pubsub_pipelines._offline import Run, table_batches
from pubsub_pipelines._worker.sealing import KEY_BYTES, signing_key

Source = Callable[[Run], Iterable[Batch]]

_KEY = signing_key(bytes(KEY_BYTES))


def measure(quick: bool) -> Result:
    count, rounds = (20_000, 1) if quick else (1_000_000, 7)
    table = readings(10 * count, columns.PER_SECOND)
    with TemporaryDirectory() as folder:
        text = write(readings(count, files.PER_SECOND), Path(folder, "events.csv")).read_bytes()

    def from_file(run: Run) -> Iterable[Batch]:
        return read_batches(io.BufferedReader(io.BytesIO(text)), Options(), run.wanted, print)

    cases: list[tuple[str, str, Source]] = [
        *(
            (name, "CSV", from_file)
            for name in ("windowed sum", "windowed sum by key", "1% filter")
        ),
        ("windowed sum", "columns", lambda run: table_batches(table, run.wanted)),
    ]
    rows: list[list[Cell]] = []
    targets = []
    for name, kind, source in cases:
        trail = io.BytesIO()
        sides = [partial(_run, name, source, file) for file in (None, trail)]
        ratio = statistics.median(audited / plain for plain, audited in time_rounds(sides, rounds))
        verify(PIPELINES[name]._plan(), io.BytesIO(trail.getvalue()), None, Signer(_KEY).public_key)
        records = list(Trail(io.BytesIO(trail.getvalue())).records())
        parts = [records[n : n + RECORDS_MAX] for n in range(0, len(records), RECORDS_MAX)]
        packed = sum(len(pack(part)) for part in parts)
        zipped = len(gzip.compress(np.array(records, np.int64).tobytes(), 9))
        label, cost = f"{name}, {kind}", 100 * (ratio - 1)
        rows.append([label, cost, len(records), len(trail.getvalue()), packed, zipped])
        targets += [
            at_most(f"{label}: cost of auditing, %", cost, 10),
            at_least(f"{label}: gzip's size over ours", zipped / packed, 1),
        ]
    return {
        "title": "The audit trail of a pipeline",
        "columns": ["Workload", "Cost (%)", "Records", "Trail (B)", "By column (B)", "gzip -9 (B)"],
        "rows": rows,
        "targets": targets,
        "plot": None,
        "notes": [
            f"{count:,} events from CSV, or {10 * count:,} from columns. CPU time, the median of "
            f"{rounds} turns. The trail includes its header and signatures. gzip has the same "
            "records as rows of 64-bit integers."
        ],
    }


def _run(name: str, source: Source, trail: io.BytesIO | None) -> tuple[float, int]:
    if trail is not None:
        trail.seek(0)
        trail.truncate()
    began_s = time.process_time()
    run = Run(PIPELINES[name]._plan(), audit=(Signer(_KEY), trail) if trail else None)
    results = sum(map(len, run.results(source(run))))
    return time.process_time() - began_s, results
