"""A latency probe: a quiet org that publishes small events to itself and times their delivery.

The probe runs in its own process, so that pauses in the load generator are not counted as broker
latency. For each line on its standard input it prints one line of JSON: either the latencies since
the previous line, or an error message.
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

from pubsub_loadgen.broker.connection import HttpConnection, connections
from pubsub_loadgen.broker.deployment import (
    Deployment,
    client_tls,
    next_events,
    open_stream,
    subscribe,
)
from pubsub_loadgen.broker.driver import sleep_until
from pubsub_loadgen.broker.errors import RunFailed, WrongDelivery, run
from pubsub_loadgen.broker.latency import Histogram
from pubsub_loadgen.broker.request_source import SEQ
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity

EVENTS_PER_S = 97  # A prime, so that the probe does not fall into phase with another load.
LATENCY_COLUMNS = ["p50 ms", "p99 ms", "max ms"]

_IDENTITY = Identity("quiet", "probe", roles=frozenset({"publish", "subscribe"}))
_CONNECTIONS = 16  # Several, so that a slow response does not delay the next event.
_COLLECT_TIMEOUT_S = 60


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
        if not self._requests.is_closing():
            self._requests.write(b"\n")
        try:
            async with asyncio.timeout(_COLLECT_TIMEOUT_S):
                line = await self._replies.readline()
        except TimeoutError:
            raise WrongDelivery(
                f"the quiet org lacked an event after {_COLLECT_TIMEOUT_S} s"
            ) from None
        reply = orjson.loads(line or b'"its process ended"')
        if isinstance(reply, str):
            raise RunFailed("the quiet org failed", reply)
        return Latencies(*reply)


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
        self._numbers = itertools.count()
        self._undelivered: dict[int, float] = {}  # Scheduled send times, by seq.
        self._arrival = asyncio.Event()

    async def send(self, connection: HttpConnection) -> None:
        for seq in self._numbers:
            self._undelivered[seq] = due_s = self._start_s + seq / EVENTS_PER_S
            await sleep_until(due_s)
            await connection.publish(orjson.dumps({SEQ: seq}))

    async def receive(self, stream: ClientConnection) -> None:
        while True:
            for event in await next_events(stream):
                if (
                    event["publisher"] != _IDENTITY.org
                    or event["data"][SEQ] not in self._undelivered
                ):
                    raise WrongDelivery("an event came twice, or from another org")
                self._latencies.add(perf_counter() - self._undelivered.pop(event["data"][SEQ]))
            self._arrival.set()

    async def collect(self) -> Latencies:
        end_s = perf_counter()
        while not self._latencies or min(self._undelivered.values(), default=end_s) < end_s:
            self._arrival.clear()
            await self._arrival.wait()
        latencies, self._latencies = self._latencies, Histogram()
        return Latencies(*(round(latencies.percentile_ms(percent), 2) for percent in (50, 99, 100)))


async def _run_probe(port: int, tls: ssl.SSLContext) -> None:
    """Runs the probe and reports its latencies on request, until standard input is closed."""
    requests = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(requests), sys.stdin)
    await subscribe(port, tls, [[]])
    async with (
        await open_stream(port, tls) as stream,
        connections(_CONNECTIONS, port, tls) as senders,
        asyncio.TaskGroup() as tasks,
    ):
        timer = _EventTimer()
        work = list(map(tasks.create_task, [timer.receive(stream), *map(timer.send, senders)]))
        while await requests.readline():
            _reply(list(await timer.collect()))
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
