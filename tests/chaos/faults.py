"""The faults that a run can inject. Each repairs what it broke before it returns."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import psutil

from chaos.history import ClockStep
from chaos.processes import Crashed, paused
from chaos.relay import Relay
from chaos.rescaling import Rescaler

# Two proxies then differ by less than the 10 minutes for which every idempotency key is kept.
_CLOCK_OFFSET_MAX_S = 240
_OUT_OF_REACH = re.compile("NATS is out of reach|cannot connect to NATS|witnesses must answer")


class Option(NamedTuple):
    kind: str
    target: str  # A target suffers only one fault at a time.
    inflict: Callable  # Takes the fault's duration, in seconds.


class Faults:
    def __init__(self, deployment, harness):
        self._deployment, self._harness = deployment, harness
        self._random = harness.random("clocks")
        self._rescaler = Rescaler(deployment, harness)

    def options(self):
        """Those that are possible now."""
        deployment = self._deployment
        for proxy in deployment.proxies:
            yield Option("kill proxy", proxy.name, partial(_restart, proxy))
            if proxy.pid:
                yield Option("pause proxy", proxy.name, partial(_pause, proxy.pid))
            yield Option("step clock", f"clock of {proxy.name}", partial(self._step_clock, proxy))
            yield from _link_faults("client link", f"link to {proxy.name}", [proxy.relay])
        for name, pid in deployment.matcher_pids().items():
            yield Option("pause matcher", name, partial(_pause, pid))
            if not deployment.matchers:  # `serve` starts it again.
                yield Option("kill matcher", name, partial(_kill, pid))
        for matcher in deployment.matchers:
            yield Option("kill matcher", matcher.name, partial(_restart, matcher))
            yield from _link_faults("matcher link", f"link to {matcher.name}", [matcher.relay])
        for witness in deployment.witnesses:
            yield Option("kill witness", witness.name, partial(_restart, witness))
            if witness.pid:
                yield Option("pause witness", witness.name, partial(_pause, witness.pid))
            yield from _link_faults("witness link", f"link to {witness.name}", [witness.relay])
        if deployment.nats:
            yield Option("kill NATS leader", "NATS", self._kill_leader)
            yield Option("pause NATS leader", "NATS", self._pause_leader)
            for proxy, relays in zip(deployment.proxies, deployment.log_relays, strict=True):
                yield from _link_faults("NATS link", f"link of {proxy.name} to NATS", relays)
        for kind, change in self._rescaler.changes.items():
            yield Option(kind, "the matchers", change)

    async def _step_clock(self, proxy, _):
        """Unlike other faults, this is not repaired: the clock stays wrong until the next step."""
        size_s = self._random.choice([0, 1, 15, _CLOCK_OFFSET_MAX_S])
        step = ClockStep(proxy.name, self._harness.now(), self._random.uniform(-size_s, size_s))
        self._harness.history.clock_steps.append(step)
        proxy.set_clock(step.offset_s)

    async def _kill_leader(self, duration_s):
        leader = await asyncio.to_thread(self._deployment.nats.leader)
        leader.kill()
        await asyncio.sleep(duration_s)
        await asyncio.to_thread(leader.start)

    async def _pause_leader(self, duration_s):
        leader = await asyncio.to_thread(self._deployment.nats.leader)
        await _pause(leader.process.pid, duration_s)


async def _restart(role, duration_s):
    await role.end()
    await asyncio.sleep(max(duration_s - 1, 0))  # Starting takes about a second more.
    while True:
        try:
            return await role.start()
        except Crashed as error:
            # A proxy waits only so long for its log and witnesses, which faults may keep away.
            if not _OUT_OF_REACH.search(str(error)):
                raise


async def _kill(pid, _):
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).kill()


async def _pause(pid, duration_s):
    with suppress(psutil.NoSuchProcess), paused(pid):
        await asyncio.sleep(duration_s)


def _link_faults(what, target, relays):
    async def hold(condition, duration_s):
        with ExitStack() as stack:
            for relay in relays:
                stack.enter_context(condition(relay))
            await asyncio.sleep(duration_s)

    yield Option(f"cut {what}", target, partial(hold, Relay.cut))
    yield Option(f"silence {what}", target, partial(hold, Relay.silent))
    yield Option(f"lose answers on {what}", target, partial(hold, Relay.losing_answers))
