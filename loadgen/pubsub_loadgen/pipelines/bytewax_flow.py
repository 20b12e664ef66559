# mypy: ignore-errors
"""Runs a workload on Bytewax, and prints its CPU time and results as JSON.

This is the counterpart of `our_flow`. It is run as a script, with Bytewax on PYTHONPATH.
"""

import json
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson
from bytewax import operators
from bytewax.connectors.files import CSVSource, FileSource
from bytewax.dataflow import Dataflow
from bytewax.operators import windowing
from bytewax.testing import TestingSink, run_main

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BATCH = 10_000


def main(name: str, path: str, low: str, high: str) -> None:
    flow, answer, bounds = Dataflow("flow"), [], (int(low), int(high))
    if path.endswith(".csv"):
        events = operators.input("read", flow, CSVSource(Path(path), batch_size=BATCH))
    else:
        lines = operators.input("read", flow, FileSource(Path(path), batch_size=BATCH))
        events = operators.flat_map_batch("parse", lines, lambda some: map(orjson.loads, some))
    if name == "1% filter":
        kept = operators.flat_map_batch(
            "keep",
            events,
            lambda some: [e for e in some if bounds[0] <= int(e["value"]) < bounds[1]],
        )
        results = operators.map("value", kept, lambda event: int(event["value"]))
    else:
        # Freeze Bytewax's system clock. Otherwise its watermark would advance while the run goes
        # on, and make events late.
        clock = windowing.EventClock(
            lambda event: EPOCH + timedelta(milliseconds=int(event["time"])),
            wait_for_system_duration=timedelta(0),
            now_getter=lambda: EPOCH,
            to_system_utc=lambda _: None,
        )
        sums = windowing.fold_window(
            "sum",
            operators.key_on("one", events, lambda _: "all"),
            clock,
            windowing.TumblingWindower(timedelta(seconds=1), EPOCH),
            builder=int,
            folder=lambda total, event: total + int(event["value"]),
            merger=int.__add__,
            ordered=False,
        )
        results = operators.map("total", sums.down, lambda keyed: keyed[1][1])
    operators.output("answer", results, TestingSink(answer))
    began_s = time.process_time()
    run_main(flow)
    print(json.dumps({"seconds": time.process_time() - began_s, "answer": sorted(answer)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
