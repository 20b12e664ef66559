"""A latency probe: a quiet org that publishes small events to itself and times their delivery.

The probe runs in its own process, so that pauses in the load generator are not counted as broker
latency. Each line on its standard input is a time in seconds. The probe waits up to that long for
the events that are due, and prints one line of JSON: the latencies and faults since the last line.
"""

from __future__ import annotations

import asyncio
import itertools
import ssl
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from time import perf_counter
from typing import NamedTuple

import orjson
from websockets.asyncio.client import ClientConnection

from pubsub_loadgen.broker.connection import connections
from pubsub_loadgen.broker.deployment import (
    Deployment,
    client_tls,
    next_events,
    open_stream,
    subscribe,
)
from pubsub_loadgen.broker.driver import sleep_until
from pubsub_loadgen.broker.errors import Refused, RunFailed, run
from pubsub_loadgen.broker.latency import Histogram
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity

EVENTS_PER_S = 97  # A prime, so that the probe does not fall into phase with another load.
LATENCY_COLUMNS = ["p50 ms", "p99 ms", "max ms"]
QUIET_ORG = "quiet"
MARK = "probe"  # The probe subscribes to the events in which this key is true.

_IDENTITY = Identity(QUIET_ORG, "probe", roles=frozenset({"publish", "subscribe"}))
_CONNECTIONS = 16  # Several, so that a slow response does not delay the next event.
_COLLECT_TIMEOUT_S = 60
_RECONNECT_AFTER_S = 0.1


class Latencies(NamedTuple):
    """Latencies, measured from an event's scheduled send time to its arrival."""

    p50_ms: float
    p99_ms: float
    max_ms: float


class Probe:
    """The benchmark's handle on the probe process."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._requests, self._replies = process.stdin, process.stdout

    async def collect(self) -> Latencies:
        """Waits for every event scheduled since the last call, and returns their latencies."""
        latencies, faults = await self.observe(_COLLECT_TIMEOUT_S)
        if faults:
            raise RunFailed("the quiet org failed", faults[0])
        return latencies

    async def observe(self, timeout_s: float) -> tuple[Latencies, list[str]]:
        """Like `collect`, but returns the faults, and waits only for `timeout_s`.

        An event that has not come by then counts with its wait so far.
        """
        if not self._requests.is_closing():
            self._requests.write(b"%f\n" % timeout_s)
        reply = orjson.loads(await self._replies.readline() or b'"its process ended"')
        if isinstance(reply, str):
            raise RunFailed("the quiet org failed", reply)
        return Latencies(*reply[0]), reply[1]


@asynccontextmanager
async def running_probe(broker: Deployment) -> AsyncIterator[Probe]:
    """Starts the probe process, and yields once its first events have been delivered."""
    command = [sys.executable, "-m", __name__, str(broker.folder.path), str(broker.port)]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, start_new_session=True
    )
    try:
        probe = Probe(process)
        await probe.collect()
        yield probe
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


class _EventTimer:
    """Runs in the probe process: publishes on a fixed schedule and times each arrival."""

    def __init__(self) -> None:
        self._start_s = perf_counter()
        self._latencies = Histogram()
        self._faults: list[str] = []
        self._numbers = itertools.count()
        self._settled_below = 0  # Every earlier event has been delivered, or has failed.
        self._settled: set[int] = set()  # The later ones that have.
        self._stream_ended = False
        self._progress = asyncio.Event()

    async def send(self, port: int, tls: ssl.SSLContext) -> None:
        while True:
            seq = None
            try:
                async with connections(1, port, tls) as [connection]:
                    for seq in self._numbers:
                        await sleep_until(self._due_s(seq))
                        await connection.publish(orjson.dumps({MARK: True, SEQ: seq}))
            except (RunFailed, OSError) as error:
                self._faults.append(error.summary if isinstance(error, Refused) else "cut off")
                if seq is not None:
                    self._settle(seq)
                await asyncio.sleep(_RECONNECT_AFTER_S)

    async def receive(self, stream: ClientConnection) -> None:
        try:
            while True:
                for event in await next_events(stream):
                    if event["publisher"] != QUIET_ORG and event["data"].get(MARK):
                        continue  # Any org may grant the probe an event that its filter matches.
                    seq = event["data"].get(SEQ)
                    if event["publisher"] == QUIET_ORG and self._settle(seq):
                        self._latencies.add(perf_counter() - self._due_s(seq))
                    else:
                        self._faults.append("an event came twice, or wrongly")
        except RunFailed as error:
            self._faults.append(error.problem)
            self._stream_ended = True
            self._progress.set()

    async def collect(self, timeout_s: float) -> tuple[list[float], list[str]]:
        due = int((perf_counter() - self._start_s) * EVENTS_PER_S) + 2  # With the next one.
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self._settled_below < due and not self._stream_ended:
                    self._progress.clear()
                    await self._progress.wait()
        if late := set(range(self._settled_below, due)) - self._settled:
            self._faults.append("events were still missing at the end")
            for seq in late:
                self._latencies.add(perf_counter() - self._due_s(seq))
        latencies, self._latencies = self._latencies, Histogram()
        faults, self._faults = self._faults, []
        if not latencies:  # Every event was refused.
            return [0, 0, 0], faults
        return [round(latencies.percentile_ms(percent), 2) for percent in (50, 99, 100)], faults

    def _due_s(self, seq: int) -> float:
        return self._start_s + seq / EVENTS_PER_S

    def _settle(self, seq: int) -> bool:
        """Stops waiting for an event. Returns False if that had happened already."""
        if seq < self._settled_below or seq in self._settled:
            return False
        self._settled.add(seq)
        while self._settled_below in self._settled:
            self._settled.remove(self._settled_below)
            self._settled_below += 1
        self._progress.set()
        return True


async def _run_probe(port: int, tls: ssl.SSLContext) -> None:
    """Runs the probe and reports its latencies on request, until standard input is closed."""
    requests = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    await subscribe(port, tls, [[{"key": MARK, "op": "eq", "val": True}]])
    async with await open_stream(port, tls) as stream, asyncio.TaskGroup() as tasks:
        timer = _EventTimer()
        work = [tasks.create_task(timer.send(port, tls)) for _ in range(_CONNECTIONS)]
        work.append(tasks.create_task(timer.receive(stream)))
        while line := await requests.readline():
            _reply(await timer.collect(float(line)))
        for task in work:
            task.cancel()


def _reply(value: object) -> None:
    sys.stdout.buffer.write(orjson.dumps(value) + b"\n")
    sys.stdout.flush()


if __name__ == "__main__":
    try:
        run(_run_probe(int(sys.argv[2]), client_tls(Folder(Path(sys.argv[1])), _IDENTITY)))
    except (RunFailed, OSError) as error:
        _reply(str(error))
