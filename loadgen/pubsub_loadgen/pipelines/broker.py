"""Compares a pipeline worker with a subscriber that only counts, on the same backlog of events."""

from __future__ import annotations

import gc
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pubsub_loadgen.broker.deployment import VALID_FOR_S, deployed
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.pipelines.workloads import PIPELINES, best_times, readings
from pubsub_loadgen.report.result import Result, at_least
from pubsub_pipelines._worker.worker import Job, serve
from pubsub_schemas.identity import Identity
from pubsub_schemas.times import format_time
from pubsub_sgx import Client

_PER_SECOND = 10_000
_READINGS = [{"key": "value", "op": "exists", "val": True}]
_WORKER = Identity("grid", "worker", roles=frozenset({"publish", "subscribe"}))
_WAIT_S = 300


def measure(quick: bool) -> Result:
    count, rounds = (20_000, 1) if quick else (500_000, 3)
    table, windows = readings(count, _PER_SECOND), count // _PER_SECOND
    # It takes two later events to move the watermark, which closes the last window.
    closing = [{"time": 1000 * windows, "value": 0}] * 2
    cpu_s: dict[str, list[float]] = {"count": [], "work": []}
    with deployed() as broker, _command_gc_threshold():
        url, cert = (
            f"https://localhost:{broker.port}",
            broker.folder.issue_certificate(_WORKER, VALID_FOR_S),
        )
        with Client(url, ca=broker.folder.ca, cert=cert) as client:
            client.publish(row for rows in table.to_batches(2**16) for row in rows.to_pylist())
            client.publish(closing)
            sides = [
                partial(_count, client, count + len(closing), cpu_s["count"]),
                partial(_work, client, format_time(windows * 10**9), cpu_s["work"]),
            ]
            counting, working = best_times(sides, rounds)
    return {
        "title": "A pipeline on the broker's stream",
        "columns": ["Reader", "Events/s", "Its own CPU (µs/event)"],
        "rows": [
            ["A subscriber that only counts", count / counting, 1e6 * min(cpu_s["count"]) / count],
            ["The windowed sum", count / working, 1e6 * min(cpu_s["work"]) / count],
        ],
        "targets": [
            at_least("pipeline: share of the counting subscriber's rate", counting / working, 0.7)
        ],
        "plot": None,
        "notes": [
            f"A backlog of {count:,} events, by the clock, the best of {rounds} turns. The worker "
            "audits, checkpoints and publishes, and is timed until its last result is delivered."
        ],
    }


@contextmanager
def _command_gc_threshold() -> Iterator[None]:
    """Collects garbage as rarely as `pipeline run` does, for both sides of the comparison."""
    before = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _stopwatch(cpu_s: list[float]) -> Callable[[], float]:
    """Starts timing. The function returned appends CPU time to `cpu_s`, and returns wall time."""
    began = time.monotonic(), time.process_time()

    def stop() -> float:
        cpu_s.append(time.process_time() - began[1])
        return time.monotonic() - began[0]

    return stop


def _count(client: Client, count: int, cpu_s: list[float]) -> tuple[float, int]:
    stop, seen = _stopwatch(cpu_s), 0
    client.put_subscription("count", _READINGS, start="earliest")
    with client.stream("count") as stream:
        while seen < count and (events := stream.receive(_WAIT_S)):
            seen += len(events)
        return stop(), seen


def _work(client: Client, last_end: str, cpu_s: list[float]) -> tuple[float, int]:
    plan = PIPELINES["windowed sum"].input(filter=_READINGS)._plan()
    last: Any = [{"key": "window_end", "op": "eq", "val": last_end}]
    client.put_subscription("last", last)
    with (
        TemporaryDirectory() as folder,
        client.stream("last", after="now") as stream,
        ThreadPoolExecutor(1) as pool,
    ):
        job, stop = Job(Path(folder), stop=threading.Event()), _stopwatch(cpu_s)
        working = pool.submit(serve, plan, client, job, lambda _: None)
        working.add_done_callback(lambda _: stream.close())
        try:
            arrived, seconds = stream.receive(_WAIT_S), stop()
        finally:
            job.stop.set()
        engine = working.result()
    if not arrived:
        raise RunFailed("the worker's last result did not come", "see if the broker died")
    return seconds, engine.counts["events"]
