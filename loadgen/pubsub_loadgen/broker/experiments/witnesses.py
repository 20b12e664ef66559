"""Measures what three witnesses add to the time of a policy's change."""

from __future__ import annotations

import asyncio
import json
import re
import statistics
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from time import perf_counter
from typing import NamedTuple

import orjson

from pubsub_loadgen.broker.connection import HOST, HttpConnection, connections
from pubsub_loadgen.broker.deployment import PUBLISHER, client_tls, serving
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.experiments.reports import report
from pubsub_loadgen.broker.server_process import running, temporary_folder
from pubsub_loadgen.report.result import Cell, Result
from pubsub_proxy.keys.folder import Folder
from pubsub_proxy.witness.ledger import Ledger
from pubsub_proxy.witness.messages import EMPTY, Voucher, log_signer, new_epoch, public_key

_COUNTS = 0, 3
_PAUSE_S = 0.01  # So that the slowest witness has finished before the next change.


class Size(NamedTuple):
    changes: int


FULL = Size(1000)
QUICK = Size(10)


async def measure(size: Size) -> Result:
    times_ms: dict[int, list[float]] = {count: [] for count in _COUNTS}
    async with AsyncExitStack() as stack:
        folders = {count: stack.enter_context(temporary_folder()) for count in _COUNTS}
        callers = {count: await _start(stack, folders[count], count) for count in _COUNTS}
        for n in range(size.changes):
            for count, caller in callers.items():
                await asyncio.sleep(_PAUSE_S)
                start_s = perf_counter()
                await caller.call(b"PUT /v1/policies/p", orjson.dumps({"group": f"org:partner{n}"}))
                times_ms[count].append(1000 * (perf_counter() - start_s))
        for count, folder in folders.items():
            if sum(_latest(folder, i) >= size.changes for i in range(count)) < count / 2:
                raise RunFailed("changes were answered that no majority holds", "report this")
    rows: list[list[Cell]] = [
        [count, statistics.median(each), statistics.quantiles(each, n=100, method="inclusive")[-1]]
        for count, each in times_ms.items()
    ]
    return report(
        "The time of a policy's change, by witnesses",
        ["witnesses", "median ms", "p99 ms"],
        rows,
        note=f"Two brokers on SQLite take {size.changes:,} PUTs each, in turn and one at a time. "
        "The witnesses are on loopback, and sync to the same disk.",
    )


async def _start(stack: AsyncExitStack, folder: Folder, count: int) -> HttpConnection:
    first = Voucher.first_of(new_epoch(EMPTY))
    listed = [stack.enter_context(_witness(folder, i, first)) for i in range(count)]
    broker = stack.enter_context(serving(folder, "--witnesses", json.dumps(listed)))
    opening = connections(1, broker.port, client_tls(folder, PUBLISHER))
    [connection] = await stack.enter_async_context(opening)
    return connection


@contextmanager
def _witness(broker: Folder, i: int, first: Voucher) -> Iterator[dict[str, str]]:
    """Runs one that has accepted the broker's log, and yields its entry for the settings."""
    path = broker.path / f"witness-{i}"
    with closing(Ledger(path, may_create=True)) as ledger:
        ledger.accept(public_key(log_signer(broker.log_keys())), first, may_reset=False)
    command = [sys.executable, "-m", "pubsub_cli", "witness", "--dir", str(path), "--port", "0"]
    with running(command, re.escape(HOST) + r':(\d+)"', broker) as server:
        yield {"url": f"ws://{HOST}:{server.port}", "key": ledger.key.hex()}


def _latest(broker: Folder, i: int) -> int:
    with closing(Ledger(broker.path / f"witness-{i}")) as ledger:
        [voucher] = ledger.logs().values()
    return voucher.head.number
