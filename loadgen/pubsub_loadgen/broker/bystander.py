"""A quiet org that publishes small events to itself, and times each one's way back.

It has a process of its own, or the load generator's pauses would count as the broker's. Each line
on its standard input ends a lap, and is answered by a line of JSON: the lap's waits, or a failure.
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

from pubsub_loadgen.broker.connection import Connection, connections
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
from pubsub_loadgen.broker.tape import SEQ
from pubsub_proxy.keys.folder import Folder
from pubsub_schemas.identity import Identity

EVENTS_PER_S = 97  # A prime, so that it keeps step with no other load.
WAIT_COLUMNS = ["p50 ms", "p99 ms", "max ms"]

_IDENTITY = Identity("bystander", "probe", roles=frozenset({"publish", "subscribe"}))
_CONNECTIONS = 16  # An event does not wait for the answer to the one before.
_LAP_END_S = 60


class Waits(NamedTuple):
    """From when an event was due to be sent until it arrived."""

    p50_ms: float
    p99_ms: float
    max_ms: float


class Bystander:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._asking, self._answers = process.stdin, process.stdout

    async def lap(self) -> Waits:
        """Of the events that were due since the last lap. Returns once they have all arrived."""
        if not self._asking.is_closing():
            self._asking.write(b"\n")
        try:
            async with asyncio.timeout(_LAP_END_S):
                line = await self._answers.readline()
        except TimeoutError:
            raise WrongDelivery(f"the quiet org lacked an event after {_LAP_END_S} s") from None
        answer = orjson.loads(line or b'"its process ended"')
        if isinstance(answer, str):
            raise RunFailed("the quiet org failed", answer)
        return Waits(*answer)


@asynccontextmanager
async def bystander(broker: Deployment) -> AsyncIterator[Bystander]:
    command = [sys.executable, "-m", __name__, str(broker.folder.path), str(broker.port)]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, start_new_session=True
    )
    try:
        quiet = Bystander(process)
        await quiet.lap()
        yield quiet
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


class _Probe:
    def __init__(self) -> None:
        self._start_s = perf_counter()
        self._waits = Histogram()
        self._numbers = itertools.count()
        self._out: dict[int, float] = {}  # When each event that has not arrived was due.
        self._arrival = asyncio.Event()

    async def send(self, connection: Connection) -> None:
        for seq in self._numbers:
            self._out[seq] = due_s = self._start_s + seq / EVENTS_PER_S
            await sleep_until(due_s)
            await connection.publish(orjson.dumps({SEQ: seq}))

    async def receive(self, stream: ClientConnection) -> None:
        while True:
            for event in await next_events(stream):
                if event["publisher"] != _IDENTITY.org or event["data"][SEQ] not in self._out:
                    raise WrongDelivery("an event came twice, or from another org")
                self._waits.add(perf_counter() - self._out.pop(event["data"][SEQ]))
            self._arrival.set()

    async def lap(self) -> Waits:
        end_s = perf_counter()
        while not self._waits or min(self._out.values(), default=end_s) < end_s:
            self._arrival.clear()
            await self._arrival.wait()
        waits, self._waits = self._waits, Histogram()
        return Waits(*(round(waits.percentile_ms(percent), 2) for percent in (50, 99, 100)))


async def _serve_laps(port: int, tls: ssl.SSLContext) -> None:
    """Until standard input ends."""
    asked = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(asked), sys.stdin)
    await subscribe(port, tls, [[]])
    async with (
        await open_stream(port, tls) as stream,
        connections(_CONNECTIONS, port, tls) as senders,
        asyncio.TaskGroup() as tasks,
    ):
        probe = _Probe()
        work = list(map(tasks.create_task, [probe.receive(stream), *map(probe.send, senders)]))
        while await asked.readline():
            _answer(list(await probe.lap()))
        for task in work:
            task.cancel()


def _answer(value: object) -> None:
    sys.stdout.buffer.write(orjson.dumps(value) + b"\n")
    sys.stdout.flush()


if __name__ == "__main__":
    try:
        run(_serve_laps(int(sys.argv[2]), client_tls(Folder(Path(sys.argv[1])), _IDENTITY)))
    except (RunFailed, OSError) as error:
        _answer(str(error))
