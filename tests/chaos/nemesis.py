"""Injects faults at random moments, several at a time."""

from __future__ import annotations

import asyncio
from collections import defaultdict

from chaos.faults import Faults
from chaos.history import Fault

_AT_ONCE_MAX = 3
_LONG_SHARE, _LONG_S = 0.03, (6, 13)  # Past the broker's own time-outs, of 5 and 10 s.
_SHORT_S = 0.1, 1.5


class Nemesis:
    """Kinds of fault are drawn without replacement, so that even a short run has most of them."""

    def __init__(self, deployment, harness, tasks, plan):
        self._harness, self._tasks, self._plan = harness, tasks, plan
        self._faults = Faults(deployment, harness)
        self._random = harness.random("nemesis")
        self._deck = []
        self._in_force = {}

    async def inject(self, count):
        """Returns once all of them are over."""
        random = self._random
        for _ in range(count):
            await asyncio.sleep(random.uniform(0, 2 * self._plan.fault_pause_s))
            while len(self._in_force) >= _AT_ONCE_MAX or not (option := self._draw()):
                await asyncio.wait(self._in_force.values(), return_when=asyncio.FIRST_COMPLETED)
            is_long = random.random() < _LONG_SHARE and self._plan.long_faults
            duration_s = random.uniform(*(_LONG_S if is_long else _SHORT_S))
            self._in_force[option.target] = self._tasks.create_task(
                self._inflict(option, duration_s)
            )
        await asyncio.gather(*self._in_force.values())

    def _draw(self):
        options = defaultdict(list)
        for option in self._faults.options():
            options[option.kind] += [option] if option.target not in self._in_force else []
        if not self._deck:
            self._deck = self._random.sample(sorted(options), len(options))
        for kind in self._deck:
            if options[kind]:
                self._deck.remove(kind)
                return self._random.choice(options[kind])
        if not self._in_force:  # What is left needs a process that is not there just now.
            self._deck.clear()
            return self._draw()
        return None

    async def _inflict(self, option, duration_s):
        fault = Fault(option.kind, option.target, self._harness.now())
        self._harness.history.faults.append(fault)
        await option.inflict(duration_s)
        fault.ended_s = self._harness.now()
        del self._in_force[option.target]
