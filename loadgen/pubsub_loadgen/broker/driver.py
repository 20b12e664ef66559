"""Sends requests at a fixed rate or flat out, and measures what comes out at the other end."""

from __future__ import annotations

import asyncio
import gc
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.survey import Answers
from pubsub_loadgen.broker.tally import Arrival, Tally, Window
from pubsub_loadgen.broker.tape import Tape
from pubsub_loadgen.broker.usage import Meter, Usage
from pubsub_loadgen.workloads import Event

Sender = Callable[[bytes], Awaitable[object]]  # Returns once its NDJSON is acknowledged.

_BACKLOG_EVENTS = 4000
_LEAD_S = 0.1  # For setting up, so that the first requests are not late.
_DRAIN_S = 30
_TIMER_STEP_S = 0.001  # uvloop rounds a shorter sleep down to none.


@dataclass(frozen=True)
class Load:
    batch: int
    connections: int
    seconds: float
    warm_up_s: float
    rate: float | None = None  # Events a second; None is flat out.

    @property
    def backlog(self) -> int:
        """The requests that may be unsettled: enough to keep every stage busy."""
        return max(2 * self.connections, _BACKLOG_EVENTS // self.batch)


class Route(NamedTuple):
    """What is measured, as the load generator sees it."""

    senders: Sequence[Sender]
    receive: Callable[[], Awaitable[list[Arrival]]] | None  # Cancelling it loses nothing.
    answers: Answers
    meter: Meter


class Latency(NamedTuple):
    """From a request's due time to an event's arrival. Flat out, it is due when it is sent."""

    p50_ms: float
    p99_ms: float
    p99_9_ms: float
    samples: int
    send_lag_p50_ms: float  # The part of it spent before the request was sent.


class Result(NamedTuple):
    events_per_s: float
    deliveries_per_s: float  # Events that arrived: those with a match.
    matches_per_s: float
    latency: Latency | None  # None if nothing was delivered.
    usage: list[Usage]


async def drive(route: Route, events: Sequence[Event], load: Load) -> Result:
    tape = Tape(events, load.batch)
    # A collection that walked the workload would pause the generator, and count as latency.
    gc.freeze()
    try:
        return await _Run(route, tape, load).measure()
    finally:
        gc.unfreeze()


class _Run:
    def __init__(self, route: Route, tape: Tape, load: Load) -> None:
        self._route, self._tape, self._load = route, tape, load
        self._requests = itertools.count(1)
        self._progress = asyncio.Event()
        self._start_s = perf_counter() + _LEAD_S
        measured_from_s = self._start_s + load.warm_up_s
        self._window = Window(measured_from_s, measured_from_s + load.seconds)
        self._tally = Tally(route.answers, load.batch, self._start_s, self._window)

    async def measure(self) -> Result:
        await sleep_until(self._start_s)
        try:
            async with (
                asyncio.timeout(self._load.warm_up_s + self._load.seconds + _DRAIN_S),
                asyncio.TaskGroup() as tasks,
            ):
                receiving = tasks.create_task(self._receive())
                usage = tasks.create_task(self._watch_processes())
                await asyncio.wait([tasks.create_task(self._pace(s)) for s in self._route.senders])
                await self._drain()
                receiving.cancel()
        except TimeoutError:
            problem = f"some events had not arrived {_DRAIN_S} s after the run's end"
            fix = "lower the rate" if self._load.rate else "they were lost, or the server is stuck"
            raise RunFailed(problem, fix) from None
        return self._result(usage.result())

    async def _pace(self, send: Sender) -> None:
        # A request that is late is still sent, and is timed from when it was due. Skipping it, or
        # timing it from its sending, would leave a stall out of the latencies.
        while True:
            while self._tally.unsettled >= self._load.backlog:
                await self._await_progress()
            request = next(self._requests)
            due_s = self._due_s(request)
            if due_s >= self._window.end_s:
                return
            await sleep_until(due_s)
            await self._send(send, request, due_s)

    def _due_s(self, request: int) -> float:
        if self._load.rate is None:
            return perf_counter()
        return self._start_s + (request - 1) * self._load.batch / self._load.rate

    async def _send(self, send: Sender, request: int, due_s: float) -> None:
        self._tally.sent(request, due_s, perf_counter())
        await send(self._tape.body(request))
        self._tally.acknowledged(request, perf_counter())
        self._progress.set()

    async def _receive(self) -> None:
        while self._route.receive is not None:
            self._tally.arrived(await self._route.receive(), perf_counter())
            self._progress.set()

    async def _drain(self) -> None:
        """Deliveries keep their order, so whatever has not come before a last request is lost."""
        last = self._tally.next_with_deliveries(next(self._requests))
        await sleep_until(self._window.end_s)
        await self._send(self._route.senders[0], last, perf_counter())
        while not self._tally.is_settled(last):
            await self._await_progress()
        self._tally.check_nothing_lost()

    async def _await_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    async def _watch_processes(self) -> list[Usage]:
        await sleep_until(self._window.start_s)
        before = self._route.meter.read()
        await sleep_until(self._window.end_s)
        return self._route.meter.read().since(before)

    def _result(self, usage: list[Usage]) -> Result:
        tally, latency = self._tally, None
        if samples := len(tally.latency):
            p50, p99, p99_9 = map(tally.latency.percentile_ms, (50, 99, 99.9))
            latency = Latency(p50, p99, p99_9, samples, tally.send_lag.percentile_ms(50))
        return Result(*tally.rates(), latency, usage)


async def sleep_until(time_s: float) -> None:
    while (left_s := time_s - perf_counter()) > 0:  # noqa: ASYNC110 (a timer may fire early)
        await asyncio.sleep(max(left_s, _TIMER_STEP_S))
