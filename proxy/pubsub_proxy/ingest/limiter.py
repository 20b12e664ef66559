"""Slows an org's publishing, so that its flood cannot get in the way of the others.

There is one log, and it is matched in order, so whatever one org has put ahead of another's event
must be waited for. Each org therefore has a window: its bytes that are being parsed or committed
and, if it has company, those that the live lane has yet to match.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable

from pubsub_proxy.log.positions import position_of
from pubsub_proxy.log.records import Record
from pubsub_schemas.errors import OverQuota
from pubsub_schemas.limits import KIB, MIB

WINDOW_BYTES = 2 * MIB

_REQUEST_BYTES = 1 * KIB  # A request costs about as much as this many bytes of events.
_WAIT_MAX_S = 10
_BURST_S = 1


class IngressLimiter:
    """Overflow: a request waits its turn, and after _WAIT_MAX_S gets 429."""

    def __init__(self, events_per_s: int | None, has_company: Callable[[str], bool]) -> None:
        self._events_per_s = events_per_s
        self._has_company = has_company
        self._used: Counter[str] = Counter()
        self._unmatched: deque[tuple[int, str, int]] = deque()  # position, org, bytes
        self._waiting: dict[str, deque[tuple[asyncio.Future[None], int]]] = {}
        self._paid_until_s: dict[str, float] = {}  # By org, at the rate of the settings.

    async def enter(self, org: str, size: int) -> None:
        """Unless this raises, the caller must `leave`."""
        if (debt_s := self._debt_s(org)) > 0:
            raise _too_fast(debt_s)
        if org not in self._waiting and self._used[org] < WINDOW_BYTES:
            self._used[org] += size + _REQUEST_BYTES
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(org, deque()).append((turn, size))
        try:
            await asyncio.wait([turn], timeout=_WAIT_MAX_S)
            if not turn.done():
                raise _too_fast(1)
        except BaseException:
            if turn.done():
                self.leave(org, size)
            else:
                self._waiting[org].remove((turn, size))
                self._free(org, 0)
            raise

    def leave(self, org: str, size: int) -> None:
        self._free(org, size + _REQUEST_BYTES)

    def follow_unmatched(self, record: Record) -> None:
        for org, (_, size) in record.published.items():
            if self._has_company(org):
                self._unmatched.append((position_of(record.number), org, size))
                self._used[org] += size

    def follow_rate(self, record: Record) -> None:
        """The rate is counted from the log, so it holds for all proxies together."""
        if self._events_per_s is not None:
            for org, (count, _) in record.published.items():
                start_s = max(self._paid_until_s.get(org, 0), time.monotonic())
                self._paid_until_s[org] = start_s + count / self._events_per_s

    def matched(self, position: int) -> None:
        while self._unmatched and self._unmatched[0][0] <= position:
            self._free(*self._unmatched.popleft()[1:])

    def _debt_s(self, org: str) -> float:
        paid_until_s = self._paid_until_s.get(org)
        return 0 if paid_until_s is None else paid_until_s - _BURST_S - time.monotonic()

    def _free(self, org: str, size: int) -> None:
        self._used[org] -= size
        if (waiting := self._waiting.get(org)) is not None:
            while waiting and self._used[org] < WINDOW_BYTES:
                turn, size = waiting.popleft()
                self._used[org] += size + _REQUEST_BYTES
                turn.set_result(None)
            if not waiting:
                del self._waiting[org]
        if not self._used[org]:
            del self._used[org]


def _too_fast(retry_after_s: float) -> OverQuota:
    problem = "your org is publishing faster than its share"
    return OverQuota(problem, "slow down", code="over_rate", retry_after_s=retry_after_s)
