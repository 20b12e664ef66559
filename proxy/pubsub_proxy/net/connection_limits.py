"""Decides which connection to evict when there are more than `max_connections`.

A connection is unauthenticated until its first valid credential or stream. The two kinds have
separate limits, so a flood of unauthenticated connections cannot evict an authenticated one, and a
new client always gets the chance to authenticate. The limit on unauthenticated ones is low, because
uvloop gives every TLS connection a buffer of 256 KiB from the moment that it is accepted.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Protocol

from pubsub_schemas.errors import Unavailable

_UNAUTHENTICATED_MIN = 256  # Enough for the handshakes that are under way at once.


class Evictable(Protocol):
    """What the limits need of a `Connection`."""

    abort: Callable[[], None]
    waiting_since_s: float | None
    """Since when the proxy has waited for the client. None during a response or a stream."""


class ConnectionLimits:
    """Overflow: a connection of the same kind as the new one is evicted.

    Among unauthenticated connections, that is the oldest from the address that has the most, so a
    flood from one address displaces only itself. Among authenticated ones, it is the one that has
    been idle longest. If none is idle, the new one gets 503.
    """

    def __init__(self, count: int) -> None:
        self._unauthenticated_max = max(1, min(count // 2, max(count // 10, _UNAUTHENTICATED_MIN)))
        self._authenticated_max = max(1, count - self._unauthenticated_max)
        self._unauthenticated: dict[Evictable, str] = {}  # With their addresses, oldest first.
        self._count_by_address = Counter[str]()
        self._authenticated: set[Evictable] = set()
        # Idle authenticated connections, longest idle last. The list is rebuilt only when it runs
        # out, so that requests need not keep it in order. Stale entries are skipped.
        self._idle: list[tuple[float, Evictable]] = []
        self.shed_count = 0

    @property
    def open_count(self) -> int:
        return len(self._unauthenticated) + len(self._authenticated)

    def add(self, connection: Evictable, address: str) -> None:
        if len(self._unauthenticated) >= self._unauthenticated_max:
            counts, most = self._count_by_address, max(self._count_by_address.values())
            self._evict(next(c for c, at in self._unauthenticated.items() if counts[at] == most))
        self._unauthenticated[connection] = address
        self._count_by_address[address] += 1

    def admit(self, connection: Evictable) -> None:
        if connection not in self._unauthenticated:  # It is authenticated already, or has closed.
            return
        if len(self._authenticated) >= self._authenticated_max:
            self._evict(self._longest_idle())
        self.remove(connection)
        self._authenticated.add(connection)

    def remove(self, connection: Evictable) -> None:
        self._authenticated.discard(connection)
        if (address := self._unauthenticated.pop(connection, None)) is not None:
            self._count_by_address[address] -= 1
            if not self._count_by_address[address]:
                del self._count_by_address[address]

    def _evict(self, connection: Evictable) -> None:
        self.shed_count += 1
        self.remove(connection)
        connection.abort()

    def _longest_idle(self) -> Evictable:
        while self._idle or self._list_idle():
            since_s, connection = self._idle.pop()
            if connection in self._authenticated and connection.waiting_since_s == since_s:
                return connection
        problem, fix = "the broker has no room for another connection", "try again"
        raise Unavailable(problem, fix, code="too_many_connections")

    def _list_idle(self) -> bool:
        idle = ((s, c) for c in self._authenticated if (s := c.waiting_since_s) is not None)
        self._idle = sorted(idle, key=lambda pair: pair[0], reverse=True)
        return bool(self._idle)
