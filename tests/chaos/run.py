"""One run: starts a broker, loads it, injects faults, and returns the history."""

from __future__ import annotations

import asyncio
import signal
from typing import NamedTuple

from chaos.deployments import SETUPS
from chaos.harness import Harness
from chaos.launcher import NO_BUG
from chaos.load import Load
from chaos.nemesis import Nemesis
from chaos.processes import Crashed
from pubsub_schemas.limits import MIB

_ROUND_TIMEOUT_S = 300


class Plan(NamedTuple):
    setup: str
    seed: int
    faults: int
    proxies: int = 2  # of a cluster
    matchers: int = 3
    replicas: int = 1
    retention_bytes: int | None = None
    long_faults: bool = True
    fault_pause_s: float = 0.6
    round_faults: int = 25  # After so many, all must recover.
    load: float = 1  # Times the usual rate at which clients act.
    edit_pause_s: float = 3
    backlog_requests: int = 6  # Large ones, before the first reader.
    bug: str = NO_BUG
    recovery_s: float = 60
    witnesses: int = 0
    # Adds a throttled reader of everything, which catches up before the first fault. After a step
    # of a clock, the log's time may be minutes ahead, and no window of `every_s` ends meanwhile.
    throttles_witness: bool = False

    @classmethod
    def of_seed(cls, setup, seed, faults):
        """Any eight seeds in a row have every combination."""
        return cls(
            setup,
            seed,
            faults,
            replicas=1 + seed % 2,
            retention_bytes=4 * MIB if seed // 2 % 2 else None,
            proxies=3 - seed // 4 % 2,
            throttles_witness=True,
            recovery_s=240,  # Long faults leave long backlogs. The summary gives the longest wait.
        )

    def dense(self):
        """The same faults, with hardly a pause between them. Each takes far less CPU time."""
        return self._replace(fault_pause_s=0.1, round_faults=100, load=0.2, backlog_requests=1)

    def __str__(self):
        proxies = f"{self.proxies} proxies, " if self.setup == "cluster" else ""
        kept = f"{self.retention_bytes // MIB} MiB" if self.retention_bytes else "default"
        parts = proxies + (f"{self.witnesses} witnesses, " if self.witnesses else "")
        parts += f"replicas {self.replicas}, {kept} retention, load {self.load:g}"
        return f"{self.setup}, seed {self.seed}: {parts}"


async def run(plan, home, *, on_round=lambda history: None, until=lambda history: True):
    """`home` is an empty folder, for the broker's folders and logs.

    After the last fault the load goes on for a while, if the history does not yet meet `until`.
    """
    async with SETUPS[plan.setup](plan, home) as deployment:
        await deployment.start_witnesses()
        await deployment.start()
        ports = {proxy.name: proxy.relay.port for proxy in deployment.proxies}
        harness = Harness(plan.seed, deployment.folder, ports, plan.load)
        deployment.push_async_callback(harness.aclose)
        harness.history.retention_bytes = plan.retention_bytes
        try:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(_watch(deployment, harness))
                await _play(plan, deployment, harness, tasks, on_round, until)
                watching.cancel()
        except* Crashed as errors:
            harness.report("crashed", errors.exceptions[0])
        except* TimeoutError:
            harness.report("stuck", f"a round of faults was not over in {_ROUND_TIMEOUT_S} s")
        await _stop(deployment, harness)
    return harness.history


async def _play(plan, deployment, harness, tasks, on_round, until):
    load = Load(harness, tasks, plan.throttles_witness)
    nemesis = Nemesis(deployment, harness, tasks, plan)
    async with asyncio.timeout(_ROUND_TIMEOUT_S):
        await load.start(plan.edit_pause_s, plan.backlog_requests)
    for injected in range(0, plan.faults, plan.round_faults):
        if injected or plan.throttles_witness:
            await load.catch_up(plan.recovery_s)
            on_round(harness.history)
        if any(incident.kind == "stuck" for incident in harness.history.incidents):
            return load.cancel()
        async with asyncio.timeout(_ROUND_TIMEOUT_S):
            await nemesis.inject(min(plan.round_faults, plan.faults - injected))
    deadline_s = harness.now() + plan.recovery_s
    while (asked_s := harness.now()) < deadline_s and not until(harness.history):  # noqa: ASYNC110
        # No client runs while `until` does, so it gets at most a quarter of the time.
        await asyncio.sleep(max(0.25, 3 * (harness.now() - asked_s)))
    await load.finish(plan.recovery_s)
    return load.cancel()


async def _watch(deployment, harness):
    while True:
        await asyncio.sleep(0.1)
        for role in deployment.proxies + deployment.matchers + deployment.witnesses:
            if role.has_died:
                raise Crashed(f"{role.name} ended by itself: {role.last_words()}")


async def _stop(deployment, harness):
    for roles in (deployment.proxies, deployment.matchers, deployment.witnesses):
        statuses = await asyncio.gather(*(role.end(signal.SIGTERM) for role in roles))
        for role, status in zip(roles, statuses, strict=True):
            if status:
                harness.report("crashed", f"{role.name} ended with status {status}")
            for line in role.signs_of_bugs():
                harness.report("crashed", f"{role.name} logged: {line}")
