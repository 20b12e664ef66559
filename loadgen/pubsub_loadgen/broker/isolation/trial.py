"""Runs one scenario on a new broker, beside a quiet org."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, aclosing, contextmanager
from time import perf_counter
from typing import Any, NamedTuple

from pubsub_loadgen.broker.cluster import another_proxy, nats_cluster
from pubsub_loadgen.broker.connection import allow_connections
from pubsub_loadgen.broker.deployment import Deployment, deployed
from pubsub_loadgen.broker.errors import RunFailed
from pubsub_loadgen.broker.isolation.checker import org_of
from pubsub_loadgen.broker.isolation.outcome import Outcome
from pubsub_loadgen.broker.isolation.scenario import Scenario
from pubsub_loadgen.broker.isolation.steps import (
    COSTLY_ORG,
    POLL_S,
    Hold,
    Open,
    Repeat,
    Webhooks,
)
from pubsub_loadgen.broker.isolation.tenants import Failed, Incident, Tenants
from pubsub_loadgen.broker.probe import QUIET_ORG, Latencies, Probe, running_probe
from pubsub_loadgen.broker.usage import TreeMeter
from pubsub_schemas.limits import MIB

_VICTIMS_TIMEOUT_S = 60
_GRACE_S = 2  # For the quiet org's last events, once the time has run out.
_SAMPLE_S = 0.1
_BROKER_BYTES_MAX = 6 * 1024 * MIB  # Protects the machine from a broker that has no such bound.
_SPARE_CONNECTIONS = 4000
_FILES_A_CLIENT = 2


class Options(NamedTuple):
    alone_s: float = 3  # The quiet org warms up for half as long before that.
    load_s: float = 5  # For how long steps repeat. The load is measured for at least this long.
    limit_s: float = 30  # For the setup, the load and its deliveries together.
    python: str = sys.executable  # Of the installation whose broker is measured.


async def run_trial(scenario: Scenario, options: Options, niceness: int = 0) -> Outcome:
    """Once the broker and the quiet org have started, this process is made that much nicer."""
    steps = scenario.setup + scenario.load
    lasting = sum(step.count for step in steps if isinstance(step, Open | Hold | Webhooks))
    clients = sum(step.clients for step in steps if isinstance(step, Repeat))
    allow_connections(lasting + _FILES_A_CLIENT * clients + _SPARE_CONNECTIONS)
    with _broker(scenario, options.python) as (broker, proxies, meter):
        async with aclosing(Tenants(broker, proxies)) as tenants, running_probe(broker) as probe:
            os.nice(niceness)
            return await _Trial(scenario, options, tenants, probe, meter).run()


@contextmanager
def _broker(
    scenario: Scenario, python: str
) -> Iterator[tuple[Deployment, dict[str, Deployment], TreeMeter]]:
    with ExitStack() as stack:
        flags = *scenario.flags, "--mqtt-port", "0"
        if scenario.cluster:
            flags += "--log", stack.enter_context(nats_cluster()).url
        broker = stack.enter_context(deployed(1, None, *flags, python=python))
        pids, proxies = [broker.pid], {}
        if scenario.cluster:
            second = stack.enter_context(another_proxy(broker, *flags, python=python))
            pids.append(second.pid)
            proxies[COSTLY_ORG] = Deployment(broker.folder, second)
        meter = TreeMeter(pids)
        # A stalled broker would be slow to stop, and could leave a busy matcher behind.
        stack.callback(meter.kill)
        yield broker, proxies, meter


class _Trial:
    def __init__(
        self, scenario: Scenario, options: Options, tenants: Tenants, probe: Probe, meter: TreeMeter
    ) -> None:
        self._scenario, self._options = scenario, options
        self._tenants, self._probe, self._meter = tenants, probe, meter
        self._phase = "setup"
        self._ends_s = 0.0

    async def run(self) -> Outcome:
        await self._prepare_victims()
        await asyncio.sleep(self._options.alone_s / 2)
        await self._probe.collect()
        await asyncio.sleep(self._options.alone_s)
        alone = await self._probe.collect()
        self._meter.start()
        self._ends_s = perf_counter() + self._options.limit_s
        finished = await self._within_limits(self._set_up())
        during_setup = during_load = await self._observe()
        if finished := finished and perf_counter() < self._ends_s:
            finished = await self._within_limits(self._load())
            during_load = await self._observe()
        tenants = self._tenants
        undelivered, has_partners_only = 0, self._scenario.has_partners_only
        for reader in tenants.readers:
            lacks = 0 if reader.paused else tenants.finish(reader)
            undelivered += lacks
            # A victim may lag behind a flood of the costly org's events, but must not be starved.
            # With `PartnersOnly` the question is what becomes of an org that does not take them.
            is_starved = lacks and not reader.checker.delivered and not has_partners_only
            if is_starved and org_of(reader.identity) != COSTLY_ORG:
                self._record(org_of(reader.identity), "got none of its events in time")
        return Outcome(
            self._scenario,
            alone,
            during_setup,
            during_load,
            tenants.incidents.copy(),
            sum(len(batch.events) for batch in tenants.history.accepted),
            sum(reader.checker.delivered for reader in tenants.readers),
            undelivered,
            None if finished else self._phase,
            self._meter.peaks(),
        )

    async def _prepare_victims(self) -> None:
        try:
            async with asyncio.timeout(_VICTIMS_TIMEOUT_S):
                for step in self._scenario.victims:
                    await step.run(self._tenants)
        except (Failed, TimeoutError):
            why = ", ".join(each.what for each in self._tenants.incidents) or "no answer"
            problem = f"the other orgs of {self._scenario.name} could not be set up ({why})"
            raise RunFailed(problem, "see if the broker works at all") from None

    async def _within_limits(self, phase: Coroutine[Any, Any, None]) -> bool:
        """Returns False if the phase was cut short, for its time or for the broker's memory."""
        work = asyncio.create_task(phase)
        try:
            while not work.done() and perf_counter() < self._ends_s:
                if self._meter.sample() > _BROKER_BYTES_MAX:
                    self._record("broker", f"over {_BROKER_BYTES_MAX // MIB:,} MiB")
                    self._ends_s = 0
                await asyncio.wait([work], timeout=_SAMPLE_S)
        finally:
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()
        return not work.cancelled()

    async def _set_up(self) -> None:
        for step in self._scenario.setup:
            await step.attempt(self._tenants)

    async def _load(self) -> None:
        tenants = self._tenants
        self._phase = "load"
        tenants.load_ends_s = perf_counter() + self._options.load_s
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(asyncio.sleep(self._options.load_s))
            for step in self._scenario.load:
                tasks.create_task(step.attempt(tenants))
        self._phase = "delivery"
        accepted = len(tenants.history.accepted)
        for reader in tenants.readers:
            while not reader.has_reached(accepted):  # noqa: ASYNC110 (the checker has no I/O)
                await asyncio.sleep(POLL_S)

    async def _observe(self) -> Latencies:
        timeout_s = max(self._ends_s - perf_counter(), _GRACE_S)
        observing = asyncio.create_task(self._probe.observe(timeout_s))
        while not observing.done():
            self._meter.sample()
            await asyncio.wait([observing], timeout=_SAMPLE_S)
        latencies, faults = observing.result()
        for fault in faults:
            self._record(QUIET_ORG, fault)
        return latencies

    def _record(self, org: str, what: str) -> None:
        self._tenants.incidents[Incident(org, what, has_cause=False)] += 1
