"""Limits how fast each org publishes, so that a flood from one cannot delay the others.

Each org has a window of bytes in flight. A request takes up room in it while it is parsed
and committed. While another org has a stream open, the events then keep
that room until they have been matched for the live streams.

A stream has one order, so other orgs' events wait behind those that an org has in the log, and not
behind those that it has yet to store. While any other org publishes, the window is therefore small.
Any request may use its last byte, so the others wait for that much and one request.

The setting `max_org_events_per_s` adds a fixed rate, which holds even for an org that is alone.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping

from pubsub_proxy.log.records import Volume
from pubsub_schemas.errors import OverQuota
from pubsub_schemas.limits import KIB, MIB

WINDOW_BYTES = 2 * MIB
CONTENDED_WINDOW_BYTES = 128 * KIB
CONTENDED_S = 300  # How long an org counts as publishing after its last event.
_CONGESTED_WINDOWS = 4  # Other proxies hear of a backlog late, and then stop the org for longer.
_REQUEST_BYTES = 1 * KIB  # A request costs about as much as this many bytes of events.
_WAIT_MAX_S = 10
_BURST_S = 1


class IngressLimiter:
    """Overflow: a request waits in its org's queue, and after _WAIT_MAX_S gets 429."""

    def __init__(
        self,
        events_per_s: int | None,
        unmatched_bytes: Callable[[str], int],
        clock_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock_s = clock_s
        self._events_per_s = events_per_s
        self._unmatched_bytes = unmatched_bytes
        self._used: Counter[str] = Counter()
        self._waiting: dict[str, deque[tuple[asyncio.Future[None], int]]] = {}
        # By org: when its events so far would have been sent, had it kept to the fixed rate.
        self._due_s: dict[str, float] = {}
        self._published_s: dict[str, float] = {}  # When the last two orgs to publish did so.

    async def enter(self, org: str, size: int) -> None:
        """Waits for room in the org's window. Unless this raises, the caller must `leave`."""
        if (ahead_s := self._ahead_s(org)) > 0:
            raise _too_fast(ahead_s)
        if org not in self._waiting and self._has_room(org):
            self._used[org] += size + _REQUEST_BYTES
            return
        entered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(org, deque()).append((entered, size))
        try:
            await asyncio.wait([entered], timeout=_WAIT_MAX_S)
            if not entered.done():
                raise _too_costly() if self._unmatched_bytes(org) else _too_fast(1)
        except BaseException:
            if entered.done():
                self.leave(org, size)
            else:
                self._waiting[org].remove((entered, size))
                self._free(org, 0)
            raise

    def leave(self, org: str, size: int) -> None:
        self._free(org, size + _REQUEST_BYTES)

    def follow(self, published: Mapping[str, Volume]) -> None:
        """Call it with each record. What is counted from the log holds for all proxies together."""
        now_s = self._clock_s()
        for org, (count, _) in published.items():
            self._published_s.pop(org, None)
            self._published_s[org] = now_s
            if len(self._published_s) > 2:
                del self._published_s[next(iter(self._published_s))]
            if self._events_per_s is not None:
                self._due_s[org] = max(self._due_s.get(org, 0), now_s) + count / self._events_per_s

    def is_congested(self, org: str, unmatched_bytes: int) -> bool:
        """Whether other proxies should stop the org for that backlog on this one."""
        return unmatched_bytes >= min(WINDOW_BYTES, _CONGESTED_WINDOWS * self._window_bytes(org))

    def review(self, org: str | None = None) -> None:
        """Call it when the org's unmatched bytes may have fallen; with None, any org's."""
        for each in list(self._waiting) if org is None else [org]:
            self._free(each, 0)

    def _has_room(self, org: str) -> bool:
        return self._used[org] + self._unmatched_bytes(org) < self._window_bytes(org)

    def _window_bytes(self, org: str) -> int:
        for other, published_s in self._published_s.items():
            if other != org and self._clock_s() < published_s + CONTENDED_S:
                return CONTENDED_WINDOW_BYTES
        return WINDOW_BYTES

    def _ahead_s(self, org: str) -> float:
        """How far the org is ahead of the fixed rate, beyond the burst that it is allowed."""
        due_s = self._due_s.get(org)
        return 0 if due_s is None else due_s - _BURST_S - self._clock_s()

    def _free(self, org: str, size: int) -> None:
        """Returns bytes to the org's window, and lets in the waiting requests that now fit."""
        self._used[org] -= size
        if (waiting := self._waiting.get(org)) is not None:
            while waiting and self._has_room(org):
                entered, size = waiting.popleft()
                self._used[org] += size + _REQUEST_BYTES
                entered.set_result(None)
            if not waiting:
                del self._waiting[org]
        if not self._used[org]:
            del self._used[org]


def _too_costly() -> OverQuota:
    problem = "your org's earlier events are taking long to match"
    fix = "slow down, or make its events and policies cheaper"
    return OverQuota(problem, fix, code="over_matching_budget", retry_after_s=1)


def _too_fast(retry_after_s: float) -> OverQuota:
    problem = "your org is publishing faster than its share"
    return OverQuota(problem, "slow down", code="over_rate", retry_after_s=retry_after_s)
