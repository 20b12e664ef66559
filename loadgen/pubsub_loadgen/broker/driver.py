"""Publishes at a fixed rate or as fast as possible, and measures throughput and latency."""

from __future__ import annotations

import asyncio
import gc
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.reference_run import ExpectedMatches
from pubsub_loadgen.broker.request_source import RequestSource
from pubsub_loadgen.broker.tracker import Arrival, RequestTracker, Window
from pubsub_loadgen.broker.usage import Meter, Usage
from pubsub_loadgen.workloads import Event

# Publishes an NDJSON body, and returns once the server has acknowledged it.
Sender = Callable[[bytes], Awaitable[object]]

_BACKLOG_EVENTS = 4000
_START_DELAY_S = 0.1  # The run starts this long after set-up, so its first requests are not late.
_DRAIN_TIMEOUT_S = 30
_TIMER_STEP_S = 0.001  # uvloop rounds a shorter sleep down to none.


@dataclass(frozen=True)
class Load:
    batch: int
    connections: int
    seconds: float
    warm_up_s: float
    rate: float | None = None  # Events a second, or None for as fast as possible.
    # At a light load, the timer's own lateness of up to a millisecond would be a large part of each
    # latency. With this set, a request is timed from when it is sent, and not from when it is due.
    timed_from_send: bool = False

    @property
    def backlog(self) -> int:
        """The limit on unsettled requests. It is high enough to keep every stage busy."""
        return max(2 * self.connections, _BACKLOG_EVENTS // self.batch)


class Route(NamedTuple):
    """The system under test: how to publish to it, how to receive, and what should arrive."""

    senders: Sequence[Sender]
    # Returns the next deliveries, and must lose none if it is cancelled. None if the system
    # delivers nothing.
    receive: Callable[[], Awaitable[list[Arrival]]] | None
    expected: ExpectedMatches
    meter: Meter


class Latency(NamedTuple):
    """The time from a request's scheduled send to the arrival of each of its events.

    Without a fixed rate there is no schedule, so the time runs from the actual send.
    """

    p50_ms: float
    p99_ms: float
    p99_9_ms: float
    samples: int
    send_lag_p50_ms: float  # How long after its scheduled time a request was sent.


class Result(NamedTuple):
    events_per_s: float
    deliveries_per_s: float  # Events that matched at least one subscription.
    matches_per_s: float
    latency: Latency | None  # None if nothing was delivered.
    usage: list[Usage]


async def drive(route: Route, events: Sequence[Event], load: Load) -> Result:
    """Runs one load. Raises WrongDelivery if an event is lost, repeated or misdelivered."""
    source = RequestSource(events, load.batch)
    # Hide the workload's objects from the garbage collector. A collection that walked them would
    # pause the load generator, and the pause would be counted as latency.
    gc.freeze()
    try:
        return await _Run(route, source, load).measure()
    finally:
        gc.unfreeze()


class _Run:
    def __init__(self, route: Route, source: RequestSource, load: Load) -> None:
        self._route, self._source, self._load = route, source, load
        self._requests = itertools.count(1)
        self._progress = asyncio.Event()
        self._start_s = perf_counter() + _START_DELAY_S
        measured_from_s = self._start_s + load.warm_up_s
        self._window = Window(measured_from_s, measured_from_s + load.seconds)
        self._tracker = RequestTracker(route.expected, load.batch, self._start_s, self._window)

    async def measure(self) -> Result:
        await sleep_until(self._start_s)
        try:
            async with (
                asyncio.timeout(self._load.warm_up_s + self._load.seconds + _DRAIN_TIMEOUT_S),
                asyncio.TaskGroup() as tasks,
            ):
                receiving = tasks.create_task(self._receive())
                usage = tasks.create_task(self._watch_processes())
                await asyncio.wait(
                    [tasks.create_task(self._send_on_schedule(s)) for s in self._route.senders]
                )
                await self._drain()
                receiving.cancel()
        except TimeoutError:
            problem = f"some events had not arrived {_DRAIN_TIMEOUT_S} s after the run's end"
            fix = "lower the rate" if self._load.rate else "they were lost, or the server is stuck"
            raise RunFailed(problem, fix) from None
        return self._result(usage.result())

    async def _send_on_schedule(self, send: Sender) -> None:
        # A late request is still sent, and is timed from its scheduled time. Skipping it, or timing
        # it from the actual send, would hide a server stall from the latencies (coordinated
        # omission).
        while True:
            while self._tracker.unsettled >= self._load.backlog:
                await self._await_progress()
            request = next(self._requests)
            due_s = self._due_s(request)
            if due_s >= self._window.end_s:
                return
            await sleep_until(due_s)
            await self._send(send, request, perf_counter() if self._load.timed_from_send else due_s)

    def _due_s(self, request: int) -> float:
        if self._load.rate is None:
            return perf_counter()
        return self._start_s + (request - 1) * self._load.batch / self._load.rate

    async def _send(self, send: Sender, request: int, due_s: float) -> None:
        self._tracker.sent(request, due_s, perf_counter())
        await send(self._source.body(request))
        self._tracker.acknowledged(request, perf_counter())
        self._progress.set()

    async def _receive(self) -> None:
        while self._route.receive is not None:
            self._tracker.arrived(await self._route.receive(), perf_counter())
            self._progress.set()

    async def _drain(self) -> None:
        """Sends one last request, waits for its deliveries, and checks that nothing is missing.

        The broker delivers in order, so an earlier event that has still not arrived by then is
        lost.
        """
        last = self._tracker.next_with_deliveries(next(self._requests))
        await sleep_until(self._window.end_s)
        await self._send(self._route.senders[0], last, perf_counter())
        while not self._tracker.is_settled(last):
            await self._await_progress()
        self._tracker.check_nothing_lost()

    async def _await_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    async def _watch_processes(self) -> list[Usage]:
        await sleep_until(self._window.start_s)
        before = self._route.meter.read()
        await sleep_until(self._window.end_s)
        return self._route.meter.read().since(before)

    def _result(self, usage: list[Usage]) -> Result:
        tracker, latency = self._tracker, None
        if samples := len(tracker.latency):
            p50, p99, p99_9 = map(tracker.latency.percentile_ms, (50, 99, 99.9))
            latency = Latency(p50, p99, p99_9, samples, tracker.send_lag.percentile_ms(50))
        return Result(*tracker.rates(), latency, usage)


async def sleep_until(time_s: float) -> None:
    """Sleeps until `perf_counter()` reaches `time_s`."""
    while (left_s := time_s - perf_counter()) > 0:  # noqa: ASYNC110 (a timer may fire early)
        await asyncio.sleep(max(left_s, _TIMER_STEP_S))
