"""Decides which matchers are in the pool, and keeps a link to each.

Remote matchers come from the settings, which may leave their addresses to DNS, and from changes
that operators have written to the log. Matchers that `serve` launches belong to this proxy alone,
and end with it.
"""

from __future__ import annotations

import asyncio
import logging
import ssl
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Protocol

from pubsub_proxy.base.addresses import Address
from pubsub_proxy.matching.attestation import matcher_attestation
from pubsub_proxy.matching.discovery import Discovery
from pubsub_proxy.matching.link import MatcherLink
from pubsub_proxy.matching.placement import row_count
from pubsub_proxy.matching.pool import Member, Pool
from pubsub_proxy.matching.scaling import Scaler
from pubsub_proxy.matching.settings import MatchingSettings
from pubsub_proxy.matching.sync import MatcherSync
from pubsub_proxy.state.model import MatcherState
from pubsub_proxy.state.state import State

# How long a disconnected matcher keeps its partitions. This is long enough for a restart, which is
# cheaper than moving them away and back.
_FAILOVER_S = 5
_PERIOD_S = 0.1
_WEIGH_PERIOD_S = 1

logger = logging.getLogger(__name__)


class Process(Protocol):
    """A matcher that this proxy has started."""

    name: str
    address: Address

    async def run(self) -> NoReturn:
        """Runs the process, and restarts it when it exits. Cancelling this ends it."""

    def kill(self) -> None:
        """Kills a process that hangs. `run` then starts it again."""


Launcher = Callable[[], Process]


class Membership:
    def __init__(
        self,
        settings: MatchingSettings,
        state: State,
        pool: Pool,
        sync: MatcherSync[Any],
        tls: ssl.SSLContext,
        launch: Launcher | None,
    ) -> None:
        self._settings = settings
        self._state = state
        self._pool = pool
        self._sync = sync
        self._tls = tls
        self._attest = matcher_attestation(settings)
        self._launch = launch
        self._discovery = Discovery(() if launch else settings.matcher_addresses)
        self._tasks = asyncio.TaskGroup()
        self._running: dict[str, list[asyncio.Task[NoReturn]]] = {}
        self._last_seen_s: dict[str, float] = {}
        self._load = self._weighed_s = 0.0  # The subscriptions' size over one matcher's room.
        self.own: dict[str, MatcherState] = {}  # Matchers that this proxy launched, oldest first.

    @property
    def can_launch(self) -> bool:
        return self._launch is not None

    def desired_states(self) -> dict[str, MatcherState]:
        """Returns the state that each matcher should be in. The log overrides the settings."""
        listed = dict.fromkeys(map(str, self._discovery.addresses), MatcherState.ACTIVE)
        desired_states = {**listed, **self._state.matchers, **self.own}
        # If the settings have changed, the log may have removed every matcher that they now list.
        # Use the listed ones anyway, so that the pool is not empty.
        return (
            desired_states
            if MatcherState.ACTIVE in desired_states.values()
            else desired_states | listed
        )

    def launch(self) -> str:
        assert self._launch is not None
        process = self._launch()
        self.own[process.name] = MatcherState.ACTIVE
        self._add(process.name, process.address, process)
        return process.name

    async def run(self) -> NoReturn:
        async with self._tasks:
            self._tasks.create_task(self._discovery.run())
            fewest, most = self._settings.matcher_range
            for _ in range(fewest if self.can_launch else 0):
                self.launch()
            if self.can_launch and fewest < most:
                self._tasks.create_task(self._scale(Scaler(fewest, most)))
            while True:
                self.review()
                await asyncio.sleep(_PERIOD_S)

    def review(self) -> None:
        """Adds and removes matchers by `desired_states`, and gives partitions to reachable ones."""
        if self.can_launch and MatcherState.ACTIVE not in self.desired_states().values():
            self.launch()
        desired_states, now_s = self.desired_states(), time.monotonic()
        for name, state in desired_states.items():
            if name not in self._pool.members and state is not MatcherState.LEAVING:
                self._add(name, Address.parse(name, "matcher"), None)
        for name, member in list(self._pool.members.items()):
            member.state = desired_states.get(name, MatcherState.LEAVING)
            if member.link.connected:
                self._last_seen_s[name] = now_s
        active = {name for name, state in desired_states.items() if state is MatcherState.ACTIVE}
        present = {name for name in active if now_s - self._last_seen_s[name] < _FAILOVER_S}
        self._pool.place_on(placed := present or active, self._row_count(len(placed), now_s))
        for name, member in list(self._pool.members.items()):
            if member.state is MatcherState.LEAVING and not member.held:
                self._remove(name)

    def _row_count(self, matchers: int, now_s: float) -> int:
        if self._settings.replicas is not None or matchers <= 1:
            return self._settings.replicas or 1
        if now_s >= self._weighed_s + _WEIGH_PERIOD_S:
            room = self._settings.matcher_index_bytes
            self._load, self._weighed_s = self._sync.streamed_bytes() / room, now_s
        return row_count(matchers, self._load, len(self._pool.grid))

    def _add(self, name: str, address: Address, process: Process | None) -> None:
        link = MatcherLink(name, address, self._tls, self._attest, self._settings.matcher_timeout_s)
        member = self._pool.members[name] = Member(link)
        self._last_seen_s[name] = time.monotonic()
        serve, avoid = partial(self._sync.serve, member), partial(self._pool.avoid_silent, member)
        work = [link.run(serve, avoid, process.kill if process else None)]
        if process is not None:
            work.append(process.run())
        self._running[name] = [self._tasks.create_task(each) for each in work]

    def _remove(self, name: str) -> None:
        for task in self._running.pop(name):
            task.cancel()
        del self._pool.members[name], self._last_seen_s[name]
        self.own.pop(name, None)
        logger.info("%s was removed", name)

    async def _scale(self, scaler: Scaler) -> NoReturn:
        while True:
            names = [name for name, state in self.own.items() if state is MatcherState.ACTIVE]
            links = [self._pool.members[name].link for name in names]
            before, started_s = [link.busy_s for link in links], time.monotonic()
            was_settled = all(member.is_settled for member in self._pool)
            await asyncio.sleep(self._settings.scale_after_s)
            # Moving partitions keeps matchers busy too, so such a period is no measure of load.
            if not was_settled or any(self.own.get(n) is not MatcherState.ACTIVE for n in names):
                continue
            period_s = time.monotonic() - started_s
            loads = [(k.busy_s - was) / period_s for k, was in zip(links, before, strict=True)]
            if step := scaler.step(loads):
                logger.info(
                    "scaling to %d matchers, at a load of %.2f", len(names) + step, sum(loads)
                )
                if step > 0:
                    self.launch()
                else:
                    self.own[names[-1]] = MatcherState.LEAVING
